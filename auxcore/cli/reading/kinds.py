"""Decide whether a column of text holds numbers, dates or categories."""

from __future__ import annotations

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from . import dates, numbers
from .cells import matches, without_missing

_FEW = 12  # so many distinct numbers can be the levels of a scale
_AMOUNT = r"^[-+(]?\p{Sc} ?-?\d[\d., ]*\)?$|^[-+]?\d[\d., ]*(%|\p{Sc})$"
_QUANTITY = r"^[-+]?\d[\d.,]* ?(?P<unit>[\pL°][\pL/²³]{0,7})$"


def infer_kind(text: pa.Array) -> tuple[str, str | None]:
    """The kind, and a remark for the user if it was a close call.

    A column of measurements with stray words is "number", so that the words are reported and the measurements do not
    turn into categories.
    """
    cells, text = text, without_missing(text, "number").drop_null()
    if not len(text) and without_missing(cells, "category").null_count < len(cells):
        return "category", None
    with suppress(pa.ArrowInvalid):
        text.cast(pa.float64())
        return _digits_kind(text)
    distinct, counts = text.value_counts().flatten()

    def share(mask: pa.Array) -> float:
        return float(pc.sum(counts.filter(mask), min_count=0).as_py() / len(text))

    if share(dates.looks_like(distinct)) >= 0.5:
        return "date", None
    is_number = numbers.looks_like(distinct)
    if not is_number.false_count:
        return _digits_kind(distinct)
    is_quantity = matches(distinct, _QUANTITY)
    quantities = distinct.filter(is_quantity)
    n_units = len(pc.extract_regex(quantities, _QUANTITY).field("unit").unique())
    has_fractions = pc.any(matches(quantities, r"\d[.,]\d")).as_py()
    are_measured = (n_units == 1 and (has_fractions or len(quantities) > _FEW)) or (has_fractions and n_units < 4)
    if share(matches(distinct, _AMOUNT)) >= 0.5 or (are_measured and share(is_quantity) >= 0.5):
        return "number", None
    if not is_number.true_count:
        return "category", None
    words = distinct.filter(pc.invert(is_number))
    word_share = 1 - share(is_number)
    are_whole = not pc.any(matches(distinct.filter(is_number), r"[.,]")).as_py()
    is_scale = are_whole and is_number.true_count <= _FEW and word_share >= 0.05 and word_share * len(text) > 2.5
    are_codes = are_whole and word_share >= 0.1 and matches(words, r"^\pL.*\d").true_count > _FEW
    are_codes = are_codes or _digits_kind(distinct.filter(is_number))[0] == "category"
    is_mostly_numbers = word_share <= 0.5 or is_number.true_count > len(words)
    if is_mostly_numbers and not is_scale and not are_codes:
        return "number", None
    return "category", "mixes numbers and words"


def _digits_kind(text: pa.Array) -> tuple[str, str | None]:
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        lengths = pc.binary_length(text)
        if pc.any(pc.and_(pc.starts_with(text, "0"), pc.greater(lengths, 1))).as_py():
            return "category", "has leading zeros"
    return "number", None
