"""From a classifier's labels to class numbers and row weights."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore._checks import number
from auxcore.tables.cells import to_label

_MISSING = "y contains NaN or another missing label. Leave out the rows whose target is missing."


def distinct(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The sorted labels, and each row's place among them."""
    if y.dtype.kind in "OT":
        cells = y.tolist()
        found = set(cells)
        if all(isinstance(label, str) for label in found):  # Hashing is many times quicker than sorting objects.
            places = {label: place for place, label in enumerate(sorted(found))}
            return np.array(list(places), object), np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
        if any(to_label(label) is None for label in found if not isinstance(label, str)):
            raise ValueError(_MISSING)
        if not all(isinstance(label, Real | np.bool_) for label in found):
            types = sorted({type(label).__name__ for label in found})
            raise ValueError(f"Unknown label type: y must hold only text or only numbers, but it has {types}.")
        y = np.array(cells)
    labels = np.unique(y)
    if (labels != labels).any():
        raise ValueError(_MISSING)
    if labels.dtype.kind == "f":
        if np.isinf(labels).any():
            raise ValueError("y contains infinity.")
        if (labels != np.floor(labels)).any():
            raise ValueError("Unknown label type: continuous. Classes must be discrete; try AuxMLPRegressor.")
    return labels, np.searchsorted(labels, y).astype(np.int32)  # a third of the memory of return_inverse


def class_numbers(labels: NDArray[Any], classes: NDArray[Any], advice: str) -> NDArray[np.int32]:
    """Each label's place among the classes."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels.tolist() if label not in places]:
        raise ValueError(f"y has labels that are not among the model's classes: {unknown[:5]}. {advice}")
    return np.array([places[label] for label in labels.tolist()], np.int32)


def indicators(y: Any) -> Any:
    """A multi-label target as numbers, dense or sparse as it came."""
    values = y.data if hasattr(y, "tocsr") else y
    try:
        is_binary = values.dtype.kind in "biufO" and bool(((values == 0) | (values == 1)).all())
    except TypeError:  # pandas.NA has no truth value.
        is_binary = False
    if not is_binary:
        raise ValueError("A y with several columns is multi-label, so it must hold only 0 and 1.")
    return y.astype(np.float32, copy=False)


def class_weights(class_weight: Any, classes: NDArray[Any], y: NDArray[np.int32], weight: Any) -> NDArray[np.float64]:
    """A weight for each class. "balanced" gives every class present the same total, counting the rows' own weights."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(y, weight, len(classes))
        share = totals.sum() / max(1, np.count_nonzero(totals))
        return np.asarray(np.divide(share, totals, out=np.ones(len(classes)), where=totals > 0))
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict of weights by label, not {class_weight!r}.')
    labels = classes.tolist()
    # A fold may lack a class; but a key that fits none, beside a class that has none, is a misspelling.
    if (unknown := class_weight.keys() - set(labels)) and set(labels) - class_weight.keys():
        raise ValueError(f"class_weight names {sorted(unknown, key=str)[:5]}, but the classes are {labels[:20]}.")
    return np.array([number(f"class_weight[{label!r}]", class_weight.get(label, 1)) for label in labels])
