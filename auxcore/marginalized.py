"""Marginalized dropout on plain arrays, for a model of the caller's own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._checks import whole_number
from auxcore._core.marginal import evaluate
from auxcore._core.matrix import as_floats
from auxcore._core.runtime import MAX_THREADS

Floats = NDArray[np.floating[Any]]


def marginalized_loss(
    hidden: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike,
    target: ArrayLike,
    drop_rate: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    rescale: bool = False,
    n_threads: int | None = None,
) -> float:
    """The squared error of ``dropout(hidden) @ weights + bias``, averaged exactly over all masks, in O(N) time.

    It is summed over outputs and averaged over rows, with no factor of a half. Arrays of float32 and float64 are read
    in place, and all sums are in float64.

    Parameters
    ----------
    hidden : array of shape (rows, N)
        Activations before dropout.
    weights : array of shape (N,) or (N, K)
    bias : number, or array of shape (K,)
    target : array of shape (rows,) or (rows, K)
    drop_rate : number, or array of shape (N,)
        The probability that a unit is dropped.
    sample_weight : array of shape (rows,), optional
        Makes the average over rows a weighted one.
    rescale : bool
        Whether kept units are divided by ``1 - drop_rate``, as PyTorch and Keras do.
    n_threads : int, optional
        The most threads to use. No result depends on it.
    """
    return _Problem.checked(hidden, weights, bias, target, drop_rate, sample_weight, rescale).solve(None, n_threads)


def marginalized_loss_and_grad(
    hidden: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike,
    target: ArrayLike,
    drop_rate: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    rescale: bool = False,
    n_threads: int | None = None,
) -> tuple[float, Floats, Floats, Floats]:
    """`marginalized_loss` and its gradients by ``hidden``, ``weights`` and ``bias``, each shaped like its argument."""
    problem = _Problem.checked(hidden, weights, bias, target, drop_rate, sample_weight, rescale)
    d_hidden = np.empty(problem.hidden.shape, problem.hidden.dtype)
    d_weights = np.empty(problem.weights.shape, problem.weights.dtype)
    d_bias = np.empty(problem.weights.shape[1:], problem.bias.dtype)
    loss = problem.solve((d_hidden, d_weights, d_bias), n_threads)
    return loss, d_hidden, d_weights.reshape(np.shape(weights)), d_bias if problem.bias.ndim else d_bias.sum()


class _Problem(NamedTuple):
    """The kernel's arguments, in its order."""

    hidden: Floats
    weights: Floats
    bias: Floats
    target: Floats
    drop_rate: Floats
    row_weight: Floats
    rescale: bool

    @classmethod
    def checked(
        cls, hidden: Any, weights: Any, bias: Any, target: Any, drop_rate: Any, sample_weight: Any, rescale: bool
    ) -> _Problem:
        hidden, weights = as_floats(hidden, "hidden"), as_floats(weights, "weights")
        bias, target, rate = as_floats(bias, "bias"), as_floats(target, "target"), as_floats(drop_rate, "drop_rate")
        if hidden.ndim != 2 or not hidden.size:
            raise ValueError(f"hidden must have shape (rows, N), both at least 1, not {hidden.shape}.")
        rows, units = hidden.shape
        if weights.ndim not in (1, 2) or len(weights) != units or not weights.size:
            raise ValueError(f"weights must have shape ({units},) or ({units}, outputs), not {weights.shape}.")
        weights = weights.reshape(units, -1)
        outputs = weights.shape[1]
        _check_shape("bias", bias, (outputs,), ())
        _check_shape("target", target, (rows, outputs), *[(rows,)] * (outputs == 1))
        _check_shape("drop_rate", rate, (units,), ())
        lowest, highest = rate.min(), rate.max()
        if not (lowest >= 0 and highest <= 1):
            raise ValueError(f"drop_rate must lie from 0 to 1, not {highest if lowest >= 0 else lowest}.")
        if rescale and highest == 1:
            raise ValueError("A drop_rate of 1 needs rescale=False: kept units cannot be scaled up.")
        return cls(hidden, weights, bias, target.reshape(rows, -1), rate, _shares(sample_weight, rows), bool(rescale))

    def solve(self, gradients: tuple[Floats, ...] | None, n_threads: int | None) -> float:
        if n_threads is not None:
            whole_number("n_threads", n_threads, high=MAX_THREADS)
        if (loss := evaluate(*self, gradients, n_threads)) is not None:
            return loss
        for name in ("hidden", "weights", "bias", "target"):
            if not np.isfinite(getattr(self, name)).all():
                raise ValueError(f"{name} contains NaN or infinity.")
        raise ValueError("The loss or its gradient overflows: hidden, weights, bias or target is too large.")


def _check_shape(name: str, array: Floats, *shapes: tuple[int, ...]) -> None:
    if array.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {array.shape}.")


def _shares(sample_weight: Any, rows: int) -> Floats:
    """Each row's share of the mean."""
    if sample_weight is None:
        return np.array(1 / rows)
    weight: Floats = as_floats(sample_weight, "sample_weight").astype(np.float64)
    _check_shape("sample_weight", weight, (rows,))
    if not (weight.min() >= 0 and 0 < weight.max() < np.inf):
        raise ValueError("sample_weight must be finite, not negative, and above zero for at least one row.")
    weight /= weight.max()
    return weight / weight.sum()
