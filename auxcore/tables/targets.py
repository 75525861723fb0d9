"""`TargetScaler`: brings regression targets of any scale and offset into the network's range."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._core.matrix import Matrix
from auxcore._rows import Rows, RowsExcept, all_rows, block_height, row_blocks, some_rows, spans
from auxcore._weights import RowWeights, checked_weights, largest_and_total, weighted_blocks, weights_of, with_weight
from auxcore.columns import ColumnTransform
from auxcore.tables.scaling import IQR_OF_NORMAL, Floats
from auxcore.tables.sources import NUMERIC_KINDS, row_indices

_QUARTILE_ROWS = 2**16
_NEGLIGIBLE = 2.0**-32  # of a target's scale: well below float32's rounding


def as_target_numbers(y: Any) -> Any:
    """An array or CSR matrix of numbers, which is y itself if it is one."""
    if hasattr(y, "tocsr"):
        return Matrix(y, "y").source
    values = np.asarray(y)
    return values if values.dtype.kind in NUMERIC_KINDS else np.asarray(values, np.float64)


def value_range(values: Any) -> Floats:
    """The least and the greatest cell, counting a 0. Both are NaN if any cell is."""
    cells = values if isinstance(values, np.ndarray) else values.data
    return np.array([cells.min(initial=0), cells.max(initial=0)], np.float64)


def _as_columns(y: Any) -> Any:
    values = as_target_numbers(y)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(f"y must have shape (rows,) or (rows, outputs), not {values.shape}.")
    if not np.isfinite(value_range(values)).all():
        raise ValueError("y contains NaN or infinity.")
    return values[:, None] if values.ndim == 1 else values


def _floats(block: Any) -> Floats:
    return np.asarray(block if isinstance(block, np.ndarray) else block.toarray(), np.float64)


def _quartiles(values: Floats, weights: Floats) -> Floats:
    order = np.argsort(values)
    return values[order[np.searchsorted(np.cumsum(weights[order]), [0.25, 0.5, 0.75])]]


def _shift_and_scale(values: Any, rows: Rows, weight: RowWeights, center: bool, robust: bool) -> tuple[Floats, Floats]:
    largest, total = largest_and_total(weight, rows)

    def blocks() -> Iterator[tuple[Floats, Floats]]:
        """Targets, and their shares of the weight. There may be thousands of outputs, so y is never widened whole."""
        for block in row_blocks(rows, values.shape[1]):
            yield _floats(values[block]), weights_of(weight, block) / largest / total

    # Dividing by a power of two is exact, and keeps the squares from overflowing or vanishing.
    sizes = reduce(np.maximum, (np.abs(block).max(axis=0) for block, _ in blocks()))
    unit = np.ldexp(1.0, np.frexp(sizes)[1] - 1)
    if not center:
        return np.zeros_like(unit), sum(shares @ np.abs(block / unit) for block, shares in blocks()) * unit
    heaviest = next(block[shares.argmax()] for block, shares in blocks() if shares.max() == 1 / total) / unit
    # Exact for a constant, and for any large offset.
    shift = heaviest + sum(shares @ (block / unit - heaviest) for block, shares in blocks())
    scale = np.sqrt(sum(shares @ (block / unit - shift) ** 2 for block, shares in blocks()))
    if robust:
        sample = some_rows(rows, _QUARTILE_ROWS)
        shares = weights_of(weight, sample) / weights_of(weight, sample).max()
        shares /= shares.sum()
        groups = (_floats(values[sample, span]) / unit[span] for span in spans(len(unit), len(sample)))
        lower, shift, upper = np.transpose([_quartiles(column, shares) for group in groups for column in group.T])
        scale = np.where(upper > lower, (upper - lower) / IQR_OF_NORMAL, scale)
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
        rows: ArrayLike | RowsExcept | None = None,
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
        n_rows = values.shape[0]
        weight = np.broadcast_to(1.0, n_rows) if sample_weight is None else checked_weights(sample_weight, n_rows)
        training = with_weight(row_indices(n_rows, rows), None if sample_weight is None else weight)
        if not len(training):
            raise ValueError("There are no training rows, or every sample_weight is zero.")
        shift, scale = _shift_and_scale(values, training, weight, center, robust)
        return cls(shift, np.where(scale > 0, scale, np.maximum(np.abs(shift), 1)) if partial else scale)

    def transform(self, y: ArrayLike) -> NDArray[np.float32]:
        """The network's targets, as (rows, outputs)."""
        return self._transformed(self._checked_columns(y))

    def as_read(self, y: Any, sample_weight: RowWeights | None = None) -> tuple[Any, ColumnTransform | None]:
        """Targets, and the ``target_transform`` under which `Examples` read them as `transform` would give them.

        Floats are scaled as they are read, unless they fit in one block: steps are a little quicker on a copy.
        A row whose ``sample_weight`` is zero may overflow, so it must not be read.
        """
        values = self._checked_columns(y, sample_weight)
        if values.shape[0] <= block_height(values.shape[1]) or not self._kernels_can_scale(values.dtype):
            return self._transformed(values), None
        if self._is_identity:
            return values, None
        return values, ColumnTransform(len(self.shift), shift=self.shift, scale=1 / self._divisors)

    def _kernels_can_scale(self, dtype: np.dtype[Any]) -> bool:
        """They flush denormals to zero, so no target that matters may be one, nor the reciprocal of a scale."""
        if dtype not in (np.float32, np.float64):
            return False
        least, most = float(np.finfo(dtype).tiny) / _NEGLIGIBLE, 1 / np.finfo(np.float64).tiny
        return bool(((self.scale == 0) | ((least <= self.scale) & (self.scale <= most))).all())

    def _transformed(self, values: Any) -> NDArray[np.float32]:
        if isinstance(values, np.ndarray) and values.dtype == np.float32 and self._is_identity:
            return values
        scaled = np.empty(values.shape, np.float32)
        for span in spans(*values.shape):
            scaled[span] = self._scaled(values[span])
        return scaled

    def _scaled(self, block: Any) -> NDArray[np.float32]:
        with np.errstate(over="ignore", invalid="ignore"):
            return ((_floats(block) - self.shift) / self._divisors).astype(np.float32)

    @property
    def _is_identity(self) -> bool:
        return bool(not self.shift.any() and (self.scale == 1).all())

    @property
    def _divisors(self) -> Floats:
        return np.where(self.scale > 0, self.scale, np.inf)

    def _checked_columns(self, y: Any, weight: RowWeights | None = None) -> Any:
        values = _as_columns(y)
        if values.shape[1] != len(self.shift):
            raise ValueError(f"y has {values.shape[1]} outputs, but the model was trained on {len(self.shift)}.")
        if not np.isfinite(self._scaled(value_range(values)[:, None])).all():  # The extremes usually clear every row.
            for rows in weighted_blocks(all_rows(values.shape[0]), weight, values.shape[1]):
                if not np.isfinite(self._scaled(values[rows])).all():
                    raise ValueError("y has values too far from the training targets' scale for float32.")
        return values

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
