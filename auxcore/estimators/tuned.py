"""The recipe of ``solver="auto"`` for the classifier and the regressor."""

from __future__ import annotations

from typing import Any

from auxcore.estimators.recipe import Recipe


def tuned_recipe(X: Any, y: Any, estimator: Any) -> Recipe:
    return Recipe((256, 256), dropout=0.1, learning_rate_init=3e-3, schedule="one_cycle", max_iter=100)
