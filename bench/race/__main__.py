"""Races auxcore against JAX, PyTorch, scikit-learn, NumPy and onnxruntime, each in its own process (Linux only).

A time is the median over epochs, or passes of calls, after the first, so it holds no compilation or input conversion.
A peer's time is that of its fastest variant: sparse or densified input, its random generator, and one thread where
the work is small. Since a machine's speed drifts, auxcore and the fastest peer then take more turns, and each keeps
its median. The table takes up to an hour on two cores. --quick takes a third of that, but understates auxcore, whose
activations get sparser as training goes on.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bench.race import report, shapes
from bench.race.contenders import CONTENDERS, race, time_variant
from bench.race.limit import limit_of
from bench.race.table import TABLE, problem_of
from bench.race.worker import JobError, run_isolated
from bench.race.workload import Problem, Timing, Weights

_AUXCORE = "bench.race.contenders.with_auxcore"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.race", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder that bench/datasets.py describes; --random does not read it")
    add("--rows", nargs="+", metavar="ROW", help="T1 to T10 and P1 to P5; with --random, R0, R1, ... (default: all)")
    add("--threads", type=int, help="default: every CPU; with --random, 1 or 2 as drawn")
    add("--only", nargs="+", choices=CONTENDERS, metavar="CONTENDER", help=", ".join(CONTENDERS))
    add("--quick", dest="full", action="store_false", help="short epochs; with --random, leave out torch-compile")
    add("--random", type=int, metavar="N", help="race N random training shapes instead of the table")
    add("--runs", type=int, default=3, metavar="N", help="turns of auxcore and of the fastest peer (default: 3)")
    add("--seed", type=int, default=0, help="of the random shapes")
    add("--json", type=Path, metavar="FILE", help="also write the results here, for bench.chart")
    args = parser.parse_args()

    names = list(TABLE) if args.random is None else [f"R{index}" for index in range(args.random)]
    args.rows, args.cpus = args.rows or names, len(os.sched_getaffinity(0))
    if not names or args.runs < 1 or args.seed < 0:
        parser.error("--random and --runs must be at least 1, and --seed at least 0")
    if unknown := [name for name in args.rows if name not in names]:
        parser.error(f"unknown rows {' '.join(unknown)}; choose from {' '.join(names)}")
    if args.threads is not None and not 1 <= args.threads <= args.cpus:
        parser.error(f"--threads must be from 1 to the {args.cpus} CPUs available")
    if args.random is None and not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    # Compiling takes PyTorch several times as long as the rest of a random shape's race.
    left_out = "torch-compile" if args.random and not args.full else ""
    args.only = args.only or [name for name in CONTENDERS if name != left_out]
    return args


@cache
def _trained(name: str, data: Path, full: bool, threads: int) -> tuple[Weights, bytes]:
    """Trained on all rows, because what prediction can skip depends on the weights."""
    problem = problem_of(TABLE[name], data, full=True)
    problem.workload = replace(problem.workload, rounds=9 if full else 0)
    trained: tuple[Weights, bytes] = run_isolated(threads, _AUXCORE, "train", problem, threads)
    return trained


def _problems(args: argparse.Namespace) -> Iterator[tuple[Problem, int]]:
    for name in args.rows:
        if args.random:
            problem, threads = shapes.draw(args.seed, int(name.removeprefix("R")))
            yield problem, args.threads or min(threads, args.cpus)
            continue
        row, threads = TABLE[name], args.threads or args.cpus
        problem = problem_of(row, args.data, args.full)
        if row.trained_as:
            problem.weights, problem.pickled_network = _trained(row.trained_as, args.data, args.full, threads)
        yield problem, threads


def _fastest_peer(timings: dict[str, Timing]) -> str | None:
    return min(timings.keys() - {"auxcore"}, key=lambda name: timings[name].seconds, default=None)


@contextmanager
def _noting_failure(contender: str, row: str, failures: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        print(f"{contender} failed on {row}:\n{error}", file=sys.stderr)
        failures[contender] = str(error).splitlines()[-1]


def _race_all(problem: Problem, threads: int, contenders: list[str], runs: int) -> dict[str, Any]:
    work, row = problem.workload, TABLE.get(problem.workload.name)
    variants, timings, failures = {}, {}, {}
    for contender in contenders:
        with _noting_failure(contender, work.name, failures):
            best = race(contender, problem, threads)
            if best and not np.isfinite(best[1].quality):
                failures[contender] = "the loss is not finite"
            elif best:
                variants[contender], timings[contender] = best

    for name in [name for name in ("auxcore", _fastest_peer(timings)) if name in timings] * (runs - 1):
        with _noting_failure(name, work.name, failures):
            timings[name].runs.append(time_variant(name, problem, variants[name]).seconds)
            timings[name].seconds = float(np.median(timings[name].runs))

    ours, peer = timings.get("auxcore"), _fastest_peer(timings)
    if ours and problem.weights:
        ours.densities = run_isolated(threads, _AUXCORE, "densities", problem, problem.weights)
    return {
        "name": work.name,
        "work": work.describe(),
        "input": problem.describe_input(),
        "threads": threads,
        "quality": "loss" if work.action == "fit" else "error",
        "must": row and row.must,
        "aim": row and row.aim,
        "timings": {name: asdict(timing) for name, timing in timings.items()},
        "failures": failures,
        "fastest_peer": peer,
        "ratio": timings[peer].seconds / ours.seconds if ours and peer else None,
        "limit": ours and limit_of(work, ours.densities, threads),
    }


def main() -> int:
    args = _parse_arguments()
    setting = report.setting(args.only)
    print(setting)
    rows = []
    for problem, threads in _problems(args):
        rows.append(_race_all(problem, threads, args.only, args.runs))
        print(f"\n{report.details(rows[-1])}", flush=True)
        if args.json:  # after each row, so that an interrupted race keeps what it measured
            args.json.write_text(json.dumps({"setting": setting, "rows": rows}, indent=1))
    print(f"\n{report.summary(rows)}")
    return int(any(row["failures"] for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (JobError, OSError) as error:
        sys.exit(str(error))
