"""Chooses each quantity's shift and scale from a sample of training rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

IQR_OF_NORMAL = 1.349
MOSTLY_ZERO = 0.4  # Low enough for images, whose share of background can be just under a half.
SAME_UNIT = 4.0  # Columns whose sizes lie within this factor share a unit.
SMALLEST, LARGEST = 1e-300, 1e300  # A spread and its reciprocal both stay finite.


class SortedColumns:
    """A dense sample, sorted once so that any quantile of any column is a look-up. NaNs are left out."""

    def __init__(self, sample: NDArray[Any]) -> None:
        self.values = np.array(sample.T, np.float64, order="C")  # (columns, rows)
        self.values.sort(axis=1)
        self.counts = np.count_nonzero(~np.isnan(self.values), axis=1)

    def quantiles(self, levels: ArrayLike) -> Floats:
        """(levels, columns) values that really occur, so an outlier never leaks in by interpolation. 0 if empty."""
        ranks = np.rint(np.outer(np.maximum(self.counts - 1, 0), np.asarray(levels))).astype(np.intp)
        return np.nan_to_num(np.take_along_axis(self.values, ranks, axis=1)).T


def _sizes(columns: NDArray[Any], values: NDArray[Any], n_columns: int) -> tuple[Floats, NDArray[np.intp]]:
    """Each column's largest magnitude short of outliers, and its count, from scattered non-zero entries."""
    magnitudes = np.abs(values, dtype=np.float64).clip(SMALLEST, LARGEST)
    magnitudes = magnitudes[np.argsort(columns * 4096.0 + np.log2(magnitudes))]  # By column, then by magnitude.
    counts = np.bincount(columns, minlength=n_columns)
    seen = np.flatnonzero(counts)
    ends = np.cumsum(counts[seen])
    ninth_decile = magnitudes[ends - counts[seen] + (counts[seen] - 1) * 9 // 10]
    sizes = np.zeros(n_columns)
    sizes[seen] = np.minimum(magnitudes[ends - 1], 8 * ninth_decile)
    return sizes, counts


def _dense_sizes(by_column: Floats) -> tuple[Floats, NDArray[np.intp]]:
    is_entry = np.abs(by_column) > 0
    return _sizes(np.nonzero(is_entry)[0], by_column[is_entry], len(by_column))


def _units(sizes: Floats, shares: Floats) -> tuple[Floats, Mask]:
    """What to divide uncentred columns by, and which of them share one unit, as pixels and word weights do."""
    voters = sizes[(shares > 0) & (shares < 0.75)]
    voters = voters if len(voters) else sizes[shares > 0]
    if not len(voters):
        return np.ones_like(sizes), np.ones(len(sizes), bool)
    unit = np.quantile(voters, 0.5, method="lower")
    is_alike = (sizes <= unit * SAME_UNIT) & (sizes >= unit / SAME_UNIT)
    has_one_unit = is_alike[shares > 0].mean() >= 2 / 3
    # A rare column looks small only because its large values have not turned up yet.
    is_shared = is_alike | (sizes == 0) | (has_one_unit & (sizes < unit) & (shares < 0.05))
    return np.where(is_shared, unit, sizes), is_shared


def sparse_spreads(sample: Any) -> Floats:
    """What to divide each column of a CSR sample by."""
    is_entry = np.abs(sample.data) > 0
    sizes, counts = _sizes(sample.indices[is_entry], sample.data[is_entry], sample.shape[1])
    return _units(sizes, counts / sample.shape[0])[0]


def robust_spreads(columns: SortedColumns) -> tuple[Floats, Floats]:
    """Each column's median and its spread, which is 0 for a constant and the standard deviation for a normal."""
    least, lower, median, upper, most = columns.quantiles([0, 0.25, 0.5, 0.75, 1])
    rounding = 4 * np.finfo(np.float64).eps * np.abs(median)
    with np.errstate(over="ignore"):
        spreads = (upper - lower) / IQR_OF_NORMAL
        is_tied = spreads <= rounding
        # Where one value fills the middle half, the other values set the size.
        distances = columns.values[is_tied] - median[is_tied, None]
        distances[np.abs(distances) <= rounding[is_tied, None]] = 0
        is_constant = most - least <= rounding
    spreads[is_tied] = _dense_sizes(distances)[0]
    return median, np.where(is_constant | (spreads == 0), 0.0, spreads.clip(SMALLEST, LARGEST))


def dense_scaling(columns: SortedColumns, is_given: Mask) -> tuple[Floats, Floats, Mask]:
    """Each column's shift and spread, and whether it belongs to a mostly-zero block that must keep its zeros.

    ``is_given`` marks the user's own numbers; features made from dates are always centred.
    """
    shifts, spreads = robust_spreads(columns)
    n_zeros = np.count_nonzero(columns.values == 0, axis=1)
    is_flag = is_given & (n_zeros + np.count_nonzero(columns.values == 1, axis=1) == columns.counts)
    # A table's dummy columns must not make its measurements count as mostly zero.
    judged = is_given & ~is_flag if (is_given & ~is_flag).any() else is_given
    keeps_zeros = np.zeros_like(is_given)
    is_block = n_zeros[is_given].sum() > MOSTLY_ZERO * columns.counts[is_given].sum()
    if is_block and n_zeros[judged].sum() > MOSTLY_ZERO * columns.counts[judged].sum():
        sizes, counts = _dense_sizes(columns.values[is_given])
        shares = counts / np.maximum(columns.counts[is_given], 1)
        units, is_shared = _units(sizes, shares)
        # A price or a timestamp beside such a block has next to no zeros to keep, and an offset to lose.
        stands_apart = (shares >= 0.9) & (~is_shared | (spreads[is_given] < sizes / 32))
        keeps_zeros[is_given] = ~stands_apart
        shifts[keeps_zeros], spreads[keeps_zeros] = 0.0, units[~stands_apart]
    stays = is_flag & ~keeps_zeros & (spreads > 0)
    shifts[stays], spreads[stays] = 0.0, 1.0
    return shifts, spreads, keeps_zeros


def blurred_by_float32(centres: Floats, spreads: Floats) -> Mask:
    """Where rounding such values to float32 costs more than 1e-5 of their spread."""
    rounding = np.maximum(np.abs(centres) * 2.0**-24, float(np.finfo(np.float32).tiny))
    return np.asarray((spreads > 0) & (rounding > 1e-5 * spreads))


def needs_float64(columns: SortedColumns) -> bool:
    """Whether float32 would drop whole units, or blur a column by a noticeable part of its spread."""
    median, spreads = robust_spreads(columns)
    is_large = np.abs(columns.quantiles([0, 1])).max(axis=0) > 2**24
    values = columns.values[blurred_by_float32(median, spreads)]
    return bool(is_large.any() or (np.abs(values - values.astype(np.float32)) > 0).any())
