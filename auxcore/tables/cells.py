"""Reads single cells as numbers, dates or labels, and matches labels that are spelled loosely."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

_SECOND = np.timedelta64(1, "s")
_EPOCH = np.datetime64(0, "s")
# NumPy cannot divide these units by a second, but it can convert them. A month or a year gets its mean length.
_DIVISIBLE_UNIT = {"Y": "s", "M": "s", "as": "fs"}
# These mean "missing" among numbers and dates only: as a category, "NA" may be Namibia.
_SPELLED_OUT = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing")
MISSING_WORDS = frozenset({*_SPELLED_OUT, "", "?", "-", "--", ".", "\u2013", "\u2014"})
_TRUTH_WORDS = {"true": 1.0, "false": 0.0}
_DECIMAL = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def to_seconds(times: Any) -> Any:
    """NumPy durations, or dates counted from 1970, as float seconds."""
    if unit := _DIVISIBLE_UNIT.get(np.datetime_data(times.dtype)[0]):
        times = times.astype(f"{times.dtype.kind}8[{unit}]")
    return (times - _EPOCH if times.dtype.kind == "M" else times) / _SECOND


def to_label(cell: object) -> str | None:
    """The cell as text, or None if it is missing. 3 and 3.0 are one label, as readers disagree on which to give."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        return str(cell) if cell.strip() else None
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell)


def to_number(cell: object) -> float | None:
    """The cell's value (seconds for a duration or a time of day), NaN if it is missing, or None if it is no number."""
    if isinstance(cell, time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if isinstance(cell, timedelta | np.timedelta64):
        return cell.total_seconds() if isinstance(cell, timedelta) else float(to_seconds(cell))
    if isinstance(cell, float | Real | Decimal | np.bool_):
        try:
            return float(cell)
        except OverflowError:  # A huge integer, refused later like any infinity.
            return math.inf
    text = (to_label(cell) or "").strip().lower()
    if text in MISSING_WORDS:
        return math.nan
    return float(text) if _DECIMAL.fullmatch(text) else _TRUTH_WORDS.get(text)


def to_time(cell: object) -> float | None:
    """Seconds since 1970 in UTC, NaN if the cell is missing, or None if it is no date."""
    if isinstance(cell, np.datetime64):
        return float(to_seconds(cell))
    cell = getattr(cell, "start_time", cell)  # of a pandas Period
    text = (cell.isoformat() if isinstance(cell, date) else to_label(cell) or "").strip()
    if text.lower() in MISSING_WORDS:
        return math.nan
    if not _ISO_DATE.match(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def loosest(label: str) -> str:
    """What is left of a label without its case, surrounding space or a whole number's padding.

    True is 1 and false is 0, since a boolean column arrives as numbers from one reader and as text from another.
    """
    text = label.strip().casefold()
    text = str(_TRUTH_WORDS.get(text, text))
    whole_number = re.fullmatch(r"(-?)(\d+)(\.0*)?", text)
    return whole_number[1] + (whole_number[2].lstrip("0") or "0") if whole_number else text


class Matcher:
    """Finds labels by the strictest spelling that fits, and never by one that two known labels share."""

    _SPELLINGS: Sequence[Callable[[str], str]] = (str, str.strip, loosest)

    def __init__(self, labels: Iterable[str]) -> None:
        labels = list(labels)
        self._indexes = []
        for spell in self._SPELLINGS:
            keys = [spell(label) for label in labels]
            counts = Counter(keys)
            self._indexes.append({key: position for position, key in enumerate(keys) if counts[key] == 1})

    def find(self, label: str) -> int | None:
        for spell, index in zip(self._SPELLINGS, self._indexes, strict=True):
            position = index.get(spell(label))
            if position is not None:
                return position
        return None
