"""The least time this machine needs for a step or call: its non-zero arithmetic, or its memory traffic."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from timeit import repeat

import numpy as np

from bench.race.worker import run_isolated
from bench.race.workload import STATES_PER_WEIGHT, Workload


def limit_of(work: Workload, densities: list[float], threads: int) -> dict[str, float]:
    """Seconds for each of the two, given the non-zero share of each layer's input. They can overlap."""
    nonzero_weights = np.array(densities) * np.prod(work.shapes, axis=1)
    first, rest = nonzero_weights[0], nonzero_weights[1:].sum()
    if work.action == "fit":
        products = 2 * first + 3 * rest  # the first layer needs no input gradient
        held = moved = 4 * work.n_weights * (1 + STATES_PER_WEIGHT[work.solver])
    else:
        products = first + work.n_samples * rest  # samples share the layer below the first noise
        held = 4 * work.n_weights
        moved = 4 * (first + rest) if work.batch_size == 1 else held
    flops = _measured(threads, "sgemm_flops")
    bandwidth = _measured(threads, "bytes_per_second", held, threads, work.action == "fit")
    return {"arithmetic": 2 * work.batch_size * products / flops, "traffic": moved / bandwidth, "flops": flops}


@cache
def _measured(threads: int, function: str, *arguments: object) -> float:
    return float(run_isolated(threads, __name__, function, *arguments))


def sgemm_flops() -> float:
    size = 2048
    a, b, out = np.random.default_rng(0).random((3, size, size), np.float32)
    return 2 * size**3 / min(repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=6))


def bytes_per_second(held_bytes: int, threads: int, rewrite: bool) -> float:
    """The rate of reading, or rewriting in place, an array of this size, which decides the cache it lives in."""
    # Below this size NumPy's cost per call would be measured instead.
    parts = np.ones((threads, max(held_bytes // threads, 512 * 1024) // 4), np.int32)
    passes = max(2, 500_000_000 // parts.nbytes)

    def stream(part: np.ndarray) -> None:
        for _ in range(passes):
            np.add(part, 1, out=part) if rewrite else part.max()

    with ThreadPoolExecutor(threads) as pool:
        return passes * parts.nbytes / min(repeat(lambda: list(pool.map(stream, parts)), number=1, repeat=5))
