"""Sets of rows, and the blocks in which they are worked on, so that temporary arrays do not grow with the data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_ROWS, BLOCK_CELLS = 2**16, 2**20
RowNumbers = NDArray[np.int64]


def row_type(n_rows: int) -> type[np.uint32 | np.int64]:
    """For row numbers that are kept for every row. The kernels take int64, a block at a time."""
    return np.uint32 if n_rows < 2**32 else np.int64


class RowsExcept:
    """The row numbers below ``n_rows`` but a sorted few. Indexing gives what it would on an array of them."""

    def __init__(self, n_rows: int, left_out: RowNumbers) -> None:
        self._count = n_rows - len(left_out)
        self._gaps: NDArray[Any] = left_out.astype(row_type(n_rows))  # how many rows are kept before each
        self._gaps -= np.arange(len(left_out), dtype=self._gaps.dtype)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, places: slice | NDArray[Any]) -> RowNumbers:
        if not isinstance(places, slice):
            least = int(places.min(initial=0))
            if places.size and not (-self._count <= least and int(places.max()) < self._count):
                raise IndexError(f"A place is out of bounds for {self._count} rows.")
            places = places.astype(np.int64) % self._count if least < 0 else places
            return np.asarray(places + self._gaps_before(places), np.int64)
        start, stop, step = places.indices(self._count)
        rows = np.arange(start, stop, step, dtype=np.int64)
        if step != 1 or stop <= start:
            return self[rows]
        first, last = self._gaps_before(rows[[0, -1]])  # A run needs no search for each row.
        rows += np.repeat(np.arange(first, last + 1), np.diff(self._gaps[first:last], prepend=start, append=stop))
        return rows

    def _gaps_before(self, places: NDArray[Any]) -> NDArray[np.intp]:
        return np.searchsorted(self._gaps, places.astype(self._gaps.dtype), "right")


Rows = RowNumbers | RowsExcept


def all_rows(n_rows: int) -> Rows:
    return np.arange(n_rows, dtype=np.int64) if n_rows <= BLOCK_ROWS else RowsExcept(n_rows, np.empty(0, np.int64))


def rows_where(mask: NDArray[np.bool_]) -> Rows:
    if np.count_nonzero(mask) <= max(BLOCK_ROWS, len(mask) // 3):
        return np.flatnonzero(mask).astype(np.int64, copy=False)
    return RowsExcept(len(mask), np.flatnonzero(~mask))


def some_rows(rows: Rows, most: int) -> RowNumbers:
    """A fixed random choice, since a stride could fall in step with the data."""
    if len(rows) <= most:
        return rows[:]
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def shuffled_places(count: int, seed: int) -> NDArray[Any]:
    """NumPy's ``permutation(count)``, in half the memory."""
    places = np.arange(count, dtype=row_type(count))
    np.random.default_rng(seed).shuffle(places)
    return places


def block_height(width: int = 1) -> int:
    """As many rows as may be held densely at this width."""
    return max(1, min(BLOCK_ROWS, BLOCK_CELLS // max(width, 1)))


def spans(n_rows: int, width: int = 1) -> Iterator[slice]:
    """Slices of a block's height. There is always at least one."""
    height = block_height(width)
    return (slice(start, min(start + height, n_rows)) for start in range(0, max(n_rows, 1), height))


def row_blocks(rows: Rows, width: int = 1) -> Iterator[RowNumbers]:
    return (rows[span] for span in spans(len(rows), width))
