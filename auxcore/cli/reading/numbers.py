"""Numbers as people write them, under either decimal mark."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from .cells import contains, matches


def _pattern(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group} '\x{{2019}}]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    return rf"^[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_INFINITY = r"(?i)^[-+]?inf(inity)?$"


def readings(text: pa.Array, marks: Collection[str]) -> dict[str, pa.Array]:
    """The cells as float64 under each decimal mark; null where a cell is no finite number under that mark."""
    found = {}
    with suppress(pa.ArrowInvalid):
        plain = _finite(text.cast(pa.float64()))
        found = {mark: plain for mark in marks if mark == "." or not contains(text, b".")}
    if len(found) < len(marks):
        text = _tidy(text)
    return {mark: found[mark] if mark in found else _parse(text, mark) for mark in marks}


def looks_like(text: pa.Array) -> pa.Array:
    return matches(_tidy(text), "|".join([*_NUMBER.values(), _INFINITY]))


def may_be_thousands(text: pa.Array) -> bool:
    """Whether points look like grouping: no writer of decimals gives both 880 and 1.350."""
    return bool(pc.any(matches(text, r"^-?\d+$")).as_py() and pc.any(matches(text, r"\.\d\d0$")).as_py())


def _tidy(text: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(text)).as_py():
        # Full-width digits, narrow spaces and the typographic minus; a superscript must not turn into a digit.
        text = pc.replace_substring_regex(text, r"\p{No}", "?")
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    if contains(text, b"(", b"-"):  # as accountants write negatives
        text = pc.replace_substring_regex(text, r"^\(([\d., ]+)\)$|^([\d., ]+)-$", r"-\1\2")
    return text


def _parse(text: pa.Array, mark: str) -> pa.Array:
    text = pc.if_else(matches(text, _NUMBER[mark]), text, None)
    for group in ("," if mark == "." else ".", " ", "'", "\u2019"):
        if contains(text, group.encode()):
            text = pc.replace_substring(text, group, "")
    return _finite(pc.replace_substring(text, ",", ".").cast(pa.float64()))


def _finite(values: pa.Array) -> pa.Array:
    is_finite = pc.is_finite(values)
    return pc.if_else(is_finite, values, None) if is_finite.false_count else values
