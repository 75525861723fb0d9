"""What must stay the same for a sweep to resume, as JSON values that do not vary between processes."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict
from typing import Any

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
    return dict(json.loads(json.dumps(header | asdict(space) | data | parameters, default=_plain)))


def _plain(value: Any) -> Any:
    """Arrays as lists. Of a callback, only the name can be compared."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return dict(value) if hasattr(value, "keys") else list(value) if np.iterable(value) else repr(value)


def _digest_of_part(part: Part) -> str:
    X = open_table(part.X)
    if isinstance(X, Table):
        columns = range(X.shape[1])
        kinds = np.array([X.names, [X.is_categorical(index) for index in columns]], object)
        pieces = [_digest(kinds), *(_digest(X.column(index, slice(None))) for index in columns)]
    else:
        pieces = [_digest(array) for array in ((X.data, X.indices, X.indptr) if hasattr(X, "indptr") else (X,))]
    return _digest(np.array([*map(str, X.shape), *pieces, _digest(part.y)]))


def _digest(array: Any) -> str:
    """joblib.hash goes through pickle, whose bytes for equal text depend on which strings are one object."""
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(ascii(array.tolist()).encode() if array.dtype.hasobject else array.ravel().view(np.uint8))
    return digest.hexdigest()
