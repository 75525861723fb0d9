"""NumPy, for prediction: in place, and in blocks of rows that stay in cache."""

from collections.abc import Callable, Iterator

import numpy as np

from bench.race.timing import time_calls
from bench.race.workload import HiddenLayer, Problem, Timing, Variant, Weights

_BLOCK_ROWS = 2048


def _sigmoid(scores: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * scores)


_ZERO = np.zeros((), np.float32)
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda scores: np.maximum(scores, _ZERO, out=scores),
    "tanh": lambda scores: np.tanh(scores, out=scores),
    "sigmoid": _sigmoid,
    "silu": lambda scores: scores * _sigmoid(scores),
    "identity": lambda scores: scores,
}
_rng = np.random.Generator(np.random.SFC64(0))


def forward(layers: list[HiddenLayer], weights: Weights, scores: np.ndarray) -> Iterator[np.ndarray]:
    """From the first layer's scores, which it overwrites, yields each hidden layer and then the output scores."""
    for (activation, noise_std, dropout), (matrix, bias) in zip(layers, weights[1:], strict=True):
        if noise_std:
            scores += noise_std * _rng.standard_normal(scores.shape, np.float32)
        hidden = _ACTIVATIONS[activation](scores)
        if dropout:
            hidden *= _rng.random(hidden.shape, np.float32) >= dropout
            hidden *= 1 / (1 - dropout)
        yield hidden
        scores = hidden.dot(matrix)
        scores += bias
    yield scores


def predict(problem: Problem, variant: Variant) -> Timing:
    work, weights = problem.workload, problem.weights
    layers = work.hidden_layers if work.action == "sample" else work.noiseless_layers

    def output(first: np.ndarray) -> np.ndarray:
        *_, scores = forward(layers, weights, first)
        if scores.shape[1] == 1:
            return _sigmoid(scores)
        scores = np.asfortranarray(scores)  # reductions along short contiguous rows are slow
        scores -= scores.max(axis=1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=1, keepdims=True)
        return scores

    def block(x: np.ndarray) -> np.ndarray:
        first = x.dot(weights[0][0])
        first += weights[0][1]
        if work.action == "sample":
            return np.stack([output(first.copy()) for _ in range(work.n_samples)])
        return output(first)

    def blocks(x: np.ndarray) -> np.ndarray:
        return np.concatenate([block(x[start : start + _BLOCK_ROWS]) for start in range(0, len(x), _BLOCK_ROWS)], -2)

    return time_calls(problem, variant, blocks if work.batch_size > _BLOCK_ROWS else block)
