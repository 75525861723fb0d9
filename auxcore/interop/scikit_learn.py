"""Turns a fitted scikit-learn MLP into the matching auxcore estimator."""

from __future__ import annotations

from typing import Any

import numpy as np

import auxcore
from auxcore.columns import ColumnTransform
from auxcore.export.description import has_large_offsets
from auxcore.tables import TableEncoder


def from_sklearn(model: Any) -> Any:
    """An `AuxMLPClassifier` or `AuxMLPRegressor` that predicts as ``model`` does, and can be saved and exported.

    ``model`` is a fitted MLPClassifier or MLPRegressor, alone or in a Pipeline after a StandardScaler. The weights,
    scaling, labels and column names carry over. Training settings do not: `partial_fit` goes on with plain Adam.
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted

    steps = [step for _, step in model.steps if step not in (None, "passthrough")] if type(model) is Pipeline else []
    *scalers, mlp = steps or [model]
    if not isinstance(mlp, MLPClassifier | MLPRegressor):
        raise TypeError(f"from_sklearn takes an MLPClassifier or an MLPRegressor, not {type(mlp).__name__}.")
    check_is_fitted(mlp)
    weights = list(zip(mlp.coefs_, mlp.intercepts_, strict=True))
    n_columns = len(mlp.coefs_[0])
    transform = _scaling(scalers, n_columns)
    settings: dict[str, Any] = {
        "hidden_layer_sizes": tuple(len(bias) for bias in mlp.intercepts_[:-1]),
        "activation": mlp.activation,
        "solver": "adam",
        "standardize": False,
        "random_state": 0,
    }

    # A step on one blank row lets the estimator set itself up; then it gets the real scaling and weights.
    row, n_outputs = np.zeros((1, n_columns)), mlp.n_outputs_
    estimator: Any
    if isinstance(mlp, MLPRegressor):
        estimator = auxcore.AuxMLPRegressor(**settings, loss=getattr(mlp, "loss", "squared_error"))
        estimator.partial_fit(row, np.zeros(1 if n_outputs == 1 else (1, n_outputs)))
    elif mlp.out_activation_ == "logistic" and n_outputs > 1:
        estimator = auxcore.AuxMLPClassifier(**settings).partial_fit(row, np.zeros((1, n_outputs), int))
    else:
        if len(mlp.classes_) < 2:
            raise ValueError("This MLPClassifier was fitted on a single class.")
        estimator = auxcore.AuxMLPClassifier(**settings).partial_fit(row, mlp.classes_[:1], classes=mlp.classes_)
        if n_outputs == 1:  # The logistic of a score is the softmax of 0 and that score.
            matrix, bias = weights[-1]
            weights[-1] = np.insert(matrix, 0, 0, axis=1), np.insert(bias, 0, 0)

    names = getattr([*scalers, mlp][0], "feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)
    state = {
        "n_features": n_columns,
        "columns": None if names is None else [{"kind": "number", "name": str(name)} for name in names],
        "has_names": names is not None,
        "dtype": "float64" if has_large_offsets(transform) else "float32",
    }
    estimator.encoder_ = TableEncoder.from_state(estimator.encoder_.state()[0] | state, transform.arrays())
    estimator._build(estimator.network_.seed, weights)
    estimator.loss_curve_, estimator.n_iter_ = [], 0
    return estimator


def _scaling(steps: list[Any], n_columns: int) -> ColumnTransform:
    from sklearn.preprocessing import StandardScaler

    shift, spread = np.zeros(n_columns), np.ones(n_columns)
    for step in steps:
        if type(step) is not StandardScaler:
            raise ValueError(f"from_sklearn cannot carry the step {type(step).__name__}. Convert the MLP alone.")
        if step.with_mean:
            shift += step.mean_ * spread
        if step.with_std:
            spread *= step.scale_
    return ColumnTransform(n_columns, shift=shift, scale=1 / spread)
