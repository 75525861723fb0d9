"""The estimators' uncertainty methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from auxcore._checks import number
from auxcore._core.matrix import Matrix
from auxcore.estimators.arguments import row_weights
from auxcore.examples import Examples
from auxcore.uncertainty import calibration
from auxcore.uncertainty.calibration import Calibration
from auxcore.uncertainty.sampling import N_SAMPLES, ClassUncertainty, Floats, class_uncertainty, model_variance

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from auxcore.estimators.supervised import SupervisedEstimator as _Estimator
    from auxcore.tables import TargetScaler
else:
    _Estimator = object  # The mixins must stand before scikit-learn's, and the estimator after them.


_SPREAD_ARRAYS = 8  # about as many arrays of the outputs' shape as a spread is worked out in


class Spread(NamedTuple):
    """A regressor's predictions and their standard deviations, with ``std**2 = model_std**2 + noise_std**2``."""

    mean: Floats
    std: Floats
    model_std: Floats
    noise_std: Floats


class RegressionUncertainty(_Estimator):
    """A mixin of `AuxMLPRegressor`, whose attributes it uses."""

    uncertainty_: Calibration | None
    target_scaler_: TargetScaler

    def _in_target_units(self, outputs: NDArray[Any]) -> Floats:
        raise NotImplementedError

    def predict_uncertainty(self, X: Any, n_samples: int = N_SAMPLES) -> Spread:
        """The predictions, with the standard deviation of a new target about each and its two parts.

        Parameters
        ----------
        X : as for `predict`
        n_samples : int
            Draws of the noise that has no closed form, which is all but the last hidden layer's dropout.

        Returns
        -------
        mean, std, model_std, noise_std : arrays shaped like `predict`'s
            ``model_std`` is the spread of `sample`, and ``noise_std`` is the observation noise beyond it.
        """
        state = self._current_calibration()
        return Spread(*self._by_blocks(X, lambda matrix: self._spread(matrix, state, n_samples), self._spread_width))

    @property
    def _spread_width(self) -> int:
        return _SPREAD_ARRAYS * self.n_outputs_

    def _spread(self, matrix: Matrix, state: Calibration, n_samples: int = N_SAMPLES) -> Spread:
        means = self.network_.predict(matrix)
        model = model_variance(self.network_, matrix, means.astype(np.float64), n_samples)
        noise = state["noise_level"] * calibration.shape_of(state, matrix)
        mean = self._in_target_units(means)
        stds = (np.sqrt(variance) * self.target_scaler_.scale for variance in (model + noise, model, noise))
        return Spread(mean, *(std.reshape(mean.shape) for std in stds))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Floats, Floats]:
        """Bounds that hold a new row's target with probability ``coverage``, for each output separately.

        They are split conformal intervals, from the validation rows of the last fit or the rows given to `calibrate`.

        Returns
        -------
        lower, upper : arrays shaped like `predict`'s
        """
        coverage = number("coverage", coverage, below=1, above_low=True)
        state = self._current_calibration()
        if state["scores"] is None:
            raise ValueError(
                "predict_interval needs held-out rows, and the last training kept none that the model has never "
                "trained on. Call calibrate(X, y) with such rows, or fit afresh with early_stopping=True or X_val."
            )
        quantile = calibration.conformal_quantile(state["scores"], coverage)

        def bounds(matrix: Matrix) -> tuple[Floats, Floats]:
            means = self.network_.predict(matrix).astype(np.float64)
            variance = model_variance(self.network_, matrix, means) if state["model_weight"].any() else 0.0
            half = quantile * calibration.widths(state, calibration.shape_of(state, matrix), variance)
            # Rounding must not push tied targets outside.
            half += np.finfo(np.float32).eps * (np.abs(means) + half)
            lower = np.maximum(means - half, 0) if self.trainer_.loss.name == "poisson" else means - half
            return self._in_target_units(lower), self._in_target_units(means + half)

        lower, upper = self._by_blocks(X, bounds, self._spread_width)
        return lower, upper

    def calibrate(self, X: Any, y: Any) -> Self:
        """Sets the intervals and the observation noise from rows that the model has not been trained on.

        They replace the validation rows, until the next training. The predictions do not change.
        """
        matrix, state = self._matrix(X), self._calibration()
        y = self._as_targets(y)
        row_weights(matrix.n_rows, y, None)
        examples = self._examples(matrix, *self._read_targets(y, None, "validation"), None)
        examples.check(self.network_._model, self.trainer_.loss)
        self.uncertainty_ = calibration.recalibrated(state, self.network_, examples)
        return self

    def _predicts_a_bound(self) -> bool:
        return self.trainer_.loss.name == "quantile" and self.trainer_.loss.quantile != 0.5

    def _after_fit(self, training: Examples, validation: Examples | None) -> None:
        if self._predicts_a_bound():
            self.uncertainty_ = None
            return
        earlier, epochs = vars(self).get("uncertainty_"), vars(self).get("n_iter_", 0)
        if earlier is None and len(self.loss_curve_) > epochs and validation and validation.X is training.X:
            validation = None  # Nothing records which rows the earlier epochs trained on.
        self.uncertainty_ = calibration.after_training(self.network_, training, validation, epochs, earlier)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if vars(self).get("uncertainty_") is not None:
            calibration.check(vars(self)["uncertainty_"], self.network_)

    def _calibration(self) -> Calibration:
        self._ready_encoder()
        if self._predicts_a_bound():
            raise ValueError(
                f"This model predicts the {self.trainer_.loss.quantile} quantile, which is a bound and not a centre "
                "with a spread about it. For error bars, fit another loss, or a second model for the other bound."
            )
        state: Calibration | None = vars(self).get("uncertainty_")
        if state is None:
            raise ValueError("The last fit was stopped before it had measured the model's errors. Fit again.")
        if state["shape"] is not None:
            state["shape"]["network"].n_threads = self.network_.n_threads
        return state

    def _current_calibration(self) -> Calibration:
        state = self._calibration()
        if state["weights_checksum"] != calibration.weights_checksum(self.network_):
            raise ValueError("The weights have changed since the model's errors were measured. Call calibrate(X, y).")
        return state


class ClassificationUncertainty(_Estimator):
    """A mixin of `AuxMLPClassifier`, whose attributes it uses."""

    classes_: NDArray[Any]
    multilabel_: bool

    def predict_uncertainty(self, X: Any, n_samples: int = N_SAMPLES, seed: int = 0) -> ClassUncertainty:
        """Monte Carlo predictions, in memory that does not grow with ``n_samples``. The seed fixes the noise.

        Returns
        -------
        probabilities : array of shape (rows, classes)
            The mean of the sampled probabilities.
        most_frequent_class : array shaped like `predict`'s
            The class that wins the most samples.
        entropy : array of shape (rows,), or (rows, labels) if multi-label
            Of ``probabilities``, in nats: all the doubt about a row.
        mutual_information : array shaped like ``entropy``
            The part of it that comes from the samples' disagreeing with each other.
        """

        def summaries(matrix: Matrix) -> ClassUncertainty:
            result = class_uncertainty(self.network_, matrix, n_samples, seed)
            if self.multilabel_:
                return result
            return result._replace(most_frequent_class=self.classes_[result.most_frequent_class])

        return ClassUncertainty(*self._by_blocks(X, summaries, _SPREAD_ARRAYS * self.n_outputs_))
