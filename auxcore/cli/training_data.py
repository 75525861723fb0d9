"""Read a file to learn from, and decide what its target asks for."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auxcore.cli.console import say
from auxcore.cli.options import conventions
from auxcore.cli.reading import Data, read, read_targets
from auxcore.cli.reading.data import EXACT_BELOW, listed, shown

_FEW_CLASSES, _MANY_CLASSES = 10, 1000
_MOST_IMBALANCE = 4  # between the counts of numbered classes; measured quantities thin out towards their ends


def read_training(args: argparse.Namespace, needs_target: bool = True) -> Data:
    """The file that `options.add_data_options` describes, ready for an estimator's ``fit``."""
    data = read(args.data, target=args.target, categories=args.category, ignored=args.ignore, options=conventions(args))
    if (args.category or args.ignore) and not data.kinds:
        raise ValueError(f"{args.data} has no named columns, so --category and --ignore do not apply.")
    for note in data.notes:
        say(note)
    for name, kind in data.kinds.items():
        if kind == "category":  # or the encoder would take codes such as "12" for numbers
            data.X[name] = data.X[name].astype("category")
    if not needs_target:
        return replace(data, y=None)
    y = read_labels(args) if args.labels else data.y
    if y is None:
        columns = f", one of {listed(data.kinds)}" if data.kinds else ""
        raise ValueError(f"{args.data}: say what to predict, with --labels FILE or --target NAME{columns}.")
    if len(y) != data.X.shape[0]:
        raise ValueError(f"{args.labels} has {len(y):,} targets, but {args.data} has {data.X.shape[0]:,} rows.")
    X, y = with_targets(data.X, y)
    if not len(y):
        raise ValueError(f"{args.data}: {_target_name(data)} is empty in every row.")
    if n_missing := data.X.shape[0] - len(y):
        note = f"{n_missing:,} row(s) without a target are left out."
        if args.labels:
            note += " Cells such as NA and ? count as empty."
        elif data.kinds and not data.is_target_declared:
            note += " Cells such as NA and ? count as empty, unless --category names a target column of words."
        say(note)
    return replace(data, X=X, y=y)


def read_labels(args: argparse.Namespace, kind: str | None = None, classes: Collection[str] = ()) -> NDArray[Any]:
    return read_targets(args.labels, kind=kind, classes=classes, options=conventions(args))


def with_targets(X: Any, y: NDArray[Any]) -> tuple[Any, NDArray[Any]]:
    """The rows whose targets are all present, with a single target as one dimension."""
    if y.ndim > 2:
        raise ValueError(f"the targets have shape {y.shape}; give one value, or one row of values, for each row.")
    is_present = ~pd.isna(y).reshape(len(y), -1).any(axis=1)
    if not is_present.all():
        X, y = X[is_present], y[is_present]
    return X, y[:, 0] if y.shape[1:] == (1,) else y


def choose_task(data: Data, given: str | None = None) -> tuple[str, NDArray[Any]]:
    """Says aloud whether this is "classification" or "regression", and returns that with the targets to fit."""
    y, name = data.y, _target_name(data)
    if y.dtype.kind == "M":
        raise ValueError(f"{name} holds dates; predict a number, such as the days until then, or name another target.")
    counts = pd.Series(y.ravel()).value_counts()
    are_numbers = y.dtype.kind in "biuf"
    are_whole = are_numbers and bool((np.isfinite(y) & (np.floor(y) == y)).all())
    if are_whole and y.dtype.kind == "f" and float(np.abs(y).max()) >= EXACT_BELOW:
        if given == "classification" or (not given and _are_classes(y, counts)):
            raise ValueError(
                f"{name} holds numbers too large to tell apart exactly; "
                "use --category to take them as labels, or --task regression."
            )
        are_whole = False
    if len(counts) == 1:
        raise ValueError(f"{name} is {shown(str(counts.index[0]))} in every row, so there is nothing to learn.")
    task = given or ("classification" if not are_numbers or (are_whole and _are_classes(y, counts)) else "regression")
    if task == "regression" and not are_numbers:
        raise ValueError(f"regression needs numbers, but {name} holds text such as {shown(str(counts.index[0]))}.")
    if task == "classification" and are_numbers and not are_whole:
        raise ValueError(f"{name} holds fractions; use --task regression, or --category to take them as labels.")
    if task == "classification" and not given and len(counts) > max(len(y) // 2, _FEW_CLASSES):
        raise ValueError(
            f"{name} has {len(counts):,} different texts in {len(y):,} rows, like an identifier; "
            "name another target, or insist with --task classification."
        )
    found = f"{len(counts):,} classes" if task == "classification" else f"numbers from {y.min():g} to {y.max():g}"
    columns = f" in each of {y.shape[1]} columns" if y.ndim > 1 else ""
    other = "regression" if task == "classification" else "classification"
    is_close = are_whole and not given and (task == "classification" or len(counts) <= _MANY_CLASSES)
    say(f"Task: {task}; {name} holds {found}{columns}." + (f" --task {other} overrules this." if is_close else ""))
    return task, y.astype(np.int64) if task == "classification" and y.dtype.kind == "f" else y


def _are_classes(y: NDArray[Any], counts: pd.Series) -> bool:
    """Whether whole numbers look like labels: few of them, or an even spread over 0, 1, 2 and so on."""
    if y.ndim > 1:
        return set(counts.index) == {0, 1}
    first, last = int(y.min()), int(y.max())
    are_numbered = first in (0, 1) and last - first + 1 == len(counts)
    are_even = counts.max() <= _MOST_IMBALANCE * counts.min() and counts.min() >= _FEW_CLASSES
    return len(counts) <= min(_FEW_CLASSES, max(len(y) // 2, 2)) or bool(are_numbered and are_even)


def _target_name(data: Data) -> str:
    return f"the target {shown(data.target)}" if data.target else "the target"
