"""The rows that every trial shares, and one trial on them."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from auxcore._checkpoint import DivergenceError
from auxcore._rows import all_rows
from auxcore.estimators import labels, splitting
from auxcore.estimators.arguments import as_callbacks, as_targets, dense, take_rows
from auxcore.sweep.results import Trial
from auxcore.sweep.space import Point, Space
from auxcore.tables.encoder import TableEncoder
from auxcore.tables.sources import open_table


class Part(NamedTuple):
    X: Any
    y: Any


@dataclass(frozen=True, eq=False)
class Problem:
    """One object, so that a cluster gets it in one transfer."""

    training: Part
    validation: Part
    test: Part | None


def checked_part(X: Any, y: Any, suffix: str = "") -> Part:
    if X is None or y is None:
        raise ValueError(f"Give X{suffix} and y{suffix} together.")
    targets, n_rows = as_targets(y), open_table(X).shape[0]
    if not n_rows:
        raise ValueError(f"X{suffix} has no rows.")
    if targets.shape[0] != n_rows:
        raise ValueError(f"X{suffix} has {n_rows} rows, but y{suffix} has {targets.shape[0]}.")
    if isinstance(targets, np.ndarray) and targets.dtype.kind == "f" and not np.isfinite(targets).all():
        raise ValueError(f"y{suffix} holds NaN or an infinite value.")
    return Part(X, targets)


def check_test_part(estimator: Any, training: Part, test: Part) -> None:
    """Before any trial runs. The fit checks the validation set."""
    TableEncoder.check_width(test.X, training.X, "X_test")
    width, test_width = (math.prod(part.y.shape[1:]) for part in (training, test))
    if test_width != width:
        raise ValueError(f"y_test has {test_width} targets to a row, but y has {width}.")
    if is_classifier(estimator) and test.y.ndim == 1 == training.y.ndim:
        known, found = set(training.y.tolist()), set(test.y.tolist())
        if known.isdisjoint(found):  # labels of another type, such as "1" for 1, would silently count as errors
            raise ValueError(f"y_test shares no label with y: it has {found.pop()!r} where y has {known.pop()!r}.")


def hold_out(estimator: Any, rows: Part) -> tuple[Part, Part]:
    """Training and validation rows, split as the estimator itself would."""
    n_rows, y = rows.y.shape[0], as_targets(rows.y)
    strata = labels.distinct(y)[1] if is_classifier(estimator) and y.ndim == 1 else None
    parts = splitting.split(all_rows(n_rows), strata, estimator.validation_fraction, estimator.random_state)
    if parts[1] is None:
        raise ValueError(f"{n_rows} rows leave none to validate on. Raise validation_fraction, or give X_val.")
    training, validation = (Part(take_rows(rows.X, part), take_rows(rows.y, part)) for part in parts)
    return training, validation


def run_trial(problem: Problem, estimator: Any, space: Space, number: int, point: Point) -> Trial:
    clock = time.thread_time if estimator.n_threads == 1 else time.process_time  # a Dask worker may run several trials
    model, start, epochs = clone(estimator), clock(), [0]
    callbacks = [lambda history: epochs.append(history.epoch), *as_callbacks(model.callbacks)]
    model.set_params(**space.parameters(point), callbacks=callbacks)
    try:
        model.fit(*problem.training, X_val=problem.validation.X, y_val=problem.validation.y)
    except DivergenceError:
        return Trial(number, point, None, None, None, epochs[-1] + 1, round(clock() - start, 2))
    validation = error_of(model, problem.validation)
    test = None if problem.test is None else error_of(model, problem.test)
    brier = _brier_score(model, problem.validation) if is_classifier(model) else None
    return Trial(number, point, validation, test, model.best_epoch_, epochs[-1], round(clock() - start, 2), brier)


def metric_of(estimator: Any) -> str:
    return "error rate" if is_classifier(estimator) else "RMSE"


def error_of(model: Any, rows: Part) -> float:
    """With several labels or targets to a row, the mean is over all of them."""
    predicted = model.predict(rows.X)
    targets = dense(rows.y).reshape(predicted.shape)
    if is_classifier(model):
        return float(np.mean(predicted != targets))
    return math.sqrt(np.mean(np.square(predicted - targets.astype(np.float64))))


def _brier_score(model: Any, rows: Part) -> float:
    truth = dense(rows.y) if model.multilabel_ else dense(rows.y).reshape(-1, 1) == model.classes_
    return float(np.mean(np.square(model.predict_proba(rows.X) - truth), dtype=np.float64))
