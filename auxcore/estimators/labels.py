"""From a classifier's labels to class numbers and row weights."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore._checks import number
from auxcore._class_numbers import ClassNumbers, as_class_numbers, class_type
from auxcore._rows import spans
from auxcore._weights import weights_of
from auxcore.tables.cells import to_label

_MISSING = "y contains NaN or another missing label. Leave out the rows whose target is missing."


def distinct(y: Any) -> tuple[NDArray[Any], ClassNumbers]:
    """The sorted labels of an array or a pandas Series, and each row's place among them, which may be y itself."""
    cells = y.array if hasattr(y, "iloc") else y

    def blocks() -> Iterator[tuple[slice, NDArray[Any]]]:
        return ((span, np.asarray(cells[span])) for span in spans(len(y)))

    # A categorical type is of kind "O" whatever its categories are.
    is_objects = y.dtype.kind in "OT" and any(block.dtype.kind in "OT" for _, block in blocks())
    if is_objects:
        found: set[Any] = set()
        for _, block in blocks():
            found.update(block.tolist())
        if all(isinstance(label, str) for label in found):  # Hashing is many times quicker than sorting objects.
            numbers = {label: place for place, label in enumerate(sorted(found))}
            places = np.empty(len(y), class_type(len(found)))
            for span, block in blocks():
                places[span] = np.fromiter(map(numbers.__getitem__, block.tolist()), places.dtype, len(block))
            return np.array(list(numbers), object), places
        if any(to_label(label) is None for label in found if not isinstance(label, str)):
            raise ValueError(_MISSING)
        if not all(isinstance(label, Real | np.bool_) for label in found):
            types = sorted({type(label).__name__ for label in found})
            raise ValueError(f"Unknown label type: y must hold only text or only numbers, but it has {types}.")

    def typed(block: NDArray[Any]) -> NDArray[Any]:
        if block.dtype == bool:  # Sorting would tell apart the bytes that all mean True.
            return np.asarray(block.view(np.uint8) != 0)
        return np.array(block.tolist()) if is_objects else block

    labels = reduce(np.union1d, (_checked(np.unique(typed(block))) for _, block in blocks()))
    if y.dtype.kind in "biu" and np.array_equal(labels, np.arange(len(labels))):
        return labels, as_class_numbers(np.asarray(y), len(labels))
    places = np.empty(len(y), class_type(len(labels)))
    for span, block in blocks():
        places[span] = np.searchsorted(labels, typed(block))
    return labels, places


def _checked(labels: NDArray[Any]) -> NDArray[Any]:
    if (labels != labels).any():
        raise ValueError(_MISSING)
    if labels.dtype.kind == "f":
        if np.isinf(labels).any():
            raise ValueError("y contains infinity.")
        if (labels != np.floor(labels)).any():
            raise ValueError("Unknown label type: continuous. Classes must be discrete; try AuxMLPRegressor.")
    return labels


def class_numbers(labels: NDArray[Any], classes: NDArray[Any], advice: str) -> ClassNumbers:
    """Each label's place among the classes."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels.tolist() if label not in places]:
        raise ValueError(f"y has labels that are not among the model's classes: {unknown[:5]}. {advice}")
    return np.array([places[label] for label in labels.tolist()], class_type(len(classes)))


def indicators(y: Any) -> Any:
    """A multi-label target as numbers, dense or sparse as it came."""
    values = y.data if hasattr(y, "tocsr") else y
    blocks = (values[span] for span in spans(len(values), math.prod(values.shape[1:])))
    try:
        is_binary = values.dtype.kind in "biufO" and all(((block == 0) | (block == 1)).all() for block in blocks)
    except TypeError:  # pandas.NA has no truth value.
        is_binary = False
    if not is_binary:
        raise ValueError("A y with several columns is multi-label, so it must hold only 0 and 1.")
    return y if y.dtype == np.float64 else y.astype(np.float32, copy=False)


def class_weights(class_weight: Any, classes: NDArray[Any], y: ClassNumbers, weight: Any) -> NDArray[np.float64]:
    """A weight for each class. "balanced" gives every class present the same total, counting the rows' own weights."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.zeros(len(classes))
        for span in spans(len(y)):
            totals += np.bincount(y[span], None if weight is None else weights_of(weight, span), len(classes))
        share = totals.sum() / max(1, np.count_nonzero(totals))
        return np.asarray(np.divide(share, totals, out=np.ones(len(classes)), where=totals > 0))
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict of weights by label, not {class_weight!r}.')
    labels = classes.tolist()
    # A fold may lack a class; but a key that fits none, beside a class that has none, is a misspelling.
    if (unknown := class_weight.keys() - set(labels)) and set(labels) - class_weight.keys():
        raise ValueError(f"class_weight names {sorted(unknown, key=str)[:5]}, but the classes are {labels[:20]}.")
    return np.array([number(f"class_weight[{label!r}]", class_weight.get(label, 1)) for label in labels])
