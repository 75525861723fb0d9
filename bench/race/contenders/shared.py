"""What the peers have in common: initial weights, the forms of their input, and the optimizers' formulas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.race.workload import (
    ADADELTA_EPSILON,
    ADADELTA_RHO,
    ADAM_BETAS,
    ADAM_EPSILON,
    MOMENTUM,
    Problem,
    Weights,
    Workload,
)


def initial_weights(problem: Problem) -> Weights:
    """Uniform in ±1/sqrt(fan-in), as in PyTorch and auxcore. A hasher's decoder starts at the word frequencies."""
    rng = np.random.default_rng(0)

    def uniform(fan_in: int, *shape: int) -> np.ndarray:
        return (2 * rng.random(shape, np.float32) - 1) / fan_in**0.5

    weights = [(uniform(inputs, inputs, units), uniform(inputs, units)) for inputs, units in problem.workload.shapes]
    if problem.workload.task == "hasher":
        counts = np.asarray(problem.X.sum(axis=0)).ravel() + 1e-2
        weights[-1][1][:] = np.log(counts / counts.sum())
    return weights


def dense_rows(X: Any) -> np.ndarray:
    """Converted once, outside the timed epochs."""
    return np.ascontiguousarray(X.astype(np.float32).toarray() if hasattr(X, "toarray") else X, np.float32)


class SparseBatch(NamedTuple):
    """The non-zeros of a batch, as arrays of any library."""

    rows: Any
    columns: Any
    values: Any
    row_starts: Any


def sparse_batches(problem: Problem) -> SparseBatch:
    """Every batch, stacked and padded with zeros to one length, since compilers want fixed shapes.

    They are cut once and only their order is shuffled, which spares the peers the gathering that auxcore does.
    """
    size = problem.workload.batch_size
    batches = [problem.X[start : start + size] for start in range(0, problem.X.shape[0], size)]
    length = max(1, *(batch.nnz for batch in batches))

    def stack(arrays: list[np.ndarray], fill: int, dtype: type) -> np.ndarray:
        return np.stack([np.pad(a, (0, length - len(a)), constant_values=fill) for a in arrays]).astype(dtype)

    return SparseBatch(
        stack([batch.tocoo().row for batch in batches], size - 1, np.int64),
        stack([batch.indices for batch in batches], 0, np.int64),
        stack([batch.data for batch in batches], 0, np.float32),
        np.stack([batch.indptr[:-1] for batch in batches]).astype(np.int64),
    )


def marginal_variance(work: Workload, hidden: Any, output_weights: Any) -> Any:
    """What dropout of the last hidden layer adds to the expected squared error, summed over the batch."""
    return work.dropout / (1 - work.dropout) * ((hidden * hidden).sum(0) * (output_weights**2).sum(1)).sum()


def updated(work: Workload, sqrt: Callable[[Any], Any], step: Any, gradient: Any, weight: Any, *state: Any) -> tuple:
    """The new weight and state at `step`, counted from 1, for a compiler to fuse."""
    rate = work.learning_rate
    if work.solver == "sgd":
        velocity = MOMENTUM * state[0] + gradient
        return weight - rate * velocity, velocity
    if work.solver == "adam":
        beta1, beta2 = ADAM_BETAS
        mean = beta1 * state[0] + (1 - beta1) * gradient
        square = beta2 * state[1] + (1 - beta2) * gradient * gradient
        correction = sqrt(1 - beta2**step)  # applied to scalars, to leave one division per weight
        size = rate * correction / (1 - beta1**step)
        return weight - size * mean / (sqrt(square) + ADAM_EPSILON * correction), mean, square
    square = ADADELTA_RHO * state[0] + (1 - ADADELTA_RHO) * gradient * gradient
    delta = sqrt((state[1] + ADADELTA_EPSILON) / (square + ADADELTA_EPSILON)) * gradient
    return weight - rate * delta, square, ADADELTA_RHO * state[1] + (1 - ADADELTA_RHO) * delta * delta
