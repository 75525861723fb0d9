"""Find the separator, the header and the first row of data in a text table, from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import dates, numbers
from .cells import without_missing
from .data import NO_ROWS, Request, fold, shown

# Of two that fit equally well the earlier wins: commas also occur inside numbers, and bars inside text.
_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 200_000


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    width: int
    used_widths: range  # what the width may be without the empty cells that end each row
    lines_above: int  # of the first row of data
    row_bytes: int  # of the longest row seen
    likely_title: Record | None  # the first row, if it is split into cells but no row below has as many


def records(path: str, separator: str, lines_above: int = 0, bare_width: int | None = None) -> Iterator[Record]:
    """The rows that are not blank, with their line numbers. Rows of ``bare_width`` empty cells come with no cells."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines: list[str] = []

        def remembered() -> Iterator[str]:
            for number, text in enumerate(file):
                if number >= lines_above:
                    lines.append(text)
                    yield text.strip() + "\n" if separator == " " else text

        line = lines_above + 1
        try:
            for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
                if len(lines) > 1 and separator != " ":  # a line break in a cell, or a stray quote that swallows rows?
                    list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
                # A lone "" is how a table of one column writes a missing cell.
                if "".join(cells).strip() or lines[0].strip() == '""':
                    yield Record(line, line + len(lines) - 1, cells)
                elif len(cells) == bare_width:
                    yield Record(line, line + len(lines) - 1, [])
                line += len(lines)
                lines.clear()
        except csv.Error as error:
            raise ValueError(f"line {line} has a quote that is not closed ({error}); close or remove it.") from error


def find_layout(path: str, request: Request) -> Layout:
    separator = request.options.separator or _find_separator(path, request)
    rows = _sample(path, separator)
    if rows and re.fullmatch(r"sep=.?", separator.join(rows[0].cells).strip()):
        del rows[0]
    if not rows:
        raise ValueError(NO_ROWS)
    width = _usual_width(rows)
    top = _named_row(rows, request)
    has_header = request.options.header
    if top is not None and has_header is not False:
        has_header = True
    else:
        top = _first_table_row(rows, width)
        if has_header is None:
            is_known = request.trained.header is False and not _vote(rows[top:], width)[0]
            has_header = not is_known and _is_header(rows[top:], width)
    first = rows[top]
    header = [cell.strip() for cell in first.cells] if has_header else None
    if header:
        header[0] = header[0].removeprefix("# ")  # as numpy.savetxt writes it
        if width > 1 and rows[top + 1 :] and {cell.strip() for cell in rows[top + 1].cells} - {""} == {"-"}:
            raise ValueError(f"line {rows[top + 1].line} holds only dashes, like a row of units; remove it.")
    lines_above = first.last_line if has_header else first.line - 1
    used = max(index + 1 for row in rows[top:] for index, cell in enumerate(row.cells) if cell.strip() or not index)
    used = min(used, len(first.cells))
    used_widths = range(used, len(first.cells) + 1)
    row_bytes = max(len(",".join(row.cells)) for row in rows)
    is_odd = len(first.cells) > 1 and all(len(row.cells) != len(first.cells) for row in rows[top + 1 :])
    return Layout(separator, header, len(first.cells), used_widths, lines_above, row_bytes, first if is_odd else None)


def _sample(path: str, separator: str, guessing: bool = False) -> list[Record]:
    rows: list[Record] = []
    # Under the wrong separator quotes seem misplaced. Under the right one the reader of the rows reports the fault.
    try:
        for row in records(path, separator):
            rows.append(row)
            if len(rows) >= min(_SAMPLE_ROWS, 20 + _SAMPLE_CELLS // len(row.cells)):
                break
    except ValueError as error:
        if not guessing or isinstance(error, UnicodeError):
            raise
    return rows


def _is_comment(row: Record) -> bool:
    return row.cells[0].startswith("#")


def _usual_width(rows: list[Record]) -> int:
    counts = Counter(len(row.cells) for row in [row for row in rows if not _is_comment(row)] or rows)
    return max(counts, key=lambda width: (counts[width], width > 1))


def _find_separator(path: str, request: Request) -> str:
    if request.trained.n_columns == 1 and request.trained.header is False:
        return "\t"
    fits: dict[str, float] = {}
    for separator in _SEPARATORS + " ":
        rows = _sample(path, separator, guessing=True)
        if not rows:
            continue
        width = _usual_width(rows)
        share = sum(len(row.cells) == width for row in rows) / len(rows)
        starts_wide = next((len(row.cells) for row in rows if not _is_comment(row)), 0)
        if separator == " ":  # spaces are mostly just text, so they must split the first row too, and into numbers
            is_numeric = 2 * numbers.looks_like(pa.array(rows[-1].cells)).true_count >= width
            if not fits and starts_wide == width > 1 and is_numeric:
                return separator
        elif width > 1 or (starts_wide > 1 and share < 0.7):
            fits[separator] = share if width > 1 else 0
    return max(fits, key=fits.__getitem__, default=",")


def _named_row(rows: list[Record], request: Request) -> int | None:
    """The first row that holds every name that the model knows."""
    names = {fold(name) for name in request.kinds or ()}
    width = _usual_width(rows)
    for index, row in enumerate(rows if names else ()):
        if len(row.cells) == width and names <= {fold(cell) for cell in row.cells}:
            return index
    return None


def _first_table_row(rows: list[Record], width: int) -> int:
    """Skip titles, comments and group names. A row that may be data is never skipped."""
    if below_title := _below_title_block(rows, width):
        return below_title
    for index, (row, below) in enumerate(pairwise(rows)):
        filled = [cell for cell in row.cells if cell.strip()]
        is_full = len(row.cells) == width
        is_set_apart = below.line > row.last_line + 1
        is_lone_text = len(filled) == 1 and bool(row.cells[0].strip()) and not _is_value(pa.array(filled))[0]
        if _is_comment(row) and (not is_full or _names_follow(rows[index + 1 :], width)):
            continue
        if is_full and len(filled) == width:
            if width == 1 and is_set_apart and _names_follow(rows[index + 1 :], width):
                continue
            return index
        if (
            is_lone_text
            and width > 1
            and (is_set_apart or _is_comment(row) or (not is_full and (width > 2 or _is_wordy(below))))
        ):
            continue
        is_sparser = len(filled) < sum(bool(cell.strip()) for cell in below.cells)
        if is_full and is_sparser and _is_wordy(row) and _names_follow(rows[index + 1 :], width):
            continue
        if not is_full and any(_names_follow(rows[later:], width) for later in range(index + 1, index + 12)):
            continue
        return index
    return len(rows) - 1


def _below_title_block(rows: list[Record], width: int) -> int:
    """The row after a few short lines such as "Source,2020" and a gap, or 0 if the file does not start so."""
    is_narrow = True
    for index, (row, below) in enumerate(pairwise(rows[:12]), 1):
        if 2 * sum(bool(cell.strip()) for cell in row.cells) > width or _is_value(pa.array(row.cells[:1]))[0]:
            break
        is_narrow &= 2 * len(row.cells) < width
        is_full = len(below.cells) == width and all(cell.strip() for cell in below.cells)
        if below.line > row.last_line + 1 and is_full and (is_narrow or _names_follow(rows[index:], width)):
            return index
    return 0


def _names_follow(rows: list[Record], width: int) -> bool:
    if not rows or len(rows[0].cells) != width:
        return False
    words, values = _vote(rows, width)
    return words > 0 and not values


def _is_wordy(row: Record) -> bool:
    return not _is_value(pa.array(row.cells)).any()


def _is_value(text: pa.Array) -> np.ndarray:
    text = pc.utf8_trim_whitespace(text)
    return np.asarray(pc.or_(numbers.looks_like(text), dates.looks_like(text)).fill_null(False))


def _vote(rows: list[Record], width: int) -> tuple[int, list[str]]:
    """In the columns that hold numbers or dates below the first row: its count of words, and its values."""
    rows = [rows[0], *(row for row in rows[1:] if len(row.cells) == width)]
    if len(rows[0].cells) != width:
        return 0, []
    text = without_missing(pa.array([cell.strip() for row in rows for cell in row.cells]), "number")
    is_value = _is_value(text).reshape(-1, width)
    is_word = np.asarray(text.is_valid()).reshape(-1, width) & ~is_value
    is_typed = is_value[1:].sum(axis=0) > is_word[1:].sum(axis=0)
    values = [rows[0].cells[column].strip() for column in np.flatnonzero(is_typed & is_value[0])]
    return int((is_typed & is_word[0]).sum()), values


def _is_header(rows: list[Record], width: int) -> bool:
    first, body = rows[0], [row.cells for row in rows[1:] if len(row.cells) == width]
    if len(first.cells) != width or not body:
        return _is_wordy(first)
    words, values = _vote(rows, width)
    if not words and not values:  # all is text: categories come again further down, and names do not
        columns = [(cell, below) for cell, *below in zip(first.cells, *body, strict=True) if any(below)]
        again = sum(cell in below or (index > 0 and not cell) for index, (cell, below) in enumerate(columns))
        return 2 * again < max(len(columns), 1) and _is_wordy(first)
    if words > len(values):
        return True
    # Years, wavelengths or the 0, 1, 2 of an unnamed DataFrame may be names too.
    is_series = _is_series(values) and (len(body) < 2 or not _is_series(_vote(rows[1:], width)[1]))
    is_count = len(values) > 1 and values == [str(number) for number in range(len(values))]
    is_count = is_count and all(any("." in cell for cell in cells) for cells in body)
    if is_series and (words or is_count):
        return True
    if not words and not is_count and not (is_series and len(body) > 1):
        return False
    raise ValueError(
        f"line {first.line}, {shown(' '.join(first.cells))}, could be column names or data; "
        "say which with --header or --no-header."
    )


def _is_series(cells: list[str]) -> bool:
    with suppress(ValueError):
        values = np.array(cells, float)
        steps = np.diff(values)
        are_years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
        is_long = len(steps) >= (1 if are_years else 2 if (steps == 1).all() else 7)
        return bool(is_long and (steps > 0).all())
    return False
