"""The rows that every trial shares, and one trial on them."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from auxcore._checkpoint import DivergenceError
from auxcore.sweep.results import Trial
from auxcore.sweep.space import Point, Space
from auxcore.tables.sources import open_table


class Part(NamedTuple):
    X: Any
    y: NDArray[Any]

    def take(self, rows: NDArray[np.int64]) -> Part:
        if hasattr(self.X, "tocsr"):
            return Part(self.X.tocsr()[rows], self.y[rows])
        if isinstance(self.X, Mapping):
            return Part({name: _safe_indexing(column, rows) for name, column in self.X.items()}, self.y[rows])
        return Part(_safe_indexing(self.X, rows), self.y[rows])


@dataclass(frozen=True, eq=False)
class Problem:
    """One object, so that a cluster gets it in one transfer."""

    training: Part
    validation: Part
    test: Part | None


def checked_part(X: Any, y: Any, suffix: str = "") -> Part:
    if X is None or y is None:
        raise ValueError(f"Give X{suffix} and y{suffix} together.")
    targets, n_rows = np.asarray(y), open_table(X).shape[0]
    if targets.shape[:1] != (n_rows,) or not n_rows:
        raise ValueError(f"X{suffix} has {n_rows} rows and y{suffix} has shape {targets.shape}; each needs the other.")
    if targets.dtype.kind == "f" and not np.isfinite(targets).all():
        raise ValueError(f"y{suffix} holds NaN or an infinite value.")
    return Part(X, targets)


def hold_out(estimator: Any, rows: Part) -> tuple[Part, Part]:
    """Training and validation rows, split as the estimator itself would."""
    training, validation = estimator._split(len(rows.y), estimator._strata(rows.y), estimator.random_state)
    if validation is None:
        raise ValueError(f"{len(rows.y)} rows leave none to validate on. Raise validation_fraction, or give X_val.")
    return rows.take(training), rows.take(validation)


def run_trial(problem: Problem, estimator: Any, space: Space, number: int, point: Point) -> Trial:
    model, start, epochs = clone(estimator), time.process_time(), [0]
    callbacks = [lambda history: epochs.append(history.epoch), *(model.callbacks or ())]
    model.set_params(**space.parameters(point), callbacks=callbacks)
    try:
        model.fit(*problem.training, X_val=problem.validation.X, y_val=problem.validation.y)
    except DivergenceError:
        return Trial(number, point, None, None, None, epochs[-1] + 1, round(time.process_time() - start, 2))
    validation = error_of(model, problem.validation)
    test = None if problem.test is None else error_of(model, problem.test)
    return Trial(number, point, validation, test, model.best_epoch_, epochs[-1], round(time.process_time() - start, 2))


def metric_of(estimator: Any) -> str:
    return "error rate" if is_classifier(estimator) else "RMSE"


def error_of(model: Any, rows: Part) -> float:
    """With several labels or targets to a row, the mean is over all of them."""
    predicted = model.predict(rows.X)
    targets = rows.y.reshape(predicted.shape)
    if is_classifier(model):
        return float(np.mean(predicted != targets))
    return math.sqrt(np.mean(np.square(predicted - targets.astype(np.float64))))
