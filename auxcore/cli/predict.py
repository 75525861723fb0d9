"""Predict each row of a data file, in order, as CSV. The file streams through, so it may be of any length.

An autoencoder gives each row's anomaly score, and whether it is above the model's threshold.

examples:
  auxcore predict model.safetensors new.csv
  auxcore predict model.safetensors new.csv --probabilities --output predictions.csv
  auxcore predict model.safetensors new.csv --interval 0.95
"""

from __future__ import annotations

import argparse
from typing import Any

from auxcore.cli.models import Model, open_model, refuse_options, rows_for
from auxcore.cli.options import add_interval_option, add_model_options, add_result_options
from auxcore.cli.outputs import check_results, numbered

_TASK_OF_OPTION = {
    "probabilities": "classification",
    "std": "regression",
    "interval": "regression",
    "reconstruct": "autoencoder",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_options(parser)
    parser.add_argument("--probabilities", action="store_true", help="classification: add each class's probability")
    parser.add_argument("--std", action="store_true", help="regression: add the predictive standard deviation")
    add_interval_option(parser, "add a prediction interval's bounds")
    parser.add_argument("--reconstruct", action="store_true", help="autoencoder: write the restored rows, not scores")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    check_results(args.output, args.model, args.data)
    from auxcore.cli.writing import write_csv, write_json_lines

    model = open_model(args.model, args.threads)
    if model.task == "hasher":
        raise ValueError(f"{args.model} is a hasher, which predicts nothing; auxcore encode gives its codes.")
    refuse_options(model, args, _TASK_OF_OPTION)
    write = write_json_lines if args.json else write_csv
    write((_results(model, data.X, args) for data in rows_for(model, args)), args.output)


def _results(model: Model, X: Any, args: argparse.Namespace) -> dict[str, Any]:
    estimator = model.estimator
    if model.task == "autoencoder":
        return _reconstruction(model, X) if args.reconstruct else _anomalies(estimator, X)
    if args.std:
        mean, std = estimator.predict(X, return_std=True)
        columns = numbered("prediction", mean) | numbered("std", std)
    else:
        columns = numbered("prediction", estimator.predict(X))
    if args.interval:
        lower, upper = estimator.predict_interval(X, coverage=args.interval)
        columns |= numbered("lower", lower) | numbered("upper", upper)
    if args.probabilities:
        names = (f"probability_{label}" for label in estimator.classes_)
        columns |= dict(zip(names, estimator.predict_proba(X).T, strict=True))
    return columns


def _anomalies(autoencoder: Any, X: Any) -> dict[str, Any]:
    scores, threshold = autoencoder.reconstruction_error(X), autoencoder.threshold_
    return {"anomaly_score": scores} | ({} if threshold is None else {"is_anomaly": scores > threshold})


def _reconstruction(model: Model, X: Any) -> dict[str, Any]:
    cells = model.estimator.reconstruct(X)
    return dict(zip(model.kinds, cells.T, strict=True)) if model.kinds else numbered("column", cells)
