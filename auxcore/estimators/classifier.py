"""`AuxMLPClassifier`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from auxcore._core.matrix import Matrix
from auxcore.estimators.base import Rows
from auxcore.estimators.recipe import Recipe
from auxcore.estimators.supervised import SupervisedEstimator
from auxcore.estimators.uncertainty import ClassificationUncertainty
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.losses import Loss
from auxcore.network import Network


@dataclass(eq=False, repr=False, kw_only=True)
class AuxMLPClassifier(ClassificationUncertainty, ClassifierMixin, SupervisedEstimator):
    """A noise-regularised multi-layer perceptron for classification."""

    label_smoothing: float | str = "auto"

    def _learn_targets(self, y: Any, rows: Rows, sample_weight: Any, partial: bool) -> None:
        check_classification_targets(y)
        self.classes_ = np.unique(y)

    def _strata(self, y: Any) -> Any:
        return np.unique(y, return_inverse=True)[1]

    def _layers(self, recipe: Recipe) -> list[Layer]:
        return [*recipe.hidden_layers(self.rescale), Layer(len(self.classes_), "softmax")]

    def _loss(self, recipe: Recipe) -> Loss:
        return Loss("softmax_cross_entropy", label_smoothing=recipe.label_smoothing)

    def _examples(self, X: Matrix, y: Any, sample_weight: Any, rows: Rows | None) -> Examples:
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y has labels that are not among the classes: {unknown[:5].tolist()}.")
        return Examples(X, np.searchsorted(self.classes_, y), sample_weight, rows=rows)

    def _validation(self, examples: Examples) -> Callable[[Network], float]:
        rows = examples.row_numbers()
        labels = np.asarray(examples.y)[rows]
        weights = None if examples.sample_weight is None else examples.sample_weight[rows]
        return lambda network: float(
            np.average(network.predict(examples.X, rows).argmax(axis=1) != labels, weights=weights)
        )

    def predict_proba(self, X: Any) -> NDArray[np.float32]:
        matrix = self._encode(X)
        return self.network_.predict(matrix)

    def predict(self, X: Any) -> NDArray[Any]:
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def sample(self, X: Any, n_samples: int = 50) -> NDArray[np.float32]:
        """Class probabilities with fresh noise, as (n_samples, rows, classes)."""
        matrix = self._encode(X)
        return self.network_.sample(matrix, n_samples)
