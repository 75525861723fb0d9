"""The weights of rows, read in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._class_numbers import ClassNumbers
from auxcore._rows import RowNumbers, Rows, row_blocks, spans


class ClassWeights:
    """Each row's class's weight, times any weight of its own. Indexing gives what it would on an array of them."""

    def __init__(self, of_class: NDArray[np.float64], classes: ClassNumbers, own: NDArray[Any] | None) -> None:
        self._of_class, self._classes, self._own = of_class, classes, own
        self.shape = classes.shape

    def __getitem__(self, rows: slice | RowNumbers) -> NDArray[np.float64]:
        return self._of_class[self._classes[rows]] * (1 if self._own is None else self._own[rows])


RowWeights = NDArray[Any] | ClassWeights


def as_weights(sample_weight: ArrayLike) -> NDArray[Any]:
    weight = np.asarray(sample_weight)
    return weight if weight.dtype.kind in "biuf" else np.asarray(sample_weight, np.float64)


def weights_of(weight: RowWeights, rows: slice | RowNumbers) -> NDArray[np.float64]:
    return np.asarray(weight[rows], np.float64)


def checked_weights(sample_weight: ArrayLike | ClassWeights, n_rows: int) -> RowWeights:
    weight = sample_weight if isinstance(sample_weight, ClassWeights) else as_weights(sample_weight)
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n_rows} rows.")
    for span in spans(n_rows):
        block = weights_of(weight, span)
        if not (np.isfinite(block) & (block >= 0)).all():
            raise ValueError("sample_weight must be finite and not negative.")
    return weight


def weighted_blocks(rows: Rows, weight: RowWeights | None, width: int = 1) -> Iterator[RowNumbers]:
    """The rows whose weight is above zero. A block may be empty."""
    return (block if weight is None else block[weight[block] > 0] for block in row_blocks(rows, width))


def with_weight(rows: Rows, weight: RowWeights | None) -> Rows:
    """The rows whose weight is above zero, listed only if some are not."""
    if weight is None or sum(map(len, weighted_blocks(rows, weight))) == len(rows):
        return rows
    return np.concatenate(list(weighted_blocks(rows, weight)))


def largest_and_total(weight: RowWeights, rows: Rows) -> tuple[float, float]:
    """The total is in units of the largest weight, so that it cannot overflow."""
    largest = max(weights_of(weight, block).max() for block in row_blocks(rows))
    if not largest:
        raise ValueError("sample_weight is zero for every row; at least one weight must be above zero.")
    return largest, sum((weights_of(weight, block) / largest).sum() for block in row_blocks(rows))


def write_normalised(weight: RowWeights, rows: Rows, out: NDArray[np.float32]) -> None:
    """Sets ``out[rows]`` to those rows' weights, scaled to a mean of 1."""
    largest, total = largest_and_total(weight, rows)
    for block in row_blocks(rows):
        out[block] = weights_of(weight, block) / largest / (total / len(rows))
