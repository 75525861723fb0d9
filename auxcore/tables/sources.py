"""Gives every kind of table one face: names, and columns as NumPy arrays.

No table library is imported here. An object can only be a DataFrame if its library is already loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._rows import Rows, RowsExcept, all_rows

Selection = NDArray[np.intp] | slice
NUMERIC_KINDS = "fiub"


def row_indices(n_rows: int, rows: ArrayLike | RowsExcept | None) -> Rows:
    """The positions that indices or a mask select; all for None."""
    if rows is None:
        return all_rows(n_rows)
    if isinstance(rows, RowsExcept):
        return rows
    rows = np.asarray(rows)
    if not rows.size:
        return np.arange(0)
    return rows if rows.dtype == np.intp and 0 <= rows.min() <= rows.max() < n_rows else np.arange(n_rows)[rows]


def _is_instance(value: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and any(isinstance(value, getattr(library, name)) for name in classes)


def _unmasked(array: Any) -> NDArray[Any]:
    if not np.ma.is_masked(array):
        return np.asarray(array)
    if array.dtype.kind in NUMERIC_KINDS:
        return np.where(array.mask, np.nan, array.data)
    return np.where(
        array.mask, np.array("NaT", array.dtype) if array.dtype.kind in "mM" else np.array(None), array.data
    )


def _as_array(values: Any) -> NDArray[Any]:
    array = _unmasked(values)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        return np.asarray(values, object)  # NumPy would turn a list's numbers and NaNs into text.
    return array


class Table:
    """Columns by position. ``names`` is None for a plain array."""

    def __init__(self, data: Any, names: list[str] | None, shape: tuple[int, ...]) -> None:
        self.data = data
        self.names = names
        self.shape = shape

    def column(self, index: int, rows: Selection) -> NDArray[Any]:
        return np.asarray(self.data[rows, index])

    def is_categorical(self, index: int) -> bool:
        """Whether the column's type declares it categorical."""
        return False

    def numbers(self, positions: list[int], rows: Selection) -> NDArray[Any] | None:
        """Many numeric columns at once, where that is possible and quicker than one by one."""
        return None

    def float32_view(self) -> NDArray[np.float32] | None:
        """The whole table, if it is one float32 array already."""
        return None


class _PandasTable(Table):
    def column(self, index: int, rows: Selection) -> NDArray[Any]:
        label = self.data.columns[index]
        is_plain = isinstance(label, str) and self.data.columns.is_unique  # Then a look-up is quicker than iloc.
        values = (self.data[label] if is_plain else self.data.iloc[:, index]).array[rows]
        kind = values.dtype.kind
        if kind in NUMERIC_KINDS:
            return np.asarray(values.to_numpy(np.float64, na_value=np.nan))
        if kind in "mM" and hasattr(values, "unit"):  # Arrow-backed times have none, and go as objects.
            return np.asarray(values.to_numpy(f"{kind}8[{values.unit}]"))
        return np.where(values.isna(), np.array(None), values.to_numpy(object))

    def is_categorical(self, index: int) -> bool:
        return bool(self.data.iloc[:, index].dtype.name == "category")

    def numbers(self, positions: list[int], rows: Selection) -> NDArray[Any] | None:
        block = self.data.iloc[rows]
        if positions != list(range(self.shape[1])):
            block = block.take(positions, axis=1)
        if all(isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS for dtype in set(block.dtypes.tolist())):
            return np.asarray(block.to_numpy(np.float64))
        return None

    def float32_view(self) -> NDArray[np.float32] | None:
        if set(self.data.dtypes.tolist()) != {np.dtype(np.float32)}:
            return None
        head = self.data.iloc[:1]  # Where columns are held apart, each conversion is a new copy.
        return np.asarray(self.data.to_numpy()) if np.may_share_memory(head.to_numpy(), head.to_numpy()) else None


class _PolarsTable(Table):
    def column(self, index: int, rows: Selection) -> NDArray[Any]:
        return np.asarray(self.data.to_series(index)[rows].to_numpy())

    def is_categorical(self, index: int) -> bool:
        return _is_instance(self.data.to_series(index).dtype, "polars", "Categorical", "Enum")


class _ArrowTable(Table):
    def column(self, index: int, rows: Selection) -> NDArray[Any]:
        values = self.data.column(index)
        values = values[rows] if isinstance(rows, slice) else values.take(rows)
        if self.is_categorical(index):
            values = values.cast(values.type.value_type)
        return np.asarray(values.to_numpy(zero_copy_only=False))

    def is_categorical(self, index: int) -> bool:
        return _is_instance(self.data.column(index).type, "pyarrow", "DictionaryType")


class _ColumnList(Table):
    def column(self, index: int, rows: Selection) -> NDArray[Any]:
        return np.asarray(self.data[index][rows])


def _from_mapping(columns: Mapping[Any, Any]) -> Table:
    arrays = [_as_array(values) for values in columns.values()]
    for name, array in zip(columns, arrays, strict=True):
        if array.ndim != 1 or array.shape != arrays[0].shape:
            hint = "" if array.ndim else " For a single row, pass [row]."
            raise ValueError(f"Columns must be sequences of one length, but {name!r} has shape {array.shape}.{hint}")
    return _ColumnList(arrays, [str(name) for name in columns], (len(arrays[0]) if arrays else 0, len(arrays)))


def open_table(X: Any) -> Any:
    """``X`` as a numeric array or CSR matrix if it is numeric and has no names, and otherwise as a `Table`."""
    if isinstance(X, Table):
        return X
    if _is_instance(X, "pandas", "DataFrame"):
        return _PandasTable(X, [str(name) for name in X.columns.tolist()], X.shape)
    if _is_instance(X, "polars", "DataFrame"):
        return _PolarsTable(X, X.columns, X.shape)
    if _is_instance(X, "polars", "LazyFrame"):
        raise TypeError("X is a Polars LazyFrame, which holds no rows yet. Pass X.collect().")
    if _is_instance(X, "pyarrow", "Table", "RecordBatch"):
        return _ArrowTable(X, X.schema.names, (X.num_rows, X.num_columns))
    if isinstance(X, np.ndarray) and X.dtype.names:
        return _from_mapping({name: X[name] for name in X.dtype.names})
    is_sparse = hasattr(X, "tocsr")
    if isinstance(X, Mapping) and not is_sparse:
        return _from_mapping(X)
    if isinstance(X, list) and X and all(isinstance(row, dict) for row in X):
        names = dict.fromkeys(name for row in X for name in row)
        return _from_mapping({name: [row.get(name) for row in X] for name in names})
    matrix: Any = X if is_sparse else _as_array(X)
    if matrix.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {matrix.shape}. "
            "Reshape your data with reshape(1, -1) for one row or reshape(-1, 1) for one column; "
            "in pandas, select with a list, as in iloc[[0]]."
        )
    if matrix.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if is_sparse:
        return matrix.tocsr()
    return matrix if matrix.dtype.kind in NUMERIC_KINDS else Table(matrix, None, matrix.shape)
