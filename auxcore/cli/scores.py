"""What ``auxcore evaluate`` measures for each task. Inputs stream through; a few numbers are kept for each row."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import metrics

from auxcore.cli.console import say
from auxcore.cli.levels import find_label
from auxcore.cli.models import Model, rows_for
from auxcore.cli.reading.data import listed, shown
from auxcore.cli.training_data import read_labels, with_targets
from auxcore.tables.cells import Matcher, to_label

Scores = dict[str, Any]
_UNKNOWN = -1


def _examples(model: Model, args: argparse.Namespace) -> Iterator[tuple[Any, NDArray[Any]]]:
    """Chunks of the rows that have a target."""
    labels = read_labels(args, model.kind_of(None), model.text_classes) if args.labels else None
    n_rows = n_kept = 0
    for data in rows_for(model, args, None if args.labels else args.target or model.target):
        y = data.y if labels is None else labels[n_rows : n_rows + data.X.shape[0]]
        if y is None:
            raise ValueError(f"{args.data}: say where the true values are, with --target NAME or --labels FILE.")
        n_rows += data.X.shape[0]
        if len(y) == data.X.shape[0]:
            X, y = with_targets(data.X, y)
            n_kept += len(y)
            if len(y):
                yield X, y
    if labels is not None and len(labels) != n_rows:
        raise ValueError(f"{args.labels} has {len(labels):,} targets, but {args.data} has {n_rows:,} rows.")
    if not n_kept:
        raise ValueError(f"{args.data}: the target is empty in every row.")
    if n_kept < n_rows:
        say(f"{n_rows - n_kept:,} row(s) without a target are left out.")


def _joined(chunks: Iterable[tuple[NDArray[Any], ...]]) -> list[NDArray[Any]]:
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def _shaped_like(predicted: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    if y.dtype.kind not in "biuf":
        raise ValueError(f"the model predicts numbers, but the target holds values such as {shown(str(y.flat[0]))}.")
    if y.size != predicted.size:
        raise ValueError(f"the model has {predicted[0].size} output(s), but each row has {y[0].size} target(s).")
    return y.reshape(predicted.shape).astype(np.float64)


def _multilabel(model: Model, args: argparse.Namespace) -> Scores:
    def chunk(X: Any, y: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        predicted = model.estimator.predict(X)
        return (_shaped_like(predicted, y) == predicted,)

    (are_right,) = _joined(chunk(X, y) for X, y in _examples(model, args))
    return {"rows": len(are_right), "accuracy": are_right.all(axis=1).mean(), "hamming_loss": 1 - are_right.mean()}


def _classification(model: Model, args: argparse.Namespace) -> Scores:
    if getattr(model.estimator, "multilabel_", False):
        return _multilabel(model, args)
    classes = [to_label(label) or "" for label in model.estimator.classes_]
    matcher = Matcher(classes)
    unknown: dict[str, None] = {}

    def position(value: object) -> int:
        label = to_label(value) or ""
        if (found := find_label(matcher, label)) is not None:
            return found
        unknown[label] = None
        return _UNKNOWN

    def chunk(X: Any, y: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        if y.ndim > 1:
            raise ValueError(f"the model has one label a row, but each row has {y.shape[1]} targets.")
        codes, labels = pd.factorize(y)
        truth = np.array([position(label) for label in labels])[codes]
        probabilities = model.estimator.predict_proba(X)
        return truth, probabilities.argmax(axis=1), probabilities[np.arange(len(y)), truth], probabilities[:, -1].copy()

    truth, predicted, of_truth, of_last = _joined(chunk(X, y) for X, y in _examples(model, args))
    is_known = truth != _UNKNOWN
    if not is_known.any():
        raise ValueError(f"the target holds {listed(unknown)}, but the model's classes are {listed(classes)}.")
    if unknown:
        say(f"{(~is_known).sum():,} row(s) count as errors, since the model lacks their class: {listed(unknown)}.")
    accuracy = metrics.accuracy_score(truth, predicted)
    scores = {
        "rows": len(truth),
        "accuracy": accuracy,
        "error": 1 - accuracy,
        "balanced_accuracy": metrics.recall_score(truth, predicted, labels=np.unique(truth), average="macro"),
        "log_loss": -np.log(np.maximum(of_truth[is_known], np.finfo(np.float32).tiny), dtype=np.float64).mean(),
    }
    if len(classes) == len(np.unique(truth[is_known])) == 2:
        scores["roc_auc"] = metrics.roc_auc_score(truth[is_known], of_last[is_known])
    return scores


def _regression(model: Model, args: argparse.Namespace) -> Scores:
    def chunk(X: Any, y: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        predicted = model.estimator.predict(X)
        bounds = model.estimator.predict_interval(X, coverage=args.interval) if args.interval else ()
        return _shaped_like(predicted, y), predicted, *bounds

    y, predicted, *bounds = _joined(chunk(X, y) for X, y in _examples(model, args))
    scores = {
        "rows": len(y),
        "rmse": np.sqrt(metrics.mean_squared_error(y, predicted)),
        "mae": metrics.mean_absolute_error(y, predicted),
        "r2": metrics.r2_score(y, predicted) if len(y) > 1 else None,
    }
    if bounds:
        lower, upper = bounds
        scores |= {"interval_coverage": ((lower <= y) & (y <= upper)).mean(), "interval_width": (upper - lower).mean()}
    return scores


def _autoencoder(model: Model, args: argparse.Namespace) -> Scores:
    errors = np.concatenate([model.estimator.reconstruction_error(data.X) for data in rows_for(model, args)])
    scores, threshold = {"rows": len(errors), "mean_anomaly_score": errors.mean()}, model.estimator.threshold_
    return scores if threshold is None else scores | {"threshold": threshold, "anomalies": (errors > threshold).sum()}


def _hasher(model: Model, args: argparse.Namespace) -> Scores:
    codes = np.concatenate([model.estimator.transform(data.X) for data in rows_for(model, args)])
    return {
        "rows": len(codes),
        "distinct_codes": len(np.unique(codes, axis=0)),
        "share_of_bits_set": np.bitwise_count(codes).sum() / (len(codes) * model.estimator.n_bits),
    }


SCORERS = {"classification": _classification, "regression": _regression, "autoencoder": _autoencoder, "hasher": _hasher}
