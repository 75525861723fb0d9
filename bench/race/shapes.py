"""Random training problems, to find the shapes at which auxcore is slow."""

import numpy as np
import pandas as pd
from scipy import sparse

from bench.race.workload import Problem, Workload

_CSR_UP_TO_DENSITY = 0.1
_EPOCH_SECONDS = 0.12
_MOST_CELLS = 20_000_000


def draw(seed: int, index: int) -> tuple[Problem, int]:
    """A problem and its thread count. Each depends on its own seed and index only, so it can be run again alone."""
    rng = np.random.default_rng([seed, index])

    def log_uniform(low: int, high: int) -> int:
        return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))

    hidden = [log_uniform(7, 4096) for _ in range(rng.integers(1, 7))]
    sizes = (log_uniform(7, 4096), *hidden, log_uniform(1, 10000))
    batch_size = log_uniform(1, 2048)
    n_rows = batch_size * _steps_per_epoch(sizes, batch_size)
    noise, solver = rng.choice(["dropout", "gaussian", "none"]), str(rng.choice(["adam", "adadelta", "sgd"]))
    # A classifier learns its outputs from the labels, so it needs rows for every class.
    classifies = rng.random() < 0.7 and 2 <= sizes[-1] <= n_rows // 2
    workload = Workload(
        f"R{index}",
        sizes,
        "classifier" if classifies else "regressor",
        activation=str(rng.choice(["relu", "tanh", "sigmoid", "silu", "identity"])),
        dropout=round(rng.uniform(0.05, 0.6), 2) if noise == "dropout" else 0.0,
        noise_std=round(rng.uniform(0.05, 0.6), 2) if noise == "gaussian" else 0.0,
        solver=solver,
        learning_rate={"adam": 1e-3, "adadelta": 1.0, "sgd": 0.05 / max(sizes)}[solver],
        batch_size=batch_size,
    )
    density = 1.0 if rng.random() < 0.5 else 10 ** rng.uniform(-3, 0)
    form, threads = rng.choice(["float32", "float64", "DataFrame"]), int(rng.integers(1, 3))

    X = rng.standard_normal((n_rows, sizes[0]), np.float32)
    X[rng.random(X.shape, np.float32) >= density] = 0
    y = _targets(rng, X, sizes[-1], classifies)
    if form != "float32":
        X = X.astype(np.float64)
    if density <= _CSR_UP_TO_DENSITY:
        return Problem(workload, sparse.csr_matrix(X), y), threads
    return Problem(workload, pd.DataFrame(X) if form == "DataFrame" else X, y), threads


def _steps_per_epoch(sizes: tuple[int, ...], batch_size: int) -> int:
    """Enough steps to time, from a rough cost of a dense step. It is a formula so that a seed fixes the problem."""
    step_seconds = Workload("", sizes).n_weights * (2e-9 + batch_size * 6 / 100e9) + 3e-5 * len(sizes)
    fit_in_memory = _MOST_CELLS // (batch_size * (sizes[0] + sizes[-1]))
    return max(2, min(int(_EPOCH_SECONDS / step_seconds), fit_in_memory))


def _targets(rng: np.random.Generator, X: np.ndarray, outputs: int, classifies: bool) -> np.ndarray:
    """Something to learn, since a net that is fed pure noise ends with untypical activations."""
    features = np.tanh(X @ rng.standard_normal((X.shape[1], 8), np.float32) / X.shape[1] ** 0.5)
    if classifies:
        return features[:, 0].argsort().argsort() * outputs // len(X)
    return features @ rng.standard_normal((8, outputs), np.float32) / outputs**0.5
