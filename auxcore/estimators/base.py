"""What all estimators share: parameters, input handling, the validation split and the call to the trainer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from auxcore._checks import number
from auxcore._core.matrix import Matrix
from auxcore.estimators.recipe import Recipe, is_auto
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.losses import Loss
from auxcore.network import Network
from auxcore.noise import AuxiliaryNeuron
from auxcore.tables import TableEncoder
from auxcore.tables.sources import open_table
from auxcore.training import Callback, History, Trainer

Rows = NDArray[np.int64]


@dataclass(eq=False, repr=False)
class NetworkEstimator(BaseEstimator):
    """Subclasses fill in the methods under "What a subclass decides". "auto" takes a value from the solver's recipe."""

    hidden_layer_sizes: Any = "auto"
    activation: str = "auto"
    _: KW_ONLY
    solver: str = "auto"
    dropout: Any = "auto"
    noise_std: Any = "auto"
    input_dropout: Any = "auto"
    input_noise_std: Any = "auto"
    rescale: bool = True
    learning_rate_init: float | str = "auto"
    batch_size: int | str = "auto"
    max_iter: int | str = "auto"
    schedule: Any = "auto"
    weight_decay: float | str = "auto"
    max_norm: float | str | None = "auto"
    average_weights: bool | float | str = "auto"
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: int | str | None = "auto"
    time_limit: float | None = None
    callbacks: Sequence[Callback] | None = None
    standardize: bool = True
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = None
    verbose: bool | int = False

    # Fitted attributes that older model files lack, with the values that keep those models as they were.
    _ADDED_ATTRIBUTES: ClassVar[dict[str, Any]] = {}

    # What a subclass decides.

    def _tuned_recipe(self, X: Any, y: Any) -> Recipe:
        """The recipe of ``solver="auto"``."""
        raise NotImplementedError

    def _learn_targets(self, y: Any, rows: Rows, sample_weight: Any, partial: bool) -> None:
        """Sets the fitted attributes that describe the targets, from the training rows."""

    def _layers(self, recipe: Recipe) -> list[Layer]:
        raise NotImplementedError

    def _input_noise(self, recipe: Recipe) -> list[AuxiliaryNeuron]:
        columns = self.encoder_.column_transform
        return recipe.input_noise(self.rescale, columns.source, columns.n_columns)

    def _loss(self, recipe: Recipe) -> Loss | None:
        return None

    def _examples(self, X: Matrix, y: Any, sample_weight: Any, rows: Rows | None) -> Examples:
        raise NotImplementedError

    def _validation(self, examples: Examples) -> Examples | Callable[[Network], float]:
        """What picks the best epoch: examples for their loss, or a score to minimise."""
        return examples

    def _strata(self, y: Any) -> Any:
        """Labels whose shares the validation split keeps."""
        return None

    def _fit_encoder(self, X: Any, rows: Rows, recipe: Recipe, partial: bool) -> TableEncoder:
        return TableEncoder.fit(X, rows, standardize=self.standardize, n_bins=recipe.n_bins, partial=partial)

    def _initialise(self, examples: Examples) -> None:
        """A chance to change a new network's weights."""

    def _after_fit(self, training: Examples, validation: Examples | None) -> None:
        """Learns whatever needs the trained network, such as a calibration."""

    def _check_loaded(self) -> None:
        """Raises if the parts that came from a model file do not belong together."""
        if self.trainer_.network is not self.network_ or not isinstance(self.recipe_, Recipe):
            raise ValueError("its trainer or recipe is not the model's")
        if self.encoder_.column_transform.n_inputs != self.network_.n_inputs:
            raise ValueError("its columns do not match its network")

    # Fitting.

    def _fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_val: Any = None, y_val: Any = None, partial: bool = False
    ) -> Self:
        """A fit that fails leaves the estimator as it was. One stopped by Ctrl-C keeps what it has learned."""
        before = dict(vars(self))
        try:
            self._train(X, y, sample_weight, X_val, y_val, partial)
        except BaseException as error:
            if isinstance(error, Exception) or not hasattr(self, "trainer_") or not self.trainer_.steps_taken:
                self.__dict__.clear()
                self.__dict__.update(before)
            raise
        return self

    def _train(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, partial: bool) -> None:
        continues = (partial or self.warm_start) and self.__sklearn_is_fitted__()
        if not continues:
            for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
                delattr(self, name)
        n_rows = open_table(X).shape[0]
        if y is not None and len(y) != n_rows:
            raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}.")
        if not continues:
            self.recipe_ = self._tuned_recipe(X, y) if is_auto(self.solver) else Recipe.plain(self.solver)
        recipe = self.recipe_ = self.recipe_.overridden_by(self.get_params(deep=False))
        seed = self.network_.seed if continues else int(check_random_state(self.random_state).randint(2**31))
        rows, held_out = np.arange(n_rows, dtype=np.int64), None
        if recipe.early_stopping and X_val is None and not partial:
            rows, held_out = self._split(n_rows, self._strata(y), seed)
        if not continues:
            self._start(X, y, sample_weight, rows, seed, partial)
        matrix = Matrix(self._encode(X))
        training = self._examples(matrix, y, sample_weight, rows)
        validation = None
        if X_val is not None:
            validation = self._examples(Matrix(self._encode(X_val), "X_val"), y_val, None, None)
        elif held_out is not None:
            validation = self._examples(matrix, y, sample_weight, held_out)
        if not continues:
            self._initialise(training)
        self.network_.n_threads = self.n_threads
        self.trainer_.optimizer = recipe.build_optimizer()
        self._run(training, validation, partial)
        self._after_fit(training, validation)

    def _split(self, n_rows: int, strata: Any, seed: int) -> tuple[Rows, Rows | None]:
        """A systematic sample of the shuffled rows, sorted by stratum. A stratum's first row always trains."""
        fraction = number("validation_fraction", self.validation_fraction, below=1, above_low=True)
        order = np.random.default_rng(seed).permutation(n_rows)
        held = np.diff(np.floor(fraction * np.arange(n_rows + 1) + 1e-9)) > 0
        if strata is not None:
            order = order[np.argsort(strata[order], kind="stable")]
            held[1:] &= strata[order[1:]] == strata[order[:-1]]
        return np.sort(order[~held]), np.sort(order[held]) if held.any() else None

    def _start(self, X: Any, y: Any, sample_weight: Any, rows: Rows, seed: int, partial: bool) -> None:
        recipe = self.recipe_
        self.encoder_ = self._fit_encoder(X, rows, recipe, partial)
        self.n_features_in_ = self.encoder_.n_features
        if self.encoder_.has_names:
            self.feature_names_in_ = np.array(list(self.encoder_.column_kinds), dtype=object)
        self._learn_targets(y, rows, sample_weight, partial)
        columns = self.encoder_.column_transform
        self.network_ = Network(
            columns.n_inputs,
            self._layers(recipe),
            self._input_noise(recipe),
            seed,
            transform=None if columns.is_identity else columns,
        )
        self.trainer_ = Trainer(
            self.network_,
            recipe.build_optimizer(),
            loss=self._loss(recipe),
            batch_size=recipe.batch_size,
            max_norm=recipe.max_norm,
            average_weights=recipe.average_weights,
            marginalize=getattr(self, "marginalize", False),
        )
        self.loss_curve_: list[float] = []
        self.validation_scores_: list[float] = []
        self.n_iter_ = 0

    def _run(self, training: Examples, validation: Examples | None, partial: bool) -> None:
        recipe, earlier_epochs = self.recipe_, len(self.loss_curve_)
        self.loss_curve_, self.validation_scores_ = list(self.loss_curve_), list(self.validation_scores_)

        def record(history: History) -> None:
            self.loss_curve_.append(history.loss[-1])
            self.validation_scores_ += history.validation[-1:]
            self.n_iter_ = earlier_epochs + history.epoch
            self.best_epoch_ = history.best_epoch and earlier_epochs + history.best_epoch

        self.trainer_.fit(
            training,
            epochs=1 if partial else recipe.max_iter,
            schedule=None if partial else recipe.schedule,
            validation=None if validation is None else self._validation(validation),
            patience=recipe.n_iter_no_change if validation is not None and recipe.early_stopping else None,
            time_limit=self.time_limit,
            callbacks=[record, *(self.callbacks or ())],
            progress=bool(self.verbose),
        )

    # Using the fitted network.

    def __sklearn_is_fitted__(self) -> bool:
        return "network_" in vars(self)

    def _require_fitted(self) -> None:
        if "network_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _encode(self, X: Any) -> Any:
        """X as the matrix that ``network_`` takes."""
        self._require_fitted()
        return self.encoder_.encode(X)

    @property
    def coefs_(self) -> list[NDArray[np.float32]]:
        """Each layer's (inputs, units) weights with dropout's scaling folded in, for ``network_.inputs(X)``."""
        return [weights for weights, _ in self.network_.get_weights(expected=True)]

    @property
    def intercepts_(self) -> list[NDArray[np.float32]]:
        return [bias for _, bias in self.network_.get_weights(expected=True)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = bool(self.standardize)
        return tags
