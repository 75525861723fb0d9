"""Train many networks that differ in each layer's dropout rate or noise level, and rank them by validation error.

Each trial is written to the output folder as it ends. Run the same command again to resume, or with more --trials.

examples:
  auxcore sweep table.csv --target y --output rates --plot rates.png
  auxcore sweep table.csv --target y --over noise-std --hidden 256,256 --output noise --scheduler tcp://head:8786
"""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING

from auxcore.cli.console import report
from auxcore.cli.options import add_data_options, add_json_option, count
from auxcore.cli.outputs import check_output
from auxcore.cli.settings import add_settings, build_estimator, naming_set_faults, numbers

if TYPE_CHECKING:
    from auxcore.sweep import SweepResult

_TRIALS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help="for trials.csv and settings.json")
    add_data_options(parser)
    parser.add_argument("--task", choices=("classification", "regression"), help="(default: inferred)")
    parser.add_argument("--plot", metavar="FILE", help="draw the error's contours, as .png, .svg or .pdf")
    add_json_option(parser)
    group = parser.add_argument_group("sweep")
    group.add_argument("--over", choices=("dropout", "noise-std"), default="dropout", help="(default: dropout)")
    group.add_argument("--trials", type=count, default=100, metavar="N", help="networks to train (default: 100)")
    group.add_argument("--bounds", type=numbers, metavar="LOW,HIGH", help="(default: 0,0.9; for noise, 0.003,1)")
    group.add_argument("--include-input", action="store_true", help="vary the input's rate or noise too")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=count, default=-1, metavar="N", help="processes (default: one for each core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run the trials on this Dask scheduler's workers")
    add_settings(parser, without=["--bits"])


def run(args: argparse.Namespace) -> None:
    from auxcore.cli.training_data import choose_task, read_training
    from auxcore.plots import check_plot_path, plot_sweep
    from auxcore.sweep import run_sweep

    over = args.over.replace("-", "_")
    for name in [over, f"input_{over}"][: 1 + args.include_input]:
        if getattr(args, name) is not None or name in dict(args.set):
            raise ValueError(f"the sweep varies {name}, so it cannot also be set; --bounds limits it.")
    if args.output in ("", "-") or os.path.isfile(args.output):
        raise ValueError(f"--output must name a folder, not {args.output!r}.")
    if args.plot:
        check_plot_path(args.plot)
        if os.path.dirname(os.path.abspath(args.plot)) != os.path.abspath(args.output):  # the sweep makes that one
            check_output(args.plot, args.data, args.labels)
    data = read_training(args)
    task, y = choose_task(data, args.task)
    with naming_set_faults(args):
        result = run_sweep(
            build_estimator(task, args),
            data.X,
            y,
            over=over,
            n_trials=args.trials,
            bounds=args.bounds,
            include_input=args.include_input,
            folder=args.output,
            n_jobs=args.jobs,
            scheduler=args.scheduler,
            progress=sys.stderr.isatty(),
        )
    facts = {
        "trials": len(result.trials),
        "diverged": len(result.trials) - len(result.ranked),
        "metric": result.metric,
        "validation_error": result.best.validation_error,
        "results": os.path.join(args.output, "trials.csv"),
        "best_options": _as_options(result),
    }
    if args.plot:
        plot_sweep(result, args.plot)
    if not args.json:
        _print_ranking(result)
    report(facts | ({"best_params": result.best_params} if args.json else {}), args.json)


def _as_options(result: SweepResult) -> str:
    """The best trial's values as `auxcore train` takes them."""
    options = []
    for name, value in result.best_params.items():
        flag = "hidden" if name == "hidden_layer_sizes" else name.replace("_", "-")
        if text := ",".join(map(str, value)) if isinstance(value, tuple) else str(value):
            options.append(f"--{flag} {text}")
    return " ".join(options)


def _print_ranking(result: SweepResult) -> None:
    header = ["trial", *result.space.names, "validation_error"]
    print("  ".join(header))
    for trial in result.ranked[:_TRIALS_SHOWN]:
        cells = [str(trial.number), *(f"{value:.4g}" for value in (*trial.point, trial.validation_error))]
        print("  ".join(cell.rjust(len(name)) for name, cell in zip(header, cells, strict=True)))
    print()
