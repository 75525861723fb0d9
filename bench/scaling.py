"""How the paper's network scales with threads, with a second fit beside it, and with ten times the rows.

Usage: python -m bench.scaling DATA.
"""

import argparse
import copy
import multiprocessing
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from auxcore import AuxMLPClassifier, AuxMLPRegressor
from bench.datasets import mnist

PAPER = {"hidden_layer_sizes": (2000, 2000), "solver": "adadelta", "dropout": 0.5}
SMALL = {"hidden_layer_sizes": (128, 128), "solver": "adam", "dropout": 0.1}
PLAIN = {"early_stopping": False, "standardize": False, "random_state": 0}
ROW_COUNTS = 500_000, 5_000_000
SPAWN = multiprocessing.get_context("spawn")


def epoch_seconds(model: AuxMLPClassifier, X: np.ndarray, y: np.ndarray, threads: int) -> float:
    stamps: list[float] = []
    model.set_params(n_threads=threads, max_iter=2, callbacks=[lambda _: stamps.append(time.perf_counter())])
    model.fit(X, y)
    return stamps[1] - stamps[0]


def ideal_epoch_seconds(model: AuxMLPClassifier, X: np.ndarray, y: np.ndarray) -> float:
    """The pace of two cores that never wait for each other: two copies train side by side, on a thread each."""
    copies = [copy.deepcopy(model) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        return 1 / sum(pool.map(lambda own: 1 / epoch_seconds(own, X, y, 1), copies))


def report_threads(X: np.ndarray, y: np.ndarray) -> None:
    model = AuxMLPClassifier(**PAPER, **PLAIN, max_iter=1, warm_start=True).fit(X, y)
    some = X[:6400], y[:6400]
    # Taking turns, so that all see the same sparsity and the same machine.
    turns = [
        [epoch_seconds(model, *some, 1), epoch_seconds(model, *some, 2), ideal_epoch_seconds(model, *some)]
        for _ in range(25)
    ]
    one, two, ideal = np.median(turns, axis=0) / 50
    serial = max(0.0, 2 * two / one - 1)
    print(f"one thread {one * 1e3:.2f} ms a step, two {two * 1e3:.2f} ms: {one / two:.2f}x")
    print(f"two separate one-thread fits side by side: {one / ideal:.2f}x")
    predictions = ", ".join(f"{1 / (serial + (1 - serial) / n):.1f}x on {n}" for n in (4, 16, 64))
    alone = np.median([epoch_seconds(model, X[:128], y[:128], 2) for _ in range(5)]) - two
    print(f"between epochs, on one thread: {alone * 1e3:.1f} ms, {alone / (one * len(X) / 128):.2%} of an epoch's work")
    print(f"Karp-Flatt serial fraction {serial:.1%}; by Amdahl's law {predictions}")


def timed_fit(settings: dict[str, Any], X: np.ndarray, y: np.ndarray, start: Any) -> float:
    start.wait()
    begin = time.perf_counter()
    AuxMLPClassifier(**settings, **PLAIN).fit(X, y)
    return time.perf_counter() - begin


def report_two_fits(name: str, settings: dict[str, Any], X: np.ndarray, y: np.ndarray) -> None:
    with SPAWN.Manager() as manager, ProcessPoolExecutor(2, SPAWN) as pool:

        def run(count: int) -> float:
            start = manager.Barrier(count)
            fits = [pool.submit(timed_fit, settings, X, y, start) for _ in range(count)]
            return max(fit.result() for fit in fits)

        run(2)
        in_turn, at_once = run(1) + run(1), run(2)
    print(f"two fits of {name}: in turn {in_turn:.2f} s, at once {at_once:.2f} s: {at_once / in_turn:.2f}x")


def table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).standard_normal((rows, 32), np.float32)
    return X, X[:, 0] * X[:, 1]


def fit_and_predict(rows: int) -> tuple[float, float]:
    """Seconds to fit and to predict."""
    X, amounts = table(rows)
    y = (amounts > 0).astype(np.int8)
    model = AuxMLPClassifier(**SMALL, **PLAIN, max_iter=2)
    model.fit(X[:1000], y[:1000])
    begin = time.perf_counter()
    model.fit(X, y)
    fitted = time.perf_counter()
    model.predict_proba(X)
    return fitted - begin, time.perf_counter() - fitted


def report_rows() -> None:
    def measure(rows: int) -> tuple[float, float]:
        with ProcessPoolExecutor(1, SPAWN) as pool:
            return pool.submit(fit_and_predict, rows).result()

    small, large = np.median([[measure(rows) for rows in ROW_COUNTS] for _ in range(5)], axis=0)
    for rows, (fit, predict) in zip(ROW_COUNTS, (small, large), strict=True):
        print(f"{rows:,} rows of 32 columns: fit {fit:.2f} s, predict {predict:.3f} s")
    print(f"fit {large[0] / small[0]:.1f}x, predict {large[1] / small[1]:.1f}x")


def extra_bytes(method: Callable[..., Any], *arguments: Any) -> int:
    """The peak of what Python and NumPy allocate during a call, less the array that it returns."""
    tracemalloc.start()
    result = method(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - getattr(result, "nbytes", 0)


def report_memory() -> None:
    """The number of epochs makes no difference to the peak, so each fit has two."""
    defaults = {"random_state": 0, "max_iter": 2}
    plain = SMALL | PLAIN | defaults
    cases = {
        "classifier, plain, class numbers": (AuxMLPClassifier(**plain), lambda y: (y > 0).astype(np.int64)),
        "classifier, plain, text labels": (AuxMLPClassifier(**plain), lambda y: np.where(y > 0, "yes", "no")),
        "classifier, defaults": (AuxMLPClassifier(**defaults), lambda y: y > 0),
        "regressor, plain": (AuxMLPRegressor(**plain), lambda y: y),
        "regressor, defaults": (AuxMLPRegressor(**defaults), lambda y: y),
    }
    tables = [table(rows) for rows in ROW_COUNTS]
    for name, (model, targets) in cases.items():
        peaks = [(extra_bytes(model.fit, X, targets(y)), extra_bytes(model.predict, X)) for X, y in tables]
        for step, (small, large) in zip(("fit", "predict"), np.transpose(peaks), strict=True):
            per_row = (large - small) / (ROW_COUNTS[1] - ROW_COUNTS[0])
            print(f"{name}: {step} {small / 1e6:.0f} MB, then {large / 1e6:.0f} MB: {per_row:z.1f} bytes a row")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.scaling", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that bench/datasets.py describes")
    digits = mnist(parser.parse_args().data)
    X, y = digits.X_train, digits.y_train
    report_threads(X, y)
    report_two_fits("the paper's network", PAPER | {"max_iter": 2}, X[:20000], y[:20000])
    report_two_fits("a small network", SMALL | {"max_iter": 100}, X[:20000, 392:424].copy(), y[:20000])
    report_rows()
    report_memory()


if __name__ == "__main__":
    main()
