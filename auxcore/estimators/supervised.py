"""What the classifier and the regressor share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from auxcore._rows import Rows
from auxcore.estimators.arguments import as_targets, dense, take_rows
from auxcore.estimators.base import NetworkEstimator
from auxcore.estimators.monitor import Scorer
from auxcore.estimators.recipe import Recipe
from auxcore.estimators.tuned import tuned_recipe
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.network import Network
from auxcore.tables import TableEncoder


@dataclass(eq=False, repr=False, kw_only=True)
class SupervisedEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NetworkEstimator):
    scoring: Any = "auto"
    pretrained: tuple[TableEncoder, Network] | None = None

    def _tuned_recipe(self, X: Any, y: Any) -> Recipe:
        return tuned_recipe(X, y, self)

    def _start(self, X: Any, y: Any, sample_weight: Any, rows: Rows, seed: int, partial: bool) -> None:
        if self.pretrained is None:
            return super()._start(X, y, sample_weight, rows, seed, partial)
        if not isinstance(self.pretrained, tuple) or [*map(type, self.pretrained)] != [TableEncoder, Network]:
            raise ValueError("pretrained must be what a fitted autoencoder's pretrained_encoder() returns.")
        network = self.pretrained[1]
        self.solver_recipe_ = replace(self.solver_recipe_, hidden_layer_sizes=tuple(network.widths[1:]))
        self.recipe_ = self.solver_recipe_.overridden_by(self.__dict__, partial)
        super()._start(X, y, sample_weight, rows, seed, partial)
        self.network_.set_weights(network.get_weights() + self.network_.get_weights()[len(network.layers) :])

    def _fit_encoder(self, X: Any, rows: Rows, recipe: Recipe, partial: bool) -> TableEncoder:
        return super()._fit_encoder(X, rows, recipe, partial) if self.pretrained is None else self.pretrained[0]

    def _hidden_layers(self, recipe: Recipe) -> list[Layer]:
        """Pretrained layers keep their activations, and take this estimator's noise."""
        layers = recipe.hidden_layers(self.rescale)
        given = () if self.pretrained is None else self.pretrained[1].layers
        if [layer.units for layer in layers[: len(given)]] != (sizes := [layer.units for layer in given]):
            raise ValueError(f"hidden_layer_sizes must begin with the sizes of the pretrained layers, {sizes}.")
        kept = [Layer(old.units, old.activation, new.noise) for old, new in zip(given, layers, strict=False)]
        return kept + layers[len(given) :]

    def _own_scorer(self, examples: Examples) -> Scorer | None:
        """What `score` would give, without its checks in every epoch. None where the loss is the better guide."""
        raise NotImplementedError

    def _metric(self, scoring: Any) -> Any:
        from sklearn.metrics import check_scoring, get_scorer_names  # slow to import, and seldom needed

        if not callable(scoring) and scoring not in get_scorer_names():
            raise ValueError(
                'scoring must be None, "loss", one of sklearn.metrics.get_scorer_names() or a function of '
                f"(estimator, X, y), not {scoring!r}."
            )
        return check_scoring(scoring=scoring)

    def _metric_targets(self, y: Any) -> Any:
        """y in a form that all of scikit-learn's metrics take."""
        y = dense(SupervisedEstimator._as_targets(self, y))
        return y if y.dtype.isnative else y.astype(y.dtype.newbyteorder())

    def _scorer(self, examples: Examples, X: Any, y: Any) -> Scorer:
        scoring = self.recipe_.scoring
        if scoring is None:
            return self._own_scorer(examples) or super()._scorer(examples, X, y)
        if scoring == "loss":
            return super()._scorer(examples, X, y)
        scorer = self._metric(scoring)
        X, y = take_rows(X, examples.rows), self._metric_targets(take_rows(y, examples.rows))
        weights = {}
        if examples.sample_weight is not None:
            weights["sample_weight"] = take_rows(examples.sample_weight, examples.rows)
        return lambda: (float(scorer(self, X, y, **weights)), 0.0)

    def _as_targets(self, y: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return as_targets(y)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Trains the model. A call that fails changes nothing, and Ctrl-C keeps what has been learned.

        Parameters
        ----------
        X : array, sparse matrix, or pandas, Polars or Arrow table of shape (rows, columns)
            May have missing values, text, categories and dates. It is never changed.
        y : array of shape (rows,) or (rows, outputs)
        sample_weight : array of shape (rows,), optional
            Only the ratios matter. A row of weight zero is left out.
        X_val, y_val, sample_weight_val : optional
            Validation rows, in place of a split of X. The model ends with the weights of its best epoch on them.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Give X_val and y_val together, and sample_weight_val only with them.")
        if self.scoring not in ("auto", "loss", None):
            self._metric(self.scoring)
        y_val = None if y_val is None else self._as_targets(y_val)
        return self._fit(X, self._as_targets(y), sample_weight, X_val, y_val, sample_weight_val=sample_weight_val)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Runs one epoch on these rows, at a constant learning rate and with none held out.

        The first call fixes the scaling and the categories, so its rows should be typical. The arguments are `fit`'s.
        """
        return self._fit(X, self._as_targets(y), sample_weight, partial=True)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The last hidden layer's activations without noise, as (rows, units); the inputs, if there is none."""
        self._require_fitted()
        network = self.network_
        return np.asarray(self._by_blocks(X, network.activations if len(network.layers) > 1 else network.inputs))

    @property
    def loss_(self) -> float:
        """The last epoch's mean training loss."""
        self._require_fitted()
        return self.loss_curve_[-1] if self.loss_curve_ else np.nan

    @property
    def _n_features_out(self) -> int:
        return self.network_.widths[-2]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
