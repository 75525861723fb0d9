"""`TargetScaler`: brings regression targets of any scale and offset into the network's range."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore.tables.scaling import IQR_OF_NORMAL, Floats
from auxcore.tables.sources import row_indices

# Targets may have thousands of columns, so they are worked on in blocks and never widened to float64 whole.
_BLOCK_CELLS = 2**18


def as_target_floats(y: ArrayLike) -> NDArray[Any]:
    values = np.asarray(y)
    return values if values.dtype == np.float32 else np.asarray(values, np.float64)


def _is_finite(values: NDArray[Any]) -> bool:
    return bool(np.isfinite([values.min(initial=0), values.max(initial=0)]).all())


def _as_columns(y: ArrayLike) -> NDArray[Any]:
    values = as_target_floats(y)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(f"y must have shape (rows,) or (rows, outputs), not {values.shape}.")
    if not _is_finite(values):
        raise ValueError("y contains NaN or infinity.")
    return values[:, None] if values.ndim == 1 else values


def _quartiles(values: Floats, weights: Floats) -> Floats:
    order = np.argsort(values)
    return values[order[np.searchsorted(np.cumsum(weights[order]), [0.25, 0.5, 0.75])]]


def _shift_and_scale(values: Floats, weights: Floats, center: bool, robust: bool) -> tuple[Floats, Floats]:
    """Overwrites ``values``."""
    # Dividing by a power of two is exact, and keeps the squares from overflowing or vanishing.
    unit = np.ldexp(1.0, np.frexp(np.abs(values).max(axis=0))[1] - 1)
    values /= unit
    if center:
        heaviest = values[weights.argmax()]
        shift = heaviest + weights @ (values - heaviest)  # Exact for a constant, and for any large offset.
        scale = np.sqrt(weights @ (values - shift) ** 2)
        if robust:
            lower, shift, upper = np.transpose([_quartiles(column, weights) for column in values.T])
            scale = np.where(upper > lower, (upper - lower) / IQR_OF_NORMAL, scale)
    else:
        shift, scale = np.zeros_like(unit), weights @ np.abs(values)
    return shift * unit, scale * unit


class TargetScaler:
    """Maps ``y`` to ``(y - shift) / scale``, per output and in float64. Make one with `fit`.

    A constant output has scale 0, so it is predicted exactly whatever the network says.
    """

    def __init__(self, shift: ArrayLike, scale: ArrayLike) -> None:
        self.shift = np.array(shift, np.float64)
        self.scale = np.array(scale, np.float64)
        if self.shift.ndim != 1 or self.shift.size == 0 or self.scale.shape != self.shift.shape:
            raise ValueError("The targets' shift and scale must each have one entry per output.")
        if not (np.isfinite([self.shift, self.scale]).all() and (self.scale >= 0).all()):
            raise ValueError("The targets' shift and scale must be finite, and the scale not negative.")

    @classmethod
    def fit(
        cls,
        y: ArrayLike,
        rows: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        standardize: bool = True,
        center: bool = True,
        robust: bool = False,
        partial: bool = False,
    ) -> TargetScaler:
        """Learns the weighted mean and standard deviation of the training ``rows``.

        sample_weight: one weight for each row of ``y``.
        standardize: False gives the identity.
        center: False only divides, by the mean magnitude, so that counts stay positive for a Poisson loss.
        robust: use the median and quartiles, for losses that are meant to shrug off outlying targets.
        partial: more training rows will follow, so an output that is constant so far stays free.
        """
        values = _as_columns(y)
        if not standardize:
            return cls(np.zeros(values.shape[1]), np.ones(values.shape[1]))
        weights = np.asarray(np.broadcast_to(1.0, len(values)) if sample_weight is None else sample_weight, np.float64)
        if weights.shape != (len(values),) or not np.isfinite(weights).all() or (weights < 0).any():
            raise ValueError(f"sample_weight must be {len(values)} finite numbers, none negative.")
        training = row_indices(len(values), rows)
        if not weights.all():
            training = training[weights[training] > 0]
        if not len(training):
            raise ValueError("There are no training rows, or every sample_weight is zero.")
        weights = weights[training] / weights[training].max()
        weights /= weights.sum()
        width = max(8, _BLOCK_CELLS // len(training))
        blocks = (values[training, first : first + width] for first in range(0, values.shape[1], width))
        shift, scale = np.hstack(
            [_shift_and_scale(np.asarray(block, np.float64), weights, center, robust) for block in blocks]
        )
        return cls(shift, np.where(scale > 0, scale, np.maximum(np.abs(shift), 1)) if partial else scale)

    def transform(self, y: ArrayLike) -> NDArray[np.float32]:
        """The network's targets, as (rows, outputs)."""
        values = _as_columns(y)
        if values.shape[1] != len(self.shift):
            raise ValueError(f"y has {values.shape[1]} outputs, but the model was trained on {len(self.shift)}.")
        if values.dtype == np.float32 and not self.shift.any() and (self.scale == 1).all():
            return values
        scaled, divisor = np.empty(values.shape, np.float32), np.where(self.scale > 0, self.scale, np.inf)
        height = max(1, _BLOCK_CELLS // values.shape[1])
        with np.errstate(over="ignore"):
            for first in range(0, len(values), height):
                scaled[first : first + height] = (values[first : first + height] - self.shift) / divisor
        if not _is_finite(scaled):
            raise ValueError("y has values too far from the training targets' scale for float32.")
        return scaled

    def inverse_transform(self, outputs: ArrayLike) -> Floats:
        """The network's (..., outputs) in the user's units. A standard deviation is only multiplied by ``scale``."""
        return np.asarray(outputs, np.float64) * self.scale + self.shift

    def state(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Settings for JSON and arrays, from which `from_state` rebuilds the scaler."""
        return {"n_outputs": len(self.shift)}, {"shift": self.shift, "scale": self.scale}

    @classmethod
    def from_state(cls, settings: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> TargetScaler:
        """Rebuilds a scaler, raising ValueError if the state is damaged."""
        try:
            scaler = cls(**arrays)
            if settings["n_outputs"] != len(scaler.shift):
                raise ValueError("n_outputs does not match the arrays")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The target scaler's state is damaged: {error!r}") from error
        return scaler
