"""Turn text into numbers and dates without guessing.

Each column starts with every style open: both decimal marks, or all orders of day, month and year. Each cell rules out
the styles it does not fit. While the open styles agree on every cell there is nothing to decide. Once they differ,
the choice falls to the file's other columns, to the rest of the file, then to the training file, or else to the user.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from . import dates, numbers
from .cells import contains, without_missing
from .data import DATE_ORDERS, DECIMAL_MARKS, Request, shown
from .sources import Source

_READINGS = {"number": numbers.readings, "date": dates.readings}
_STYLES = {"number": DECIMAL_MARKS, "date": DATE_ORDERS}

Columns = Mapping[str, pa.Array]


class Spelling:
    def __init__(
        self, kinds: Mapping[str, str], source: Source, request: Request, reread: Callable[[], Iterator[Columns]]
    ) -> None:
        self._kinds = kinds
        self._source = source
        self._reread = reread
        self._has_read_all = request.chunk_rows is None
        self._is_training = request.kinds is None
        self._given = {"number": request.options.decimal, "date": request.options.date_order}
        # Another separator is a sign of another locale, for which the training file's decimal mark says nothing.
        same_locale = request.trained.separator in (None, source.separator)
        self._trained = {"number": request.trained.decimal if same_locale else None, "date": request.trained.date_order}
        self._open = {
            name: [style for style in _STYLES[kind] if self._given[kind] in (None, style)]
            for name, kind in kinds.items()
            if kind != "category"
        }

    def convert(self, columns: Columns, first_row: int) -> dict[str, pa.Array]:
        """The values of those text columns whose kind is number or date."""
        readings = self._narrow(columns, first_row)
        for name, by_style in readings.items():
            first, *others = (by_style[style] for style in self._open[name])
            if not all(first.equals(other) for other in others):
                self._open[name] = [self._choose(name, columns[name], by_style, first_row)]
        return {name: by_style[self._open[name][0]] for name, by_style in readings.items()}

    def style_of(self, kind: str) -> str | None:
        """The one style that fits all columns of this kind so far, if there is just one."""
        styles = set(_STYLES[kind]).intersection(*(self._open[n] for n in self._open if self._kinds[n] == kind))
        return self._given[kind] or (styles.pop() if len(styles) == 1 else None)

    def _narrow(self, columns: Columns, first_row: int) -> dict[str, dict[str, pa.Array]]:
        readings = {}
        for name, styles in self._open.items():
            if pa.types.is_string(columns[name].type):
                kind = self._kinds[name]
                text = without_missing(columns[name], kind)
                readings[name] = by_style = _READINGS[kind](text, styles)
                fitting = [style for style in styles if by_style[style].null_count == text.null_count]
                if not fitting:
                    raise self._misfit(name, text, min(by_style.values(), key=lambda v: v.null_count), first_row)
                self._open[name] = fitting
        return readings

    def _choose(self, name: str, text: pa.Array, by_style: dict[str, pa.Array], first_row: int) -> str:
        kind = self._kinds[name]
        if not self._has_read_all and self.style_of(kind) not in self._open[name]:
            row = 0
            for columns in self._reread():
                self._narrow(columns, row)
                row += len(columns[name])
                if len(self._open[name]) == 1 or self.style_of(kind):
                    break
            else:
                self._has_read_all = True
        styles = self._open[name]
        for style in (styles[0] if len(styles) == 1 else None, self.style_of(kind), self._trained[kind]):
            if style in styles:
                return style
        # 1.234 is a decimal, unless something speaks of a locale where it is a thousand.
        is_foreign = self._source.separator == ";" or contains(text, b",")
        if kind == "number" and not is_foreign and not numbers.may_be_thousands(text):
            return "."
        row = min(
            i for s in styles if (i := pc.index(pc.not_equal(by_style[s], by_style[styles[0]]), True).as_py()) >= 0
        )
        if kind == "number":
            problem = "could have a decimal mark or a thousands separator; name the decimal mark with --decimal . or ,"
        else:
            problem = f"does not show whether day, month or year is first; give --date-order {' or '.join(styles)}"
        raise ValueError(f"{self._cell(name, text, row, first_row)} {problem}")

    def _misfit(self, name: str, text: pa.Array, values: pa.Array, first_row: int) -> ValueError:
        kind = self._kinds[name]
        row = pc.index(pc.and_(text.is_valid(), values.is_null()), True).as_py()
        has_no_plain_number = kind == "number" and first_row == 0 and values.null_count == len(values)
        fix = "leave only numbers in the column" if has_no_plain_number else "correct or empty the cell"
        if all(value.null_count for value in _READINGS[kind](text[row : row + 1], _STYLES[kind]).values()):
            problem = "is not a plain, finite number" if kind == "number" else "is not a date such as 2024-01-31"
        else:
            trait = "decimal mark" if kind == "number" else "order of day and month"
            problem = f"has another {trait} than " + ("the option given" if self._given[kind] else "other rows")
        if self._is_training:
            fix += f", or read the column as text with --category {shown(name)}"
        return ValueError(f"{self._cell(name, text, row, first_row)} {problem}; {fix}.")

    def _cell(self, name: str, text: pa.Array, row: int, first_row: int) -> str:
        return f"{self._source.place(first_row + row)}, column {shown(name)}: {shown(text[row].as_py())}"
