"""What all estimators share: parameters, input handling, the validation split and the call to the trainer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, check_random_state

from auxcore._checks import whole_number
from auxcore._core.matrix import Matrix
from auxcore._rows import RowNumbers, Rows
from auxcore.estimators import arguments, continuing, splitting
from auxcore.estimators.fitted import FittedNetwork
from auxcore.estimators.monitor import Monitor, Scorer, loss_scorer
from auxcore.estimators.recipe import Recipe, is_auto
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.losses import Loss
from auxcore.network import Network
from auxcore.noise import AuxiliaryNeuron
from auxcore.tables import TableEncoder
from auxcore.tables.sources import open_table
from auxcore.training import Callback, Trainer


@dataclass(eq=False, repr=False)
class NetworkEstimator(FittedNetwork):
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
    categorical_features: Any = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = None
    verbose: bool | int = False

    # What only a fresh fit can change, besides the layers and the seed.
    _FIXED_PARAMETERS: ClassVar[tuple[str, ...]] = ("solver", "standardize", "categorical_features")

    # What a subclass decides.

    def _tuned_recipe(self, X: Any, y: Any) -> Recipe:
        """The recipe of ``solver="auto"``."""
        raise NotImplementedError

    def _read_targets(self, y: Any, sample_weight: Any, role: str) -> tuple[Any, Any]:
        """The numeric targets and row weights that the other hooks get. ``role``: "first", "more" or "validation"."""
        return y, sample_weight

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

    def _held_out(self, training: Examples, sample_weight: Any, rows: RowNumbers) -> Examples:
        return training.held_out(rows, sample_weight)

    def _validation(self, examples: Examples) -> Examples | Callable[[Network], float]:
        """What picks the best epoch: examples for their loss, or a score to minimise."""
        return examples

    def _scorer(self, examples: Examples, X: Any, y: Any) -> Scorer:
        """Scores an epoch on validation ``examples``, which were made from the user's X and y."""
        return loss_scorer(self.trainer_, self._validation(examples))

    def _strata(self, y: Any) -> splitting.Strata:
        """The class numbers whose shares the validation split keeps, from the numeric targets."""
        return None

    def _fit_encoder(self, X: Any, rows: Rows, recipe: Recipe, partial: bool) -> TableEncoder:
        return TableEncoder.fit(
            X,
            rows,
            standardize=self.standardize,
            n_bins=recipe.n_bins,
            categorical=self._categorical_columns(),
            partial=partial,
        )

    def _initialise(self, examples: Examples) -> None:
        """A chance to change a new network's weights."""

    def _after_fit(self, training: Examples, validation: Examples | None) -> None:
        """Learns whatever needs the trained network, such as a calibration."""

    # Fitting.

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        partial: bool = False,
        sample_weight_val: Any = None,
        **known: Any,
    ) -> Self:
        """A fit that fails leaves the estimator as it was. One stopped by Ctrl-C keeps what it has learned.

        ``known`` are fitted attributes that the caller supplies, such as the classes.
        """
        for name in ("rescale", "standardize", "warm_start"):
            arguments.check_flag(name, getattr(self, name))
        continues = (partial or self.warm_start) and self.__sklearn_is_fitted__()
        before, steps_before = dict(vars(self)), self.trainer_.steps_taken if continues else 0
        try:
            if not continues:
                for name in [name for name in before if name.endswith("_") and not name.startswith("_")]:
                    delattr(self, name)
            self.__dict__.update(known)
            self._train((X, y, sample_weight), (X_val, y_val, sample_weight_val), continues, partial)
        except BaseException as error:
            trainer = vars(self).get("trainer_")
            has_learned = trainer is not None and trainer.steps_taken > steps_before
            is_in_place = trainer is before.get("trainer_")  # as in partial_fit, whose steps cannot be taken back
            if not has_learned or (isinstance(error, Exception) and not is_in_place):
                self.__dict__.clear()
                self.__dict__.update(before)
            raise
        return self

    def _train(self, data: tuple[Any, ...], validation_data: tuple[Any, ...], continues: bool, partial: bool) -> None:
        (X, given_y, sample_weight), (X_val, y_val, weight_val) = data, validation_data
        n_rows, n_columns = open_table(X).shape
        weight = arguments.row_weights(n_rows, given_y, sample_weight)
        y, weight = self._read_targets(given_y, weight, "more" if continues else "first")
        if not continues:
            arguments.check_mask_length(self.categorical_features, n_columns)
            self.solver_recipe_ = self._tuned_recipe(X, y) if is_auto(self.solver) else Recipe.plain(self.solver)
        self.recipe_ = self.solver_recipe_.overridden_by(self.__dict__, partial)
        seed = self.network_.seed if continues else int(check_random_state(self.random_state).randint(2**31))
        rows, held_out = splitting.weighted_rows(n_rows, weight), None
        if arguments.check_flag("early_stopping", self.recipe_.early_stopping) and X_val is None and not partial:
            rows, held_out = splitting.split(rows, self._strata(y), self.validation_fraction, seed)
        if continues:
            self._continue(partial)
        else:
            self._start(X, y, weight, rows, seed, partial)
        matrix = self._matrix(X)
        training = self._examples(matrix, y, weight, rows)
        earlier = self.weight_seen_ if continues and partial else (0, 0.0)
        self.weight_seen_ = continuing.weigh_against_earlier(training, weight, *earlier)
        validation, scorer = None, None
        if X_val is not None:
            validation = self._given_examples(X_val, y_val, weight_val)
            scorer = self._scorer(validation, X_val, y_val)
        elif held_out is not None:
            validation = self._held_out(training, weight, held_out)
            scorer = self._scorer(validation, X, given_y)
        if not continues:
            self._initialise(training)
        try:
            self._run(training, scorer, partial)
            self._after_fit(training, validation)
        except KeyboardInterrupt:
            self._after_fit(arguments.few_of(training), validation and arguments.few_of(validation))
            raise

    def _categorical_columns(self) -> list[str | int]:
        return arguments.categorical_columns(self.categorical_features)

    def _given_examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        try:
            matrix = self._matrix(X, "X_val")
            y, weight = self._read_targets(y, arguments.row_weights(matrix.n_rows, y, sample_weight), "validation")
            examples = self._examples(matrix, y, weight, None)
            examples.check(self.network_._model, self.trainer_.loss)
        except ValueError as error:
            raise ValueError(f"In the validation set: {error}") from error
        return examples

    def _fixed_parameters(self) -> dict[str, Any]:
        seed = int(self.random_state) if isinstance(self.random_state, Integral) else None
        fixed = {name: getattr(self, name) for name in self._FIXED_PARAMETERS}
        return fixed | {"categorical_features": self._categorical_columns(), "random_state": seed}

    def _start(self, X: Any, y: Any, sample_weight: Any, rows: Rows, seed: int, partial: bool) -> None:
        self.fixed_parameters_ = self._fixed_parameters()
        self.encoder_ = self._fit_encoder(X, rows, self.recipe_, partial)
        self.n_features_in_ = self.encoder_.n_features
        if self.encoder_.has_names and all(isinstance(name, str) for name in arguments.column_labels(X)):
            self.feature_names_in_ = np.array(list(self.encoder_.column_kinds), dtype=object)
        self._learn_targets(y, rows, sample_weight, partial)
        self._build(seed)
        self.loss_curve_, self.validation_scores_ = [], None

    def _build(self, seed: int, weights: Any = None) -> None:
        recipe, columns = self.recipe_, self.encoder_.column_transform
        self.network_ = Network(
            columns.n_inputs,
            self._layers(recipe),
            self._input_noise(recipe),
            seed,
            transform=None if columns.is_identity else columns,
            weights=weights,
        )
        self.trainer_ = Trainer(self.network_, **self._trainer_settings())

    def _trainer_settings(self) -> dict[str, Any]:
        recipe = self.recipe_
        return {
            "optimizer": recipe.build_optimizer(),
            "loss": self._loss(recipe),
            "batch_size": recipe.batch_size,
            "max_norm": recipe.max_norm,
            "average_weights": recipe.average_weights,
            "marginalize": arguments.check_flag("marginalize", getattr(self, "marginalize", False)),
        }

    def _continue(self, partial: bool) -> None:
        """Goes on in a copy that has the present parameters, or, where partial_fit changes none, in place."""
        old, layers = self.trainer_, self._layers(self.recipe_)
        continuing.refuse_changes(self.fixed_parameters_, self._fixed_parameters(), old.network, layers)
        if not (partial and continuing.is_same(old, layers, self._input_noise(self.recipe_), self._trainer_settings())):
            self._build(old.network.seed, old.network.get_weights())
            continuing.carry_over(old, self.trainer_)
            self.loss_curve_ = list(self.loss_curve_)  # A fit that fails gets the old list back.

    def _run(self, training: Examples, scorer: Scorer | None, partial: bool) -> None:
        recipe = self.recipe_
        epochs = whole_number("max_iter", recipe.max_iter)
        patience: float = math.inf
        if recipe.n_iter_no_change not in (None, math.inf):
            limit = whole_number("n_iter_no_change", recipe.n_iter_no_change)
            is_asked_for = is_auto(self.early_stopping) and not is_auto(self.n_iter_no_change)
            patience = limit if recipe.early_stopping or is_asked_for else math.inf
        callbacks = arguments.as_callbacks(self.callbacks)
        monitor = Monitor(self, scorer, patience)
        self.trainer_.fit(
            training,
            epochs=1 if partial else epochs,
            schedule=None if partial else recipe.schedule,
            validation=None if scorer is None else monitor.validate,
            column_decay=0.0 if partial else recipe.column_decay * recipe.weight_decay,
            time_limit=self.time_limit,
            callbacks=[monitor.record, *callbacks],
            progress=bool(self.verbose) and not partial,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = bool(self.standardize)
        return tags
