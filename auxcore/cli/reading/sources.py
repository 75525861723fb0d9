"""The rows of a text or Parquet table as Arrow batches, before any cell is interpreted."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from functools import reduce
from itertools import groupby, islice
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from .cells import contains, matches
from .data import Request, shown
from .layout import Record, find_layout, records

_BLOCK_BYTES = 1 << 19
_BATCH_CELLS = 200_000
_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Source(Protocol):
    header: list[str] | None
    width: int
    used_widths: range
    separator: str | None  # None where the file declares its columns' types
    notes: list[str]  # grows as rows are read

    def batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        """These columns, from the first row on."""

    def place(self, row: int) -> str:
        """Where the user finds a row, given its index."""


class Delimited:
    """Arrow splits the file for as long as it is regular. Python's slower reader takes over at the first block with a
    ragged row, a line break in a cell or a padded quote, because it allows padding and knows line numbers."""

    def __init__(self, path: str, request: Request) -> None:
        self._path = path
        self._layout = find_layout(path, request)
        self.header, self.width = self._layout.header, self._layout.width
        self.used_widths = self._layout.used_widths
        self.separator: str | None = self._layout.separator
        self.notes: list[str] = []
        self._names = [str(index) for index in range(self.width)]
        # Results are matched to rows by position, so there a row of bare separators cannot just be passed over.
        self._minds_bare_rows = request.chunk_rows is not None and request.target is None and self.width > 1
        self._keeps_bare_rows = False

    def batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        # An example with every input missing would still show its identifier or label, if the file had such a column.
        self._keeps_bare_rows = len(columns) >= self.used_widths.start
        n_rows = 0
        if self.separator != " ":
            try:
                for batch in self._regular_batches():
                    n_rows += len(batch)
                    yield batch.select(columns)
                return
            except pa.ArrowInvalid:
                pass
        rows = islice(self._careful_rows(), n_rows, None)
        while block := list(islice(rows, _BATCH_CELLS // self.width + 1)):
            cells = list(zip(*block, strict=True))
            arrays = [pc.utf8_trim_whitespace(pa.array(cells[index], pa.string())) for index in columns]
            yield pa.record_batch(arrays, [self._names[index] for index in columns])

    def place(self, row: int) -> str:
        return f"line {next(islice(self._records(), row, None)).line}"

    def has_blank_lines(self) -> bool:
        """Whether any stands above a row of data."""
        with open(self._path, encoding="utf-8-sig") as file:
            runs = groupby(islice(file, self._layout.lines_above, None), str.isspace)
            return True in [is_blank for is_blank, _ in islice(runs, 3)][:-1]

    def _regular_batches(self) -> Iterator[pa.RecordBatch]:
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=min(max(_BLOCK_BYTES, 1024 * self._layout.row_bytes), 8 * _BLOCK_BYTES),
            skip_rows=self._layout.lines_above,
            column_names=self._names,
        )
        parsing = csv.ParseOptions(delimiter=self.separator, newlines_in_values=True)
        as_text = csv.ConvertOptions(column_types=dict.fromkeys(self._names, pa.string()))
        with csv.open_csv(pa.OSFile(self._path), reading, parsing, as_text) as reader:
            for batch in reader:
                if any(map(_is_irregular, batch.columns)):
                    raise pa.ArrowInvalid
                columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
                trimmed = pa.record_batch(columns, self._names)
                if pc.min(pc.binary_length(columns[0])).as_py() == 0:
                    is_kept = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
                    if self._minds_bare_rows and is_kept.false_count:
                        raise pa.ArrowInvalid
                    trimmed = trimmed.filter(pc.or_(is_kept, pc.equal(batch[0], "")) if self.width == 1 else is_kept)
                yield trimmed

    def _records(self) -> Iterator[Record]:
        """Bare rows wait for a row of data, since those that end a file are a spreadsheet's padding."""
        bare_lines = array("q")
        bare_width = self.width if self._minds_bare_rows else None
        for record in records(self._path, self._layout.separator, self._layout.lines_above, bare_width):
            if not record.cells:
                bare_lines.append(record.line)
                continue
            if bare_lines and not self.notes:
                fate = "get a result, with every input missing" if self._keeps_bare_rows else "get no result"
                self.notes.append(f"Rows of bare separators, as in line {bare_lines[0]}, {fate}.")
            if self._keeps_bare_rows:
                yield from (Record(line, line, [""] * self.width) for line in bare_lines)
            del bare_lines[:]
            yield record

    def _careful_rows(self) -> Iterator[list[str]]:
        for line, _, cells in self._records():
            # Only empty cells may be added, or left out under empty names, as a separator at a line's end does.
            is_short = len(cells) < self.width and (not self.header or any(self.header[len(cells) :]))
            if is_short or "".join(cells[self.width :]).strip():
                if title := self._layout.likely_title:
                    raise ValueError(
                        f"line {title.line}, {shown(self._layout.separator.join(title.cells))}, has {self.width} "
                        f"cells, unlike the rows below: line {line} has {len(cells)} cell(s). If line {title.line} is "
                        "a title, remove it or start it with #; otherwise give every line one cell per column."
                    )
                raise ValueError(
                    f"line {line}, {shown(self._layout.separator.join(cells))}, has {len(cells)} cell(s) but the table "
                    f"has {self.width} column(s); give it one cell per column, with quotes around any that holds "
                    f"{self.separator!r}, or remove it."
                )
            yield cells if len(cells) == self.width else (cells + [""] * self.width)[: self.width]


def _is_irregular(text: pa.Array) -> bool:
    return contains(text, b"\n", b"\r", b'"') and bool(pc.any(matches(text, r'[\r\n]|^ +"')).as_py())


class Parquet:
    def __init__(self, path: str) -> None:
        self._path = path
        with pa.OSFile(path) as file:
            names = parquet.read_schema(file).names
        self._names = [name for name in names if not name.startswith("__index_level_")]  # pandas' unnamed index
        self.header: list[str] | None = [name.strip() for name in self._names]
        self.width = len(self._names)
        self.used_widths = range(self.width, self.width + 1)
        self.separator: str | None = None
        self.notes: list[str] = []

    def batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        names = [self._names[index] for index in columns]
        with pa.OSFile(self._path) as file:
            reader = parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
            size = max(_BATCH_CELLS // len(names), 1024)
            for batch in reader.iter_batches(size, columns=names, use_threads=False):
                yield pa.record_batch([_plain(batch[name], name) for name in names], names)

    def place(self, row: int) -> str:
        return f"row {row + 1}"


def _plain(column: pa.Array, name: str) -> pa.Array:
    """Numbers and dates as they are, durations and times of day in seconds, and all else as text."""
    if isinstance(column, pa.ExtensionArray) and is_number(column.storage.type):  # such as pandas' periods
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_duration(column.type) or pa.types.is_time(column.type):
        ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
        return pc.divide(ticks.cast(pa.float64(), safe=False), _TICKS_PER_SECOND[column.type.unit])
    if is_number(column.type) or is_date(column.type):
        return column
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowException as error:
        raise ValueError(f"column {shown(name)} holds {column.type}; save it as numbers, text or dates.") from error


def is_number(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype))


def is_date(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(dtype) or pa.types.is_date(dtype))
