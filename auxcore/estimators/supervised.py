"""What the classifier and the regressor share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from auxcore.estimators.base import NetworkEstimator
from auxcore.estimators.recipe import Recipe
from auxcore.estimators.tuned import tuned_recipe


@dataclass(eq=False, repr=False)
class SupervisedEstimator(NetworkEstimator):
    def _tuned_recipe(self, X: Any, y: Any) -> Recipe:
        return tuned_recipe(X, y, self)

    def _as_targets(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return np.asarray(y)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_val: Any = None, y_val: Any = None) -> Self:
        """Trains on (X, y). Validation rows, if given, pick the best epoch in place of a split of X."""
        if (X_val is None) != (y_val is None):
            raise ValueError("Give X_val and y_val together.")
        return self._fit(
            X, self._as_targets(y), sample_weight, X_val, y_val if y_val is None else self._as_targets(y_val)
        )

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Runs one epoch on these rows."""
        return self._fit(X, self._as_targets(y), sample_weight, partial=True)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The last hidden layer's activations."""
        matrix = self._encode(X)
        return self.network_.activations(matrix)
