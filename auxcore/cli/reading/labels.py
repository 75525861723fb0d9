"""Settle the spellings of labels in a training file. A model matches later files' labels loosely by itself."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from . import numbers
from .cells import without_missing
from .data import fold, listed, shown
from .sources import Source


def classes_like_missing(labels: pa.Array, notes: list[str]) -> list[str]:
    """The labels, such as NA, that are classes once the user asks for them as written. Among numbers they are gaps."""
    distinct = labels.cast(pa.string()).unique().drop_null()
    present = without_missing(distinct, "category")
    classes = [label for label in distinct.filter(present.is_null()).to_pylist() if label]
    if not classes or not numbers.looks_like(present.drop_null()).false_count:
        return []
    notes.append(f"With --category, the label(s) {listed(classes)} count as classes; empty a cell to omit its row.")
    return classes


def one_spelling_each(name: str, labels: pa.Array, source: Source, notes: list[str]) -> pa.Array:
    """Give classes that differ only in letter case or a final period their commonest spelling."""
    usual = _usual_spellings(labels)
    for label in usual:
        if len(label) == 1:  # as in a set of handwritten letters
            raise ValueError(
                f"{source.place(pc.index(labels, label).as_py())}, column {shown(name)}: {shown(label)} and "
                f"{shown(usual[label])} differ only in letter case; spell them alike, or keep them apart with "
                f"--category {shown(name)}."
            )
        notes.append(f"The label {shown(label)} is read as {shown(usual[label])}; --category keeps them apart.")
    return _respelled(labels, usual)


def one_level_each(name: str, levels: pa.Array, notes: list[str]) -> pa.Array:
    """The same for an input's levels, which may be very many, so with one note for the column."""
    usual = _usual_spellings(levels)
    if usual:
        rare, common = next(iter(usual.items()))
        notes.append(
            f"Column {shown(name)}: letter case and final periods are ignored, so {shown(rare)} is read as "
            f"{shown(common)}; --category keeps them apart."
        )
    return _respelled(levels, usual)


def _usual_spellings(labels: pa.Array) -> dict[str, str]:
    """For each label that is not the commonest spelling of itself, that commonest one."""
    distinct, counts = (part.to_pylist() for part in labels.drop_null().value_counts().flatten())
    commonest: dict[str, str] = {}
    by_count = sorted(zip(counts, distinct, strict=True), key=lambda pair: -pair[0])
    return {label: usual for _, label in by_count if (usual := commonest.setdefault(_key(label), label)) != label}


def _key(label: str) -> str:
    return fold(label).removesuffix(".")


def _respelled(labels: pa.Array, usual: dict[str, str]) -> pa.Array:
    if not usual:
        return labels
    positions = pc.index_in(labels, pa.array(usual, labels.type))
    return pc.coalesce(pa.array(usual.values(), labels.type).take(positions), labels)
