"""RMSE, test log-likelihood and interval coverage on the 20 standard splits of three UCI regression sets.

The tuned models choose their dropout rate on each split by cross-validation within its training rows.
"""

import argparse
from typing import Any

import numpy as np
from scipy.stats import norm, sem
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from auxcore import AuxMLPRegressor
from bench.datasets import UCI_NAMES, Split, uci_splits

MODELS = {"defaults": None, "256": 256, "50": 50}  # hidden units of the tuned ones
RATES = (0.005, 0.02, 0.06, 0.2)
ROWS_SEEN = 400_000  # sets the epochs, so that every set gets about the same number of steps


def log_likelihood(model: AuxMLPRegressor, X: Any, y: Any) -> float:
    return norm.logpdf(y, *model.predict(X, return_std=True)).mean()


def fit(X: Any, y: Any, units: int | None, seed: int) -> AuxMLPRegressor:
    if units is None:
        return AuxMLPRegressor(random_state=seed).fit(X, y)
    model = AuxMLPRegressor(
        (units,),
        solver="adam",
        marginalize=True,
        learning_rate_init=0.01,
        schedule="cosine",
        batch_size=64,
        max_iter=max(100, ROWS_SEEN // len(y)),
        early_stopping=True,
        n_iter_no_change=None,
        random_state=seed,
    )
    folds = ShuffleSplit(3, test_size=0.2, random_state=seed)
    search = GridSearchCV(model, {"dropout": RATES}, scoring=log_likelihood, cv=folds, error_score="raise")
    return search.fit(X, y).best_estimator_


def scores(split: Split, units: int | None, seed: int) -> tuple[float, float, float]:
    model, X, y = fit(split.X_train, split.y_train, units, seed), split.X_test, split.y_test
    lower, upper = model.predict_interval(X, 0.9)
    rmse = np.sqrt(np.mean((model.predict(X) - y) ** 2))
    return rmse, log_likelihood(model, X, y), 100 * np.mean((lower <= y) & (y <= upper))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.uncertainty", description=__doc__)
    parser.add_argument("data", help="the data folder; see bench/datasets.py")
    parser.add_argument("--sets", nargs="+", choices=UCI_NAMES, default=UCI_NAMES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    print("| Set | Model | RMSE | Log-likelihood | 90% intervals cover |\n| --- | --- | ---: | ---: | ---: |")
    for name in args.sets:
        for model in args.models:
            results = [scores(split, MODELS[model], seed) for seed, split in enumerate(uci_splits(args.data, name))]
            columns = zip(np.mean(results, axis=0), sem(results), (4 if name == "kin8nm" else 2, 2, 1), strict=True)
            cells = " | ".join(f"{mean:.{digits}f} ± {error:.{digits}f}" for mean, error, digits in columns)
            print(f"| {name} | {model if MODELS[model] is None else model + ' units'} | {cells}% |", flush=True)


if __name__ == "__main__":
    main()
