"""Checks and normalises what a user hands to an estimator."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from auxcore._rows import Rows
from auxcore._weights import RowWeights, as_weights, checked_weights
from auxcore.examples import Examples
from auxcore.training import Callback

_FEW_ROWS = 1000


def check_flag(name: str, value: Any) -> bool:
    """Refuses text above all, since "False" is true."""
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def as_callbacks(callbacks: Any) -> list[Callback]:
    listed = [] if callbacks is None else list(callbacks) if np.iterable(callbacks) else [callbacks]
    if not all(map(callable, listed)):
        raise ValueError(f"callbacks must be a list of functions that take a History, not {callbacks!r}.")
    return listed


def as_targets(y: Any) -> Any:
    """An array or CSR matrix with a row for each example."""
    if hasattr(y, "tocsr"):
        return y.tocsr()
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        raise ValueError("y has masked values. Leave out the rows whose target is missing.")
    array = np.asarray(y)
    if array.dtype.kind == "U" and isinstance(y, list | tuple):
        cells = np.asarray(y, object)  # NumPy would turn a NaN among text into the label "nan".
        array = array if all(isinstance(cell, str) for cell in cells.flat) else cells
    if array.ndim not in (1, 2):
        raise ValueError(f"y must have shape (rows,) or (rows, outputs), not {array.shape}.")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    return array


def dense(y: Any) -> Any:
    return y.toarray() if hasattr(type(y), "toarray") else y


def row_weights(n_rows: int, y: Any, sample_weight: Any) -> RowWeights | None:
    """Checks that y and the weights go with X's rows."""
    if not n_rows:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    if y is not None and y.shape[0] != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {y.shape[0]}.")
    if sample_weight is None:
        return None
    weight = as_weights(sample_weight)
    # The view is read-only, which keeps the user's array safe.
    return checked_weights(np.broadcast_to(weight, weight.shape or n_rows), n_rows)


def categorical_columns(features: Any) -> list[str | int]:
    """Names and positions, from a list of them or a mask."""
    if features is None:
        return []
    if np.iterable(features) and not isinstance(features, str):
        items = list(features)
        if _is_mask(items):
            return [position for position, is_marked in enumerate(items) if is_marked]
        if all(isinstance(item, str | Integral) and not isinstance(item, bool) for item in items):
            return sorted({str(item) if isinstance(item, str) else int(item) for item in items}, key=repr)
    raise ValueError(f"categorical_features must be a list of names or positions, or a mask, not {features!r}.")


def _is_mask(items: Any) -> bool:
    return len(items) > 0 and all(isinstance(item, bool | np.bool_) for item in items)


def check_mask_length(features: Any, n_columns: int) -> None:
    if np.iterable(features) and _is_mask(mask := list(features)) and len(mask) != n_columns:
        raise ValueError(f"categorical_features is a mask of {len(mask)} entries, but X has {n_columns} columns.")


def column_labels(X: Any) -> Any:
    """The labels as the user gave them, for the tables whose labels need not be text."""
    return X.keys() if hasattr(X, "keys") else ()


def take_rows(data: Any, rows: Rows | None) -> Any:
    """Some rows of X or y, in the user's own container."""
    if rows is None:
        return data
    rows = rows[:]
    if hasattr(data, "tocsr"):
        return data.tocsr()[rows]
    if isinstance(data, Mapping):
        return {name: _safe_indexing(column, rows) for name, column in data.items()}
    return _safe_indexing(data, rows)


def few_of(examples: Examples) -> Examples:
    """Evenly spread rows, few enough that a pass over them does not hold up Ctrl-C."""
    few = copy.copy(examples)
    few.rows = examples.row_numbers()[:: -(-examples.n_rows // _FEW_ROWS)].copy()
    few.n_rows = len(few.rows)
    return few
