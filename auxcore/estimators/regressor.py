"""`AuxMLPRegressor`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from auxcore._checks import number, one_of, whole_number
from auxcore._core.matrix import Matrix
from auxcore._rows import RowNumbers, Rows, row_blocks
from auxcore.estimators.docstrings import with_shared_docs
from auxcore.estimators.monitor import Scorer
from auxcore.estimators.recipe import Recipe
from auxcore.estimators.supervised import SupervisedEstimator
from auxcore.estimators.uncertainty import RegressionUncertainty
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.losses import Loss
from auxcore.tables import TargetScaler
from auxcore.tables.targets import as_target_numbers, value_range

LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson")


@with_shared_docs
@dataclass(eq=False, repr=False, kw_only=True)
class AuxMLPRegressor(RegressionUncertainty, RegressorMixin, SupervisedEstimator):
    """A noise-regularised multi-layer perceptron for regression, with one output or many.

    It takes raw tables: scaling, missing values, categories and dates are handled inside, as is the targets' scale.

    Parameters
    ----------
    {parameters}
    {supervised_parameters}
    loss : {"squared_error", "absolute_error", "huber", "quantile", "poisson"}
        They predict the mean, the median, a mean that outliers barely move, a quantile, and the positive mean of a
        target that is never negative.
    quantile : float
        The level of the quantile loss, between 0 and 1.
    huber_delta : float
        The error at which the Huber loss turns linear, in robust standard deviations of the target; with
        ``standardize=False``, in the target's own units.
    marginalize : bool
        Integrate the last hidden layer's dropout out of the squared error, in place of sampling it.

    Attributes
    ----------
    target_scaler_ : TargetScaler
        The targets' shift and scale. ``loss_curve_`` and ``coefs_`` are for the scaled targets.
    uncertainty_ : dict
        The observation noise and the calibration of `predict_interval`.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from auxcore import AuxMLPRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> AuxMLPRegressor(loss="quantile", quantile=0.9, random_state=0).fit(X, y).predict(X[:2]).shape
    (2,)
    """

    loss: str = "squared_error"
    quantile: float = 0.5
    huber_delta: float = 1.0
    marginalize: bool = False

    _FIXED_PARAMETERS: ClassVar[tuple[str, ...]] = (*SupervisedEstimator._FIXED_PARAMETERS, "loss")

    def _read_targets(self, y: Any, sample_weight: Any, role: str) -> tuple[Any, Any]:
        one_of("loss", self.loss, LOSSES)
        if y.dtype.kind in "mM":
            raise ValueError(f"y holds times ({y.dtype}). Turn them into numbers in a unit of your choice.")
        try:
            y = as_target_numbers(y)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers, none missing; for labels use AuxMLPClassifier. {error}") from None
        if self.loss == "poisson" and (least := value_range(y)[0]) < 0:
            raise ValueError(f"The Poisson loss needs a y that is never negative, but it has {least:g}.")
        return y, sample_weight

    def _learn_targets(self, y: Any, rows: Rows, sample_weight: Any, partial: bool) -> None:
        self.target_scaler_ = TargetScaler.fit(
            y,
            rows,
            sample_weight=sample_weight,
            standardize=self.standardize,
            center=self.loss != "poisson",
            robust=self.loss != "squared_error",
            partial=partial,
        )
        self.target_shape_ = y.shape[1:]

    def _layers(self, recipe: Recipe) -> list[Layer]:
        output = Layer(len(self.target_scaler_.scale), "exp" if self.loss == "poisson" else "identity")
        return [*self._hidden_layers(recipe), output]

    def _loss(self, recipe: Recipe) -> Loss:
        quantile = number("quantile", self.quantile, below=1, above_low=True)
        delta = number("huber_delta", self.huber_delta, above_low=True)
        if self.loss == "absolute_error":
            return Loss("quantile", quantile=0.5)
        return Loss("squared" if self.loss == "squared_error" else self.loss, delta, quantile)

    def _own_scorer(self, examples: Examples) -> Scorer | None:
        if self.loss != "squared_error":
            return None

        def blocks() -> Iterator[tuple[RowNumbers, NDArray[np.float64]]]:
            for rows in row_blocks(examples.row_numbers(), self.n_outputs_):
                yield rows, examples.targets_of(rows).astype(np.float64)

        total = sum(examples.weights_of(rows).sum() for rows in row_blocks(examples.row_numbers()))

        def average(term: Callable[[RowNumbers, NDArray[np.float64]], Any]) -> NDArray[np.float64]:
            sums = ((term(rows, truth) * examples.weights_of(rows)[:, None]).sum(axis=0) for rows, truth in blocks())
            return np.asarray(sum(sums) / total)

        mean = average(lambda _, truth: truth)
        variance = average(lambda _, truth: (truth - mean) ** 2)
        largest = reduce(np.maximum, (np.square(truth).max(axis=0) for _, truth in blocks()))
        variance[variance < 1e-12 * largest + 1e-300] = 1  # R² is undefined for a constant

        def r2() -> tuple[float, float]:
            errors = average(lambda rows, truth: (self.network_.predict(examples.X, rows) - truth) ** 2)
            return 1 - float((errors / variance).mean()), 0.0

        return r2

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if not self.n_outputs_ == len(self.target_scaler_.scale) == np.prod(self.target_shape_):
            raise ValueError("its targets do not match its network")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _examples(self, X: Matrix, y: Any, sample_weight: Any, rows: Rows | None) -> Examples:
        # Without ``rows``, those of weight zero are read too.
        targets, transform = self.target_scaler_.as_read(y, None if rows is None else sample_weight)
        return Examples(X, Matrix(targets, "y"), sample_weight, rows=rows, target_transform=transform)

    def _in_target_units(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        return self.target_scaler_.inverse_transform(outputs).reshape(*outputs.shape[:-1], *self.target_shape_)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predictions as (rows,) or (rows, outputs), from one pass without noise.

        With ``return_std``, also the standard deviation of a new target about each, observation noise included;
        `predict_uncertainty` gives its parts.
        """
        if return_std:
            state = self._current_calibration()
            return self._by_blocks(X, lambda matrix: self._spread(matrix, state)[:2], self._spread_width)
        return self._by_blocks(X, lambda matrix: self._in_target_units(self.network_.predict(matrix)), self.n_outputs_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of `predict`, averaged over the outputs."""
        return float(super().score(X, self._metric_targets(y), sample_weight))

    def sample(self, X: Any, n_samples: int = 50) -> NDArray[np.float64]:
        """Predictions with fresh noise, as (n_samples, rows) or (n_samples, rows, outputs)."""
        matrix = self._matrix(X)
        samples, done = np.empty((whole_number("n_samples", n_samples), matrix.n_rows, *self.target_shape_)), 0
        for rows, block in self.network_.sample_blocks(matrix, n_samples):
            samples[done : done + len(block), rows] = self._in_target_units(block)
            done = (done + len(block)) % n_samples
        return samples
