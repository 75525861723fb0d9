"""`TableEncoder`: from a raw table to a numeric matrix, and from that matrix to the network's inputs."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache, cached_property
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._checks import whole_number
from auxcore._core.matrix import Matrix, check_compressed, is_read_in_place
from auxcore._rows import RowNumbers, Rows, RowsExcept, block_height, row_blocks, some_rows, spans
from auxcore.columns import ColumnTransform
from auxcore.tables.cells import Matcher
from auxcore.tables.inputs import Options, dense_inputs, sparse_inputs
from auxcore.tables.kinds import FEW_LEVELS, CategoryColumn, Column, NumberColumn, fit_column
from auxcore.tables.levels import within_budget
from auxcore.tables.scaling import SortedColumns, needs_float64
from auxcore.tables.sources import NUMERIC_KINDS, Selection, Table, open_table, row_indices

SAMPLE_CELLS = 2**20
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 512, 2**15
LEVEL_SAMPLE_ROWS = 2**17  # Enough to show each of some thousand levels tens of times.
_WIDEST_BLOCK = 2048  # A wider table's blocks get no shorter, since each column costs a call for each block.
_COLUMN_CLASSES = {column_class.kind: column_class for column_class in get_args(Column)}
_FIELD_TYPES: dict[str, Any] = {"name": str, "was_empty": bool, "levels": list, "pooled": list, "features": list}


def _sample_rows(rows: Rows, cells_per_row: float) -> RowNumbers:
    return some_rows(rows, int(np.clip(SAMPLE_CELLS / max(cells_per_row, 1), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)))


def _sparse_sample(X: Any, rows: Rows) -> Any:
    check_compressed(X, "X", only_offsets=True)  # SciPy trusts its arrays
    sample = X[_sample_rows(rows, X.nnz / X.shape[0])]
    check_compressed(sample, "X")
    sample = sample.astype(np.float64, copy=False)
    sample.sum_duplicates()
    return sample


def _refuse_infinity(values: NDArray[Any], where: str) -> NDArray[Any]:
    if np.isinf(values).any():
        raise ValueError(f"{where} contains infinity. Use NaN or an empty cell for a missing value.")
    return values


def _names_of(data: Any) -> list[str] | None:
    return data.names if isinstance(data, Table) else None


def _names_to_match(data: Any, has_names: bool) -> list[str] | None:
    """The names that find the fitted columns in ``data``. Without them, columns go by position."""
    return _names_of(data) if has_names else None


def _column_from_state(fields: dict[str, Any]) -> Column:
    fields = dict(fields)
    column_class = _COLUMN_CLASSES[fields.pop("kind")]
    for name, value in fields.items():
        expected = _FIELD_TYPES[name]
        if not isinstance(value, expected) or (expected is list and not all(isinstance(item, str) for item in value)):
            raise ValueError(f"a column's {name} is {reprlib.repr(value)}")
    column: Column = column_class(**fields)
    return column


class TableEncoder:
    """Turns tables into network inputs in two steps. Make one with `fit`.

    `encode` gives a numeric matrix, and the kernels apply ``column_transform`` to its rows as they gather a batch.
    """

    column_transform: ColumnTransform

    def __init__(self, n_features: int, columns: list[Column] | None, has_names: bool, dtype: str) -> None:
        self.n_features = n_features
        self.has_names = has_names
        self.is_numeric = columns is None or all(column.kind == "number" for column in columns)
        self._fitted_columns = columns  # None for a plain matrix, which may have millions of columns.
        self._dtype = dtype

    @classmethod
    def fit(
        cls,
        X: Any,
        rows: ArrayLike | RowsExcept | None = None,
        *,
        standardize: bool = True,
        clip: bool = True,
        n_bins: int = 0,
        max_inputs: int = 1024,
        max_levels: int = 4096,
        categorical: Collection[str | int] = (),
        partial: bool = False,
    ) -> TableEncoder:
        """Learns from the training ``rows`` of ``X`` (indices or a mask; all by default).

        standardize: False passes numbers through unchanged and leaves NaN among them an error.
        clip: False lets outliers, and changes in a column that was constant, reach the network in full.
        n_bins: piecewise-linear quantile bins for each centred column, as further inputs.
        max_inputs: bins and tails are added only while the inputs, one-hot codes aside, number at most this.
        max_levels: the most levels in all, though other columns never cut one below 256. The rest are pooled.
        categorical: names or positions of columns that are categories whatever they look like.
        partial: more training rows will follow, so a column that is constant so far is not muted.
        """
        for name, count, least in ("n_bins", n_bins, 0), ("max_inputs", max_inputs, 0), ("max_levels", max_levels, 1):
            whole_number(name, count, least)
        options = Options(bool(standardize), bool(clip), n_bins, max_inputs, bool(partial))
        data = open_table(X)
        training = row_indices(data.shape[0], rows)
        for size, noun in (len(training), "sample"), (data.shape[1], "feature"):
            if size == 0:
                raise ValueError(f"X has 0 {noun}(s) (shape={data.shape}) while a minimum of 1 is required.")
        if len(categorical) and not isinstance(data, Table):
            if not isinstance(data, np.ndarray):
                raise ValueError("A sparse matrix cannot have categorical columns.")
            data = Table(data, None, data.shape)
        if isinstance(data, Table):
            return cls._fit_table(data, training, options, max_levels, categorical)
        encoder = cls(data.shape[1], None, False, "float64")
        if not standardize:
            encoder.column_transform = ColumnTransform(data.shape[1])
        elif isinstance(data, np.ndarray):
            sample = _refuse_infinity(data[_sample_rows(training, data.shape[1])], "X")
            encoder.column_transform = dense_inputs(
                sample,
                None,
                lambda at: (_refuse_infinity(data[rows, at], "X") for rows in row_blocks(training)),
                options,
            )
        else:
            sample = _sparse_sample(data, training)
            _refuse_infinity(sample.data, "X")
            encoder.column_transform = sparse_inputs(sample, options)
        return encoder

    @classmethod
    def _fit_table(
        cls,
        table: Table,
        training: Rows,
        options: Options,
        max_levels: int,
        categorical: Collection[str | int],
    ) -> TableEncoder:
        names = table.names or [f"x{index}" for index in range(table.shape[1])]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"X has more than one column named {repeated[0]!r}.")
        if unknown := set(categorical) - set(names) - set(range(len(names))):
            raise ValueError(f"categorical names columns that X lacks: {sorted(unknown, key=str)}.")
        rows = _sample_rows(training, len(names))
        level_rows = cache(lambda: some_rows(training, LEVEL_SAMPLE_ROWS))

        def count_levels(index: int, most: int) -> Column:
            return fit_column(names[index], table.column(index, level_rows()), True, most)

        columns = []
        for index, name in enumerate(names):
            values = table.column(index, rows)
            is_categorical = name in categorical or index in categorical or table.is_categorical(index)
            column = fit_column(name, values, is_categorical, max_levels)
            is_thinly_sampled = len(rows) < len(training) and isinstance(column, CategoryColumn)
            if is_thinly_sampled and len(set(values.tolist())) > FEW_LEVELS:
                column = count_levels(index, max_levels)
            columns.append(column)
        columns = within_budget(columns, max_levels, count_levels)
        parts = [
            _refuse_infinity(part, f"Column {column.name!r}")
            for index, column in enumerate(columns)
            for part in column.encode(table.column(index, rows))
        ]
        sample = np.array(parts).T
        origins = [(index, part) for index, column in enumerate(columns) for part in range(len(column.n_codes))]

        def whole_column(matrix_column: int) -> Iterator[NDArray[Any]]:
            index, part = origins[matrix_column]
            for block in row_blocks(training):
                values = columns[index].encode(table.column(index, block))[part]
                yield _refuse_infinity(values, f"Column {names[index]!r}")

        dtype = "float64" if needs_float64(SortedColumns(sample)) else "float32"
        encoder = cls(len(names), columns, table.names is not None, dtype)
        encoder.column_transform = dense_inputs(sample, columns, whole_column, options)
        if encoder.column_transform.n_inputs == 0:
            raise ValueError("X has nothing to learn from: every column holds identifiers or free text.")
        return encoder

    @staticmethod
    def check_width(X: Any, training: Any, argument: str) -> None:
        """Refuses an ``X`` whose columns must go by position but are not as many as those of ``training``."""
        data, table = open_table(X), open_table(training)
        if _names_to_match(data, _names_of(table) is not None) is None and data.shape[1] != table.shape[1]:
            raise ValueError(f"{argument} has {data.shape[1]} columns, but X has {table.shape[1]}.")

    @cached_property
    def _columns(self) -> Sequence[Column]:
        return self._fitted_columns or [NumberColumn(f"x{index}") for index in range(self.n_features)]

    @cached_property
    def _names(self) -> list[str]:
        return [column.name for column in self._columns]

    @cached_property
    def _name_matcher(self) -> Matcher:
        return Matcher(self._names)

    @property
    def _first_matrix_columns(self) -> NDArray[np.intp]:
        return np.cumsum([0, *(len(column.n_codes) for column in self._columns[:-1])], dtype=np.intp)

    @property
    def column_kinds(self) -> dict[str, str]:
        """Each column's name (x0, x1, ... for an array) and kind: "number", "category" or "date"."""
        return {column.name: column.kind for column in self._columns}

    @property
    def unused_columns(self) -> list[str]:
        """The columns that cannot affect the network: identifiers, free text and constants."""
        transform = self.column_transform
        is_read = np.zeros(transform.n_columns, bool)
        is_read[transform.source[(transform.scale != 0) | (transform.fill != 0)]] = True
        return [name for name, first in zip(self._names, self._first_matrix_columns, strict=True) if not is_read[first]]

    def encode(self, X: Any) -> Any:
        """``X`` as the matrix that ``column_transform`` reads. A numeric array or CSR matrix is returned itself."""
        data, positions = self._opened(X)
        if positions is None:
            return data
        view = data.float32_view() if self.is_numeric and positions == list(range(data.shape[1])) else None
        if view is not None and not any(np.isinf(view[span]).any() for span in spans(*view.shape)):
            return view
        matrix = np.empty((data.shape[0], self.column_transform.n_columns), self._dtype)
        for span in spans(len(matrix), min(matrix.shape[1], _WIDEST_BLOCK)):
            matrix[span] = self._encode_block(data, positions, span)
        return matrix

    def encode_blocks(self, X: Any, width: int = 0) -> tuple[int, Iterable[Matrix]]:
        """The number of rows, and `encode`'s matrix in blocks, each small enough to convert and to hold at ``width``.

        With no width, numbers that need no conversion come as one block.
        """
        data, positions = self._opened(X)
        n_rows = data.shape[0]
        if positions is not None:
            parts = spans(n_rows, min(max(width, self.column_transform.n_columns), _WIDEST_BLOCK))
            return n_rows, (Matrix(self._encode_block(data, positions, span), "X", span.start) for span in parts)
        is_dense = isinstance(data, np.ndarray)
        needs_no_copy = is_read_in_place(np.asarray(data)) if is_dense else data.dtype.char in "fd"
        if n_rows <= 1 or (needs_no_copy and not width):
            return n_rows, [Matrix(data)]
        if not (needs_no_copy and is_dense):
            width = max(width, data.size // n_rows)  # A sparse size counts only entries.
        if n_rows <= block_height(width):
            return n_rows, [Matrix(data)]
        if not is_dense:
            check_compressed(data, "X")  # SciPy's slicing trusts its arrays
        return n_rows, (Matrix(data[span], "X", span.start) for span in spans(n_rows, width))

    def _opened(self, X: Any) -> tuple[Any, list[int] | None]:
        """A numeric matrix that needs no encoding, or a table and the positions of the fitted columns in it."""
        is_matrix = type(X) is np.ndarray or (hasattr(type(X), "tocsr") and X.format == "csr")
        if is_matrix and self.is_numeric and X.shape[1:] == (self.n_features,) and X.dtype.kind in NUMERIC_KINDS:
            return X, None
        data = open_table(X)
        if (names := _names_to_match(data, self.has_names)) is not None:
            return data, self._positions(names)
        if (found := data.shape[1]) != self.n_features:
            raise ValueError(f"X has {found} features, but auxcore is expecting {self.n_features} features as input.")
        if not isinstance(data, Table):
            if self.is_numeric:
                return data, None
            if not isinstance(data, np.ndarray):
                raise TypeError("X is sparse, but the model was trained on a table with categories or dates.")
            data = Table(data, None, data.shape)
        return data, list(range(self.n_features))

    def _positions(self, given: list[str]) -> list[int]:
        if given == self._names:
            return list(range(len(given)))
        candidates: list[list[int]] = [[] for _ in self._names]
        for position, name in enumerate(given):
            if (index := self._name_matcher.find(name)) is not None:
                candidates[index].append(position)
        if missing := [name for name, found in zip(self._names, candidates, strict=True) if not found]:
            more = f" and {len(missing) - 10} more" if len(missing) > 10 else ""
            raise ValueError(f"X lacks columns that the model was trained on: {str(missing[:10])[1:-1]}{more}.")
        positions = []
        for name, found in zip(self._names, candidates, strict=True):
            best = [position for position in found if given[position] == name] or found
            if len(best) > 1:
                raise ValueError(f"X has more than one column that could be {name!r}: {[given[p] for p in best]}.")
            positions += best
        return positions

    def _encode_block(self, table: Table, positions: list[int], rows: Selection) -> NDArray[Any]:
        block = table.numbers(positions, rows) if self.is_numeric else None
        if block is None:
            pairs = zip(self._columns, positions, strict=True)
            block = np.array([part for column, at in pairs for part in column.encode(table.column(at, rows))]).T
        if np.isinf(block).any():
            names = [column.name for column in self._columns for _ in column.n_codes]
            _refuse_infinity(block, f"Column {names[np.isinf(block).any(axis=0).argmax()]!r}")
        # An outlier too large for float32 must stay an outlier, not become infinity.
        largest = float(np.finfo(self._dtype).max)
        return np.asarray(np.clip(block, -largest, largest, out=np.empty(block.shape, self._dtype)))

    def decode(self, inputs: ArrayLike) -> NDArray[np.float64]:
        """Maps (rows, network inputs), such as an autoencoder's output, back to the columns in the user's units."""
        if not self.is_numeric:
            raise ValueError("Only a table of numbers can be decoded; this one has categories or dates.")
        values = np.asarray(inputs)
        transform, n = self.column_transform, self.n_features
        if values.shape[-1:] != (transform.n_inputs,):
            raise ValueError(f"Expected rows of {transform.n_inputs} network inputs, not shape {values.shape}.")
        spreads = np.divide(1, transform.scale[:n], out=np.zeros(n), where=transform.scale[:n] != 0)
        return np.asarray(values[..., :n] * spreads + transform.shift[:n])

    def state(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Settings for JSON and arrays, from which `from_state` rebuilds the encoder."""
        columns = [{"kind": column.kind, **asdict(column)} for column in self._fitted_columns or ()]
        settings = {"n_features": self.n_features, "columns": columns or None, "has_names": self.has_names}
        return {**settings, "dtype": self._dtype}, self.column_transform.arrays()

    @classmethod
    def from_state(cls, settings: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> TableEncoder:
        """Rebuilds an encoder, raising ValueError if the state is damaged."""
        try:
            return cls._from_state(arrays, **settings)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The table encoder's state is damaged: {error!r}") from error

    @classmethod
    def _from_state(
        cls, arrays: Mapping[str, NDArray[Any]], *, n_features: Any, columns: Any, has_names: Any, dtype: Any
    ) -> TableEncoder:
        if type(n_features) is not int or n_features < 1 or type(has_names) is not bool:
            raise ValueError("n_features or has_names is invalid")
        if dtype not in ("float32", "float64"):
            raise ValueError(f"dtype is {reprlib.repr(dtype)}")
        n_columns = n_features
        if columns is not None or has_names:
            columns = [_column_from_state(fields) for fields in columns]
            if not n_features == len(columns) == len({column.name for column in columns}):
                raise ValueError("the columns do not match n_features")
            n_columns = sum(len(column.n_codes) for column in columns)
        expected = {name: field.dtype for name, field in ColumnTransform(1).arrays().items()}
        if {name: np.asarray(array).dtype for name, array in arrays.items()} != expected:
            raise ValueError(f"the arrays must be {expected}")
        encoder = cls(n_features, columns, has_names, dtype)
        encoder.column_transform = ColumnTransform(n_columns, **arrays)
        leading = encoder.column_transform.source[:n_features]
        if encoder.is_numeric and (len(leading) < n_features or (leading != np.arange(n_features)).any()):
            raise ValueError("the inputs do not begin with the columns")
        n_codes = [n or 0 for column in columns or () for n in column.n_codes]
        coded = encoder.column_transform.source[encoder.column_transform.indicator]
        if np.bincount(coded, minlength=len(n_codes)).tolist() != n_codes:
            raise ValueError("the one-hot inputs do not match the levels")
        return encoder
