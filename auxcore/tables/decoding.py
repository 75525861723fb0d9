"""From an autoencoder's outputs back to the table's columns."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore.tables.encoder import TableEncoder
from auxcore.tables.kinds import CategoryColumn, DateColumn
from auxcore.tables.sources import Table, open_table


def column_of_input(encoder: TableEncoder) -> NDArray[Any]:
    """For each network input, the table's column that it is made from."""
    source = encoder.column_transform.source
    return source if encoder.is_numeric else np.searchsorted(encoder._first_matrix_columns, source, "right") - 1


def decode(encoder: TableEncoder, outputs: NDArray[np.float32]) -> NDArray[Any]:
    """Floats for a table of numbers. Otherwise objects: floats, UTC datetimes and each category's likeliest level."""
    if encoder.is_numeric:
        return encoder.decode(outputs)
    transform = encoder.column_transform
    cells = np.full((len(outputs), encoder.n_features), None)
    for index, (column, first) in enumerate(zip(encoder._columns, encoder._first_matrix_columns, strict=True)):
        inputs = np.flatnonzero(transform.source == first)
        if not isinstance(column, CategoryColumn):
            values = outputs[:, inputs[0]] / transform.scale[inputs[0]] + transform.shift[inputs[0]]
            cells[:, index] = np.rint(values).astype("M8[s]") if isinstance(column, DateColumn) else values
        elif column.levels:
            levels = outputs[:, inputs[transform.indicator[inputs]]].argmax(axis=1)
            cells[:, index] = np.array(column.levels, object)[levels]
    return cells


def given_cells(encoder: TableEncoder, X: Any, rows: slice) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """A copy of some rows of X, laid out as by `decode`, and which of their cells are missing."""
    data = open_table(X)
    if encoder.is_numeric and not isinstance(data, Table):
        data = data[rows]
        numbers = np.array(data, np.float64) if isinstance(data, np.ndarray) else data.astype(np.float64).toarray()
        return numbers, np.isnan(numbers)
    table = data if isinstance(data, Table) else Table(data, None, data.shape)
    positions = encoder._positions(table.names) if encoder.has_names and table.names else range(encoder.n_features)
    shape = (rows.stop - rows.start, encoder.n_features)
    cells, missing = np.empty(shape, np.float64 if encoder.is_numeric else object), np.empty(shape, bool)
    for index, (column, position) in enumerate(zip(encoder._columns, positions, strict=True)):
        given = table.column(position, rows)
        values = column.encode(given)[0]
        missing[:, index] = np.isnan(values)
        if isinstance(column, DateColumn):
            values = np.rint(values * 1e6).astype("M8[us]")
        cells[:, index] = given if isinstance(column, CategoryColumn) else values
    return cells, missing
