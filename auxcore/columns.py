"""The per-column transform that the kernels apply while they gather a batch.

It is plain data, so scaling needs no copy of X and every export carries the same numbers.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class ColumnTransform:
    """Makes a network's inputs from the columns of a matrix.

    Input ``j`` reads ``x = row[source[j]]`` and is

    - ``fill[j]`` if ``x`` is NaN (where ``fill[j]`` is NaN too, a missing cell is an error);
    - ``1`` if ``x == shift[j]`` and otherwise ``0``, if ``indicator[j]`` is set (one-hot codes);
    - otherwise ``clip((x - shift[j]) * scale[j], low[j], high[j])``, computed in float64.

    Several inputs may read one column, which gives one-hot codes, missing flags and piecewise-linear bins.
    ``source=None`` reads each column once, in order. Each other field is a number or has one entry per input.
    """

    def __init__(
        self,
        n_columns: int,
        *,
        source: ArrayLike | None = None,
        shift: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        fill: ArrayLike = np.nan,
        indicator: ArrayLike = False,
    ) -> None:
        self.n_columns = int(n_columns)
        self.n_inputs = self.n_columns if source is None else int(np.size(source))
        self.source = self._field("source", np.arange(self.n_columns) if source is None else source, np.int32)
        self.shift = self._field("shift", shift, np.float64)
        self.scale = self._field("scale", scale, np.float64)
        self.low = self._field("low", low, np.float32)
        self.high = self._field("high", high, np.float32)
        self.fill = self._field("fill", fill, np.float32)
        self.indicator = self._field("indicator", indicator, np.bool_)
        if ((self.source < 0) | (self.source >= self.n_columns)).any():
            raise ValueError(f"source must name columns from 0 to {self.n_columns - 1}.")
        if not (np.isfinite(self.shift).all() and np.isfinite(self.scale).all()) or np.isinf(self.fill).any():
            raise ValueError("shift, scale and fill must be finite.")
        if not (self.low <= self.high).all():
            raise ValueError("low must not exceed high.")

    def _field(self, name: str, values: ArrayLike, dtype: type) -> NDArray[Any]:
        array: NDArray[Any] = np.asarray(values, dtype)
        if array.shape not in ((), (self.n_inputs,)):
            raise ValueError(f"{name} has shape {array.shape}; give a number or {self.n_inputs} values.")
        field = np.full(self.n_inputs, array)
        field.flags.writeable = False
        return field

    @property
    def is_columnwise(self) -> bool:
        """Whether input ``j`` is column ``j``, scaled."""
        return not self.indicator.any() and np.array_equal(self.source, np.arange(self.n_columns))

    @property
    def keeps_zeros(self) -> bool:
        """Whether sparse rows stay sparse."""
        return self.is_columnwise and not ((self.shift != 0) | (self.low > 0) | (self.high < 0)).any()

    @property
    def is_identity(self) -> bool:
        unbounded = np.isinf(self.low).all() and np.isinf(self.high).all()
        return bool(self.keeps_zeros and unbounded and (self.scale == 1).all() and np.isnan(self.fill).all())

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The fields, such that ``ColumnTransform(n_columns, **arrays)`` rebuilds the transform."""
        return {name: getattr(self, name) for name in ("source", "shift", "scale", "low", "high", "fill", "indicator")}
