"""What must stay the same for a sweep to resume, as JSON values that do not vary between processes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import joblib
import numpy as np

import auxcore
from auxcore.schedules import factors
from auxcore.sweep.problem import Part, Problem
from auxcore.sweep.space import Space
from auxcore.tables.sources import Table, open_table

_NO_EFFECT_ON_RESULTS = ("n_threads", "verbose")


def identity_of(estimator: Any, space: Space, problem: Problem) -> dict[str, Any]:
    parameters = estimator.get_params(deep=False)
    for name in (*_NO_EFFECT_ON_RESULTS, *space.parameters((0.0,) * len(space.names))):
        del parameters[name]
    if callable(parameters["schedule"]):
        parameters["schedule"] = _digest(factors(parameters["schedule"], np.linspace(0, 1, 1001)).astype(np.float32))
    data = {f"{name} data": part and _digest_of_part(part) for name, part in vars(problem).items()}
    header = {"auxcore version": auxcore.__version__, "estimator": type(estimator).__name__}
    return {name: _plain(value) for name, value in (header | asdict(space) | data | parameters).items()}


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return sorted(([_plain(key), _plain(item)] for key, item in value.items()), key=repr)
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if callable(value):  # a callback or a scorer, of which only the name can be compared
        return re.sub(r" at 0x\w+", "", repr(value))
    return joblib.hash(value)


def _digest_of_part(part: Part) -> str:
    X = open_table(part.X)
    if isinstance(X, Table):
        columns = range(X.shape[1])
        pieces = [ascii([X.names, [X.is_categorical(index) for index in columns]])]
        pieces += [_digest(X.column(index, slice(None))) for index in columns]
    else:
        pieces = [_digest(X)]
    return _digest(np.array([*pieces, _digest(part.y)]))


def _digest(array: Any) -> str:
    """joblib.hash goes through pickle, whose bytes for equal text depend on which strings are one object."""
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    for piece in (array.data, array.indices, array.indptr) if hasattr(array, "indptr") else (array,):
        digest.update(ascii(piece.tolist()).encode() if piece.dtype.hasobject else piece.ravel().view(np.uint8))
    return digest.hexdigest()
