"""The three kinds of column. Each turns raw cells into one or more columns of the encoded matrix.

``n_codes`` has an entry per matrix column: None for a quantity, or the number of codes that get an indicator.
"""

from __future__ import annotations

import math
import re
import reprlib
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from auxcore.tables.cells import Matcher, loosest, to_label, to_number, to_seconds, to_time
from auxcore.tables.sources import NUMERIC_KINDS

Floats = NDArray[np.float64]

FEW_LEVELS = 32  # Up to here every level is kept. Beyond, a level needs MIN_LEVEL_ROWS rows.
MIN_LEVEL_ROWS = 5
MANY_LEVELS = 256  # Beyond a column's commonest, a level needs WELL_POPULATED_ROWS rows and room in the table's budget.
WELL_POPULATED_ROWS = 10
MAX_STRAY_TEXTS = 5  # Up to this many texts (or 1%) among many distinct numbers or dates are mistakes, not categories.
POOLED = -1.0  # The code of rare and unseen levels, which sets no indicator.
DAY = 86400.0
YEAR = 365.2425 * DAY
_PADDED_CODE = re.compile(r"\s*0\d+\s*")
_FORMATTED_VALUE = re.compile(
    r"(?!0\d+$)[-+($€£¥ ]{0,3}\d[\d.,' ]*[%$€£¥)]?"  # 1,200 or $5, but no padded code
    r"|[-+]?\d[\d.,]* [a-z°µ][^\d\s]{0,4}"  # 63.5 kg, but no postcode such as 1234 AB
    r"|((Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"  # before a date
    r"(\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T].*)?"  # 03/04/2021
    r"|\d{4}-\d\d|\d\d?:\d\d(:\d\d)?( ?[AP]M)?"  # a month, or a time of day
)


def _count_cells(name: str, cells: list[Any]) -> Counter[Any]:
    try:
        return Counter(cells)
    except TypeError as error:
        raise TypeError(
            f"Column {name!r}: each cell of the X argument must be a string, a number or a date ({error})."
        ) from error


def _cells(values: NDArray[Any]) -> list[Any]:
    return list(values) if values.dtype.kind in "mM" else values.tolist()  # tolist makes integers of nanoseconds.


def _convert(name: str, values: NDArray[Any], read: Callable[[Any], float | None], expected: str) -> Floats:
    """Applies ``read`` once to each distinct cell."""
    cells = _cells(values)
    results = {}
    for cell in _count_cells(name, cells):
        results[cell] = read(cell)
        if results[cell] is None:
            raise ValueError(
                f"Column {name!r} holds {expected}, but one cell is {reprlib.repr(cell)}. "
                "Correct or empty that cell, or train with the column as a categorical one."
            )
    return np.fromiter(map(results.__getitem__, cells), np.float64, len(cells))


@dataclass
class NumberColumn:
    name: str
    was_empty: bool = False  # Training showed no value, so no later one can be called wrong.

    kind: ClassVar[str] = "number"
    n_codes: ClassVar[list[int | None]] = [None]

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        if values.dtype.kind in NUMERIC_KINDS:
            return [np.asarray(values, np.float64)]
        if values.dtype.kind == "m":
            return [to_seconds(values)]
        return [_convert(self.name, values, self._read, "numbers")]

    def _read(self, cell: object) -> float | None:
        number = to_number(cell)
        return math.nan if number is None and self.was_empty else number


@dataclass
class CategoryColumn:
    name: str
    levels: list[str]
    pooled: list[str]  # Rare labels that would otherwise pass for a loose spelling of a level.

    kind: ClassVar[str] = "category"

    @classmethod
    def fit(cls, name: str, cells: Counter[Any], max_levels: int) -> CategoryColumn:
        counts: Counter[str] = Counter()
        for cell, count in cells.items():
            if (label := to_label(cell)) is not None:
                counts[label] += count
        # Where most labels stand once, even a few of them are identifiers, unless the table is too tiny to tell.
        has_few_levels = len(counts) <= min(FEW_LEVELS, max(counts.total() // 2, 8))
        common = [label for label, count in counts.items() if has_few_levels or count >= MIN_LEVEL_ROWS]
        n_levels = max(MANY_LEVELS, sum(counts[label] >= WELL_POPULATED_ROWS for label in common))
        levels = set(sorted(common, key=lambda label: (-counts[label], label))[: min(n_levels, max_levels)])
        spellings = set(map(loosest, levels))
        pooled = [label for label in counts if levels and label not in levels and loosest(label) in spellings]
        return cls(name, sorted(levels), sorted(pooled))

    @property
    def n_codes(self) -> list[int | None]:
        return [len(self.levels)]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.levels + self.pooled)

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        if not self.levels:
            return [np.full(len(values), POOLED)]
        return [_convert(self.name, values, self._code, "categories")]

    def _code(self, cell: object) -> float:
        label = to_label(cell)
        if label is None:
            return math.nan
        position = self._matcher.find(label)
        return POOLED if position is None or position >= len(self.levels) else position


def _day_of_month(seconds: Floats) -> Floats:
    days = np.nan_to_num(seconds // DAY).astype(np.int64).astype("M8[D]")
    return np.where(np.isnan(seconds), np.nan, (days - days.astype("M8[M]")).astype(np.float64))


# Each feature's period and formula. Model files hold these names, so a formula never changes.
CALENDAR: dict[str, tuple[float, Callable[[Floats], Floats]]] = {
    "day_sin": (DAY, lambda seconds: np.sin(2 * np.pi / DAY * (seconds % DAY))),
    "day_cos": (DAY, lambda seconds: np.cos(2 * np.pi / DAY * (seconds % DAY))),
    "weekday": (7 * DAY, lambda seconds: (seconds // DAY + 3) % 7),
    "day_of_month": (YEAR / 12, _day_of_month),
    "year_sin": (YEAR, lambda seconds: np.sin(2 * np.pi / YEAR * seconds)),
    "year_cos": (YEAR, lambda seconds: np.cos(2 * np.pi / YEAR * seconds)),
}


@dataclass
class DateColumn:
    name: str
    features: list[str]

    kind: ClassVar[str] = "date"

    def __post_init__(self) -> None:
        if not set(self.features) <= set(CALENDAR):
            raise ValueError(f"Column {self.name!r} has an unknown calendar feature among {self.features}.")

    @classmethod
    def fit(cls, name: str, seconds: Floats) -> DateColumn:
        seconds = seconds[~np.isnan(seconds)]
        span = np.ptp(seconds) if len(seconds) else 0.0
        # A cycle that training never saw come round says no more than the time itself, and misleads later on.
        cycles = [feature for feature, (period, _) in CALENDAR.items() if span > 1.2 * period]
        return cls(name, [feature for feature in cycles if np.ptp(CALENDAR[feature][1](seconds)) > 1e-6])

    @property
    def n_codes(self) -> list[int | None]:
        return [None, *(7 if feature == "weekday" else None for feature in self.features)]

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        seconds = to_seconds(values) if values.dtype.kind == "M" else _convert(self.name, values, to_time, "dates")
        return [seconds, *(CALENDAR[feature][1](seconds) for feature in self.features)]


Column = NumberColumn | CategoryColumn | DateColumn


def _reads_as(read: Callable[[Any], float | None], cells: Counter[Any]) -> bool:
    n_read = n_strays = 0
    for cell in cells:
        value = read(cell)
        n_strays += value is None
        n_read += value is not None and not math.isnan(value)
        if n_strays > max(MAX_STRAY_TEXTS, len(cells) // 100):
            return False
    return n_strays == 0 or n_read > FEW_LEVELS


def _warn_of_formatted_values(name: str, cells: Counter[Any]) -> None:
    """Their meaning depends on the locale, so they are not parsed; but as categories most of them are lost."""
    formatted = [cell for cell in cells if isinstance(cell, str) and _FORMATTED_VALUE.fullmatch(cell.strip())]
    if len(formatted) > max(FEW_LEVELS, 0.9 * len(cells)):
        example = next((cell for cell in formatted if to_number(cell) is None), formatted[0])
        warnings.warn(
            f"Column {name!r} is read as categories, but text such as {reprlib.repr(example)} looks like numbers or "
            "dates. Convert it first, as with pandas.to_numeric or pandas.to_datetime, or declare it categorical.",
            stacklevel=2,
        )


def fit_column(name: str, values: NDArray[Any], is_categorical: bool, max_levels: int) -> Column:
    """Decides a column's kind from its training cells."""
    if is_categorical:
        return CategoryColumn.fit(name, _count_cells(name, _cells(values)), max_levels)
    if values.dtype.kind not in NUMERIC_KINDS + "mM":
        cells = _count_cells(name, _cells(values))
        if any(isinstance(cell, complex) for cell in cells):
            raise ValueError(f"Complex data not supported, but column {name!r} holds some.")
        n_padded = sum(isinstance(cell, str) and bool(_PADDED_CODE.fullmatch(cell)) for cell in cells)  # As in "02134".
        is_number = n_padded <= len(cells) // 100 and _reads_as(to_number, cells)
        if not (is_number or _reads_as(to_time, cells)):
            _warn_of_formatted_values(name, cells)
            return CategoryColumn.fit(name, cells, max_levels)
    else:
        is_number = values.dtype.kind != "M"
    if is_number:
        return NumberColumn(name, was_empty=bool(np.isnan(NumberColumn(name).encode(values)[0]).all()))
    return DateColumn.fit(name, DateColumn(name, []).encode(values)[0])
