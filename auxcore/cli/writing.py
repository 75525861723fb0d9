"""Stream results as CSV or JSON lines, to standard output or atomically to a file."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from auxcore._atomic import atomic_write

# A spreadsheet runs a cell that starts like this. A lone sign and a signed number are only values.
_FORMULA = r"^[\s\pZ]*[-+=@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]|^[\t\r]"
_SIGNED_VALUE = r"^[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?$"
# Some spreadsheets also split at semicolons and tabs.
_NEEDS_QUOTES = r'[",;\t\r\n]|^\s|\s$'


def write_csv(chunks: Iterable[Mapping[Any, Any]], path: str | os.PathLike[str] | None = None) -> int:
    """Write chunks of rows under one header, and return the number of rows.

    A chunk maps column names to one-dimensional arrays; a DataFrame will do. `None` or "-" is standard output.
    """
    with _opened(path) as file:
        return _write(chunks, file)


def write_json_lines(chunks: Iterable[Mapping[str, Any]], path: str | os.PathLike[str] | None = None) -> None:
    """Write the same chunks as one JSON object a row."""
    with _opened(path) as file:
        for chunk in chunks:
            rows = pa.table({name: pa.array(values, from_pandas=True) for name, values in chunk.items()}).to_pylist()
            _write_all("".join(json.dumps(row, default=str) + "\n" for row in rows), file)
        file.flush()


def _opened(path: str | os.PathLike[str] | None) -> AbstractContextManager[BinaryIO]:
    if path is not None and path != "-":
        return atomic_write(path)
    sys.stdout.flush()
    return nullcontext(sys.stdout.buffer)


def _write(chunks: Iterable[Mapping[Any, Any]], file: BinaryIO) -> int:
    header: list[str] | None = None
    n_rows = 0
    for chunk in chunks:
        names = [str(name) for name in chunk]
        columns = [pa.array(values, from_pandas=True) for _, values in chunk.items()]
        if header is None:
            header = names
            _write_rows([pa.array([name]) for name in names], file)
        elif names != header:
            raise ValueError(f"The columns of the results changed from {header} to {names}.")
        _write_rows(columns, file)
        n_rows += len(columns[0])
    file.flush()
    return n_rows


def _write_rows(columns: list[pa.Array], file: BinaryIO) -> None:
    # Arrow's own CSV writer quotes all text or none, and that of pandas formats one cell at a time.
    lines = pc.binary_join_element_wise(*map(_cells, columns), ",")
    lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # readers would skip a blank line, and lose the row
    if len(lines):
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        _write_all(text.as_py() + "\n", file)


def _write_all(text: str, file: BinaryIO) -> None:
    unwritten = memoryview(text.encode())
    while unwritten:  # unbuffered standard output may take only a part
        unwritten = unwritten[file.write(unwritten) :]


def _cells(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    text = column.cast(pa.string()).fill_null("")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return text
    coded = text.dictionary_encode()
    text = coded.dictionary
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_VALUE))
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), quoted, text).take(coded.indices)
