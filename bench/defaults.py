"""Compares default settings on seven tables: ``python -m bench.defaults DATA``.

Every model gets the same split, and is fitted once, after an untimed fit on a few rows that loads its library.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from auxcore import AuxMLPClassifier, AuxMLPRegressor
from bench import datasets

NUMERIC = ("concrete", "energy", "kin8nm", "letter")
RAW = ("housing", "bank", "penguins")
CLASSIFICATION = ("letter", "bank", "penguins", "digits", "mnist", "newsgroups")
FRIEDMAN_SHAPES = {"large": (625_000, 20), "wide": (1250, 250)}  # rows before the split, and columns, 5 of which matter
OTHER_KINDS = {
    "auxcore": ("digits", "mnist", "newsgroups", "large", "wide"),
    "HistGradientBoosting": ("digits", "large", "wide"),
}
WARM_UP_ROWS = 100


def auxcore(classify: bool, seed: int) -> Any:
    return (AuxMLPClassifier if classify else AuxMLPRegressor)(random_state=seed)


def scaled_mlp(classify: bool, seed: int) -> Any:
    if classify:
        return make_pipeline(StandardScaler(), MLPClassifier(random_state=seed))
    network = make_pipeline(StandardScaler(), MLPRegressor(random_state=seed))
    return TransformedTargetRegressor(network, transformer=StandardScaler())


def boosting(classify: bool, seed: int) -> Any:
    return (HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor)(random_state=seed)


def realmlp(classify: bool, seed: int) -> Any:
    try:
        from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor
    except ImportError as error:
        raise SystemExit('RealMLP needs pytabkit: pip install ".[bench]"') from error
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    return (RealMLP_TD_Classifier if classify else RealMLP_TD_Regressor)(device="cpu", random_state=seed)


MODELS: dict[str, Callable[[bool, int], Any]] = {
    "auxcore": auxcore,
    "scikit-learn MLP": scaled_mlp,
    "HistGradientBoosting": boosting,
    "RealMLP-TD": realmlp,
}
READS_RAW_TABLES = ("auxcore", "HistGradientBoosting")


def load(data: Path, name: str, model: str) -> datasets.Split:
    if name in ("mnist", "newsgroups"):
        return getattr(datasets, name)(data)
    if name == "digits":
        return datasets.holdout(*load_digits(return_X_y=True))
    if name in FRIEDMAN_SHAPES:
        return datasets.holdout(*make_friedman1(*FRIEDMAN_SHAPES[name], noise=1, random_state=0))
    if name in datasets.UCI_NAMES:
        return datasets.holdout(*datasets.uci(data, name))
    X, y = datasets.table(data, name)
    if name in NUMERIC:
        return datasets.holdout(X.to_numpy(np.float64), np.unique(y, return_inverse=True)[1])
    if model == "HistGradientBoosting":  # It takes text only as the categorical type.
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    return datasets.holdout(X, y)


def measure(model: Any, split: datasets.Split, classify: bool) -> dict[str, float]:
    """The test rows' error (a percentage, or the RMSE) and the seconds that the fit took."""
    start = time.perf_counter()
    model.fit(split.X_train, split.y_train)
    seconds = time.perf_counter() - start
    predicted, truth = np.ravel(model.predict(split.X_test)), np.asarray(split.y_test)
    error = 100 * np.mean(predicted != truth) if classify else np.sqrt(np.mean((predicted - truth) ** 2))
    return {"error": float(error), "seconds": seconds}


def summary(results: pd.DataFrame) -> list[str]:
    by_set = results[results["set"].isin(NUMERIC)].pivot(index="set", columns="model")
    errors, seconds = by_set["error"], by_set["seconds"].sum()
    return [
        f"auxcore against {peer}: error {np.exp(np.log(errors['auxcore'] / errors[peer]).mean()):.3f}x "
        f"(geometric mean), lower on {(errors['auxcore'] < errors[peer]).sum()} of {len(errors)}; "
        f"total fit time {seconds['auxcore'] / seconds[peer]:.3f}x"
        for peer in errors.columns.drop("auxcore")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder; see bench/datasets.py")
    parser.add_argument("--without", nargs="+", default=[], choices=list(MODELS)[1:], help="peers to leave out")
    parser.add_argument("--seed", type=int, default=0, help="the models' seed; the split stays the same")
    parser.add_argument("--other-kinds", action="store_true", help="images, text, and a large and a wide table instead")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    rows = []
    tables = {model: NUMERIC + RAW if model in READS_RAW_TABLES else NUMERIC for model in MODELS}
    for model, names in (OTHER_KINDS if arguments.other_kinds else tables).items():
        if model in arguments.without:
            continue
        make = MODELS[model]
        X = np.random.default_rng(0).normal(size=(WARM_UP_ROWS, 2))
        make(False, arguments.seed).fit(X, X[:, 0])
        for name in names:
            classify = name in CLASSIFICATION
            result = measure(make(classify, arguments.seed), load(arguments.data, name, model), classify)
            error = f"{result['error']:.2f}%" if classify else f"{result['error']:.5g}"
            print(f"{model:22}{name:12}{error:>10}{result['seconds']:9.2f} s", flush=True)
            rows.append({"model": model, "set": name, **result})
    if not arguments.other_kinds:
        print(f"\nOn {', '.join(NUMERIC)}:", *summary(pd.DataFrame(rows)), sep="\n")


if __name__ == "__main__":
    main()
