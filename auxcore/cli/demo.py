"""Train the same network with and without dropout on scikit-learn's bundled 8x8 digits. Nothing is downloaded."""

from __future__ import annotations

import argparse
import time
from typing import Any

from auxcore.cli.console import report
from auxcore.cli.options import add_json_option, count

_FOLDS = 4
_HIDDEN = (256, 256)
_NOISE = {"without dropout": (0.0, 0.0), "with dropout": (0.2, 0.5)}  # the usual rates for inputs and hidden units


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=count, default=100, metavar="N", help="passes over the data (default: 100)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="fixes folds, weights and noise (default: 0)")
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    if not args.json:
        shape = "-".join(map(str, (X.shape[1], *_HIDDEN, 10)))
        print(f"{len(y):,} handwritten digits (Alpaydin and Kaynak). A {shape} network, {args.epochs} epochs.")
        print(f"Every digit is tested once, in {_FOLDS} folds.\n\n{'':16}{'test error':>12}{'seconds a fit':>16}")
    results = {}
    for name, rates in _NOISE.items():
        results[name.replace(" ", "_")] = result = _cross_validate(X / 16, y, *rates, args)
        if not args.json:
            print(f"{name:16}{result['test_error']:12.2%}{result['seconds']:16.2f}", flush=True)
    if args.json:
        report(results, as_json=True)


def _cross_validate(X: Any, y: Any, input_dropout: float, dropout: float, args: argparse.Namespace) -> dict[str, float]:
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    from auxcore import AuxMLPClassifier

    model = AuxMLPClassifier(
        _HIDDEN,
        solver="adam",
        input_dropout=input_dropout,
        dropout=dropout,
        learning_rate_init=5e-3,
        schedule="one_cycle",
        max_iter=args.epochs,
        standardize=False,
        random_state=args.seed,
    )
    start = time.perf_counter()
    predicted = cross_val_predict(model, X, y, cv=StratifiedKFold(_FOLDS, shuffle=True, random_state=args.seed))
    return {"test_error": float((predicted != y).mean()), "seconds": (time.perf_counter() - start) / _FOLDS}
