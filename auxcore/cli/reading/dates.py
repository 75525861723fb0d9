"""Dates as people write them, under each order of day, month and year. They are respelled as ISO 8601 for pandas."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .cells import matches

TIMESTAMP = pa.timestamp("us")

_MONTHS = "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? sep(?:t|tember)?"
_MONTHS += " oct(?:ober)? nov(?:ember)? dec(?:ember)?"
_MONTH = rf"(?:{_MONTHS.replace(' ', '|')})\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_TIME = r"(?:(?:t|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?)?"
_YEAR_FIRST = r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_SHORT_YEAR = r"(\d\d?)[-/](\d\d?)[-/](\d\d)"  # with points it would be a version number as often
_DAY_MONTH = rf"{_DAY}[- /]?({_MONTH})[- /,]*(\d{{4}}|\d\d)"
_MONTH_DAY = rf"({_MONTH})[- /]{_DAY}[- /,]+(\d{{4}}|\d\d)"
_DATE = rf"(?i)^(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_SHORT_YEAR}|{_DAY_MONTH}|{_MONTH_DAY}){_TIME}$"
_AS_ISO = {"dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2", "ymd": r"\1-\2-\3"}


def looks_like(text: pa.Array) -> pa.Array:
    return matches(text, _DATE)


def readings(text: pa.Array, orders: Collection[str]) -> dict[str, pa.Array]:
    """The cells as times in UTC under each order; null where a cell is no date in that order."""
    for iso_type in (TIMESTAMP, pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return dict.fromkeys(orders, text.cast(iso_type).cast(TIMESTAMP))
    coded = text.dictionary_encode()
    distinct = pc.if_else(looks_like(coded.dictionary), pc.utf8_lower(coded.dictionary), None)
    return {order: _parse(distinct, order).take(coded.indices) for order in orders}


def _parse(text: pa.Array, order: str) -> pa.Array:
    text = pc.replace_substring_regex(text, r"(\d)(?:t|,? +)(\d\d?:)", r"\1 \2")
    text = pc.replace_substring_regex(text, rf"^{_YEAR_FIRST}\b", r"\1-\2-\3")
    text = pc.replace_substring_regex(text, rf"^{_SHORT_YEAR}\b", _AS_ISO[order])
    if order != "ymd":
        text = pc.replace_substring_regex(text, rf"^{_YEAR_LAST}\b", _AS_ISO[order])
    text = pc.if_else(matches(text, "^" + _YEAR_LAST), None, text)
    if pc.any(matches(text, _MONTH)).as_py():
        text = pc.replace_substring_regex(text, rf"^{_DAY_MONTH}\b", _AS_ISO["dmy"])
        text = pc.replace_substring_regex(text, rf"^{_MONTH_DAY}\b", _AS_ISO["mdy"])
        for number, month in enumerate(_MONTHS.split(), 1):
            text = pc.replace_substring_regex(text, rf"-{month}\.?-", f"-{number}-")
    text = pc.replace_substring_regex(text, r"^(69|[7-9]\d)-", r"19\1-")  # POSIX's rule for short years
    text = pc.replace_substring_regex(text, r"^(\d\d)-", r"20\1-")
    text = pc.if_else(matches(text, r"^\d{4}-"), text, None)
    is_afternoon = pc.and_(matches(text, "pm"), matches(text, r" (0?\d|1[01]):"))
    text = pc.replace_substring_regex(text, r" 12(:[\d:.]+) ?am", r" 00\1")
    text = pc.replace_substring_regex(text, r" ?([ap]m|z|utc|gmt)", "")
    times = pd.to_datetime(text.to_pandas(), format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
    values = pa.array(times.dt.as_unit("us"))
    return pc.if_else(is_afternoon, pc.add(values, pa.scalar(12 * 3600, pa.duration("s"))), values)
