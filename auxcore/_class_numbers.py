"""Each row's class as a whole number, in the caller's own array where that will do."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore._core.matrix import as_floats
from auxcore._rows import spans

ClassNumbers = NDArray[np.integer[Any]]


def class_type(classes: int) -> np.dtype[Any]:
    """The smallest that numbers so many classes."""
    return np.min_scalar_type(max(classes - 1, 0))


def as_class_numbers(y: NDArray[Any], classes: int) -> ClassNumbers:
    """Of values that are known to be class numbers. The kernels read a run of integers of any size."""
    if y.dtype.kind == "b" and y.view(np.uint8).max(initial=0) <= 1:  # Any other byte also means True.
        y = y.view(np.uint8)
    elif y.dtype == np.uint64:  # NumPy does not count or index with these.
        y = y.view(np.int64)
    is_readable = y.dtype.kind in "iu" and y.dtype.isnative and y.flags.c_contiguous and y.flags.aligned
    return y if is_readable else y.astype(class_type(classes))


def checked_class_numbers(y: NDArray[Any], classes: int) -> ClassNumbers:
    is_whole = y.dtype.kind in "iu" and not np.ma.isMaskedArray(y)
    for span in spans(len(y)):
        block = y[span] if is_whole else as_floats(y[span], "y")
        valid = (block >= 0) & (block < classes) & (is_whole or block == np.floor(block))
        if not valid.all():
            at = int(np.argmin(valid))
            raise ValueError(
                f"y must hold class numbers from 0 to {classes - 1}, but row {span.start + at} has {block[at]:g}."
            )
    return as_class_numbers(as_floats(y, "y") if y.dtype.kind == "O" else np.asarray(y), classes)
