"""What the readers take and return."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

KINDS = ("number", "category", "date")
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")
CHUNK_BYTES = 16 << 20
EXACT_BELOW = 2**53  # numbers are read as float64, which rounds larger whole ones
NO_ROWS = "it has no rows of data."


@dataclass(frozen=True)
class Conventions:
    """How a file is written, with `None` for "not known". `dataclasses.asdict` gives plain JSON values.

    The user's options and the record of a training file both have this shape.
    """

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    first_index: int | None = None  # of svmlight features
    n_columns: int | None = None  # in a table, up to the last one read; in a matrix, the features

    def __post_init__(self) -> None:
        for name, allowed in (("decimal", DECIMAL_MARKS), ("date_order", DATE_ORDERS), ("first_index", (0, 1))):
            if getattr(self, name) not in (None, *allowed):
                raise ValueError(f"--{name.replace('_', '-')} must be one of {allowed}, not {getattr(self, name)!r}.")
        if self.separator not in (None, "\t", *(chr(code) for code in range(32, 127) if chr(code) != '"')):
            raise ValueError(f"--separator must be one ASCII character other than a quote, not {self.separator!r}.")


@dataclass(frozen=True)
class Data:
    """A whole file or a chunk of its rows."""

    X: Any  # a DataFrame for tables, a CSR matrix for sparse formats, and otherwise a two-dimensional array
    y: Any = None  # an array of targets, where the format holds them or a column was named
    target: str | None = None  # the name of that column
    target_kind: str | None = None
    kinds: dict[str, str] = field(default_factory=dict)  # of the columns of X, if it is a table
    conventions: Conventions = Conventions()
    notes: tuple[str, ...] = ()  # decisions that the user should be told of
    is_target_declared: bool = False  # as a category, by the user; `target_kind` says so of any column of words


@dataclass(frozen=True)
class Request:
    """The arguments of `read` and `stream`. `chunk_rows=None` asks for the whole file at once."""

    options: Conventions
    target: str | None = None
    kinds: Mapping[str, str] | None = None
    categories: Collection[str] = ()
    trained: Conventions = field(default_factory=Conventions)
    chunk_rows: int | None = None
    ignored: Collection[str] = ()
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    target_kind: str | None = None
    classes: Collection[str] = ()  # the levels of the targets
    only_targets: bool = False  # every column is a target, as in a file of labels


def fold(text: str) -> str:
    """The form in which two spellings of a name or a label are equal."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def positional_name(index: int) -> str:
    return f"column{index + 1}"


def shown(text: str) -> str:
    """A user's text, made fit for a message of one line."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Collection[str]) -> str:
    return ", ".join(map(shown, list(names)[:20])) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
