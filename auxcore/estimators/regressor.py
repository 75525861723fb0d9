"""`AuxMLPRegressor`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from auxcore._core.matrix import Matrix
from auxcore.estimators.base import Rows
from auxcore.estimators.recipe import Recipe
from auxcore.estimators.supervised import SupervisedEstimator
from auxcore.estimators.uncertainty import RegressionUncertainty
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.tables import TargetScaler


@dataclass(eq=False, repr=False, kw_only=True)
class AuxMLPRegressor(RegressionUncertainty, RegressorMixin, SupervisedEstimator):
    """A noise-regularised multi-layer perceptron for regression."""

    marginalize: bool = False

    def _learn_targets(self, y: Any, rows: Rows, sample_weight: Any, partial: bool) -> None:
        self.target_scaler_ = TargetScaler.fit(
            y, rows, sample_weight=sample_weight, standardize=self.standardize, partial=partial
        )
        self.target_shape_ = y.shape[1:]

    def _layers(self, recipe: Recipe) -> list[Layer]:
        return [*recipe.hidden_layers(self.rescale), Layer(len(self.target_scaler_.scale), "identity")]

    def _examples(self, X: Matrix, y: Any, sample_weight: Any, rows: Rows | None) -> Examples:
        return Examples(X, self.target_scaler_.transform(y), sample_weight, rows=rows)

    def _in_target_units(self, outputs: NDArray[np.float32]) -> NDArray[np.float64]:
        values = outputs * self.target_scaler_.scale + self.target_scaler_.shift
        return values.reshape(*outputs.shape[:-1], *self.target_shape_)

    def predict(self, X: Any) -> NDArray[np.float64]:
        matrix = self._encode(X)
        return self._in_target_units(self.network_.predict(matrix))

    def sample(self, X: Any, n_samples: int = 50) -> NDArray[np.float64]:
        """Predictions with fresh noise, as (n_samples, rows) or (n_samples, rows, outputs)."""
        matrix = self._encode(X)
        return self._in_target_units(self.network_.sample(matrix, n_samples))
