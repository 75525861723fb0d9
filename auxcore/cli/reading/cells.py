"""Small operations on a column of text."""

from __future__ import annotations

import string
import unicodedata
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from auxcore.tables.cells import MISSING_WORDS

# Among categories "None" and "-" are usually values, and "Na" is sodium. Among numbers and dates they cannot be.
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N", "?"]
_MISSING_VALUE = [
    *_MISSING,
    "NaT",
    *(case(word) for word in MISSING_WORDS for case in (str.lower, str.upper, str.title)),
]
_PLAIN = {0xA0: " "} | {ord(char) + 0xFEE0: char for char in string.ascii_letters + string.digits}


def without_missing(text: pa.Array, kind: str, levels: Collection[str] = ()) -> pa.Array:
    """The cells, with null for each spelling of "missing" that is not one of a model's ``levels``."""
    spellings = [word for word in _MISSING if word not in levels] if kind == "category" else _MISSING_VALUE
    is_missing = pc.is_in(text, pa.array(spellings, text.type))
    return pc.if_else(is_missing, None, text) if is_missing.true_count else text


def truth_as_digits(text: pa.Array) -> pa.Array:
    """A column of only true and false as 1 and 0, since a model fitted in Python takes booleans for numbers."""
    if not contains(text, b"u", b"U", b"s", b"S"):
        return text
    words = pc.utf8_lower(without_missing(text, "number"))
    digits = pc.index_in(words, pa.array(["false", "true"], words.type))
    return digits.cast(text.type) if digits.null_count == words.null_count else text


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def contains(text: pa.Array, *needles: bytes) -> bool:
    """Whether a cell may hold one of these. Searching the cells' shared buffer is far quicker than asking each."""
    data = bytes(text.buffers()[2] or b"")
    return any(needle in data for needle in needles)


def composed(text: pa.Array) -> pa.Array:
    """One spelling for text that looks the same: joined accents, ordinary spaces, no full-width letters."""
    if not pc.string_is_ascii(text).false_count:
        return text
    coded = text.dictionary_encode()
    values = [unicodedata.normalize("NFC", value).translate(_PLAIN) for value in coded.dictionary.to_pylist()]
    return pa.array(values, text.type).take(coded.indices)
