"""`DenoisingAutoencoder`: auxiliary neurons on the input, and the clean input as the target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit
from sklearn.utils import Tags

from auxcore._checks import number, one_of, whole_number
from auxcore._core.matrix import Matrix, Transform
from auxcore._rows import RowNumbers, Rows, all_rows, row_blocks
from auxcore.columns import ColumnTransform
from auxcore.estimators.docstrings import with_shared_docs
from auxcore.estimators.recipe import Recipe, is_auto
from auxcore.estimators.reconstructing import (
    ReconstructingEstimator,
    as_targets,
    changed,
    epochs_for,
    input_blocks,
    mean_input,
)
from auxcore.examples import Examples, check_cells
from auxcore.layers import Layer
from auxcore.losses import Loss
from auxcore.network import Network
from auxcore.noise import AuxiliaryNeuron
from auxcore.tables import TableEncoder
from auxcore.tables.decoding import column_of_input, decode, given_cells
from auxcore.tables.scaling import MOSTLY_ZERO
from auxcore.tables.sources import open_table
from auxcore.uncertainty.calibration import conformal_rank

_OUTPUT_OF_LOSS = {"squared": "identity", "cross_entropy": "sigmoid"}
_GROSS_ERROR = 4.0  # In spreads. Beyond it the loss is linear, so that one wild cell cannot take over training.
_IMPUTATION_PASSES = 4
_VALIDATION_CELLS = 2**20
_CONSTANT_SPREAD = 1e-5  # of a constant's size: far above float32's rounding, and below any change that was meant


@with_shared_docs
@dataclass(eq=False, repr=False, kw_only=True)
class DenoisingAutoencoder(ReconstructingEstimator):
    """Learns to restore rows from corrupted copies: for denoising, features, anomaly detection and imputation.

    ``hidden_layer_sizes`` lists all hidden layers, encoder and decoder; the narrowest is the code. The corruption is
    ``input_noise_std`` and then ``input_dropout``, which masks cells and is never rescaled.

    Parameters
    ----------
    code_size : int or "auto"
        The width of the code, in place of the narrowest layer's own.
    loss : {"squared", "cross_entropy"}
        Cross-entropy suits pixels and flags. It needs inputs from 0 to 1, which ``standardize`` arranges.
    false_alarm_rate : float
        The share of ordinary rows whose error may exceed ``threshold_``.
    {parameters}

    Attributes
    ----------
    threshold_ : float or None
        From the held-out rows of the last fit, or from `calibrate`. None if there were none.
    code_layer_ : int
        The code's place in ``network_.layers``.
    constant_inputs_, error_weights_ : ndarray
        Which inputs never varied in training, and the factor on each input's squared error, which is large for those.
    {attributes}
    """

    code_size: int | str = "auto"
    loss: str = "squared"
    false_alarm_rate: float = 0.01

    _FIXED_PARAMETERS: ClassVar[tuple[str, ...]] = (*ReconstructingEstimator._FIXED_PARAMETERS, "loss", "code_size")

    def _code_size(self, default: int) -> int:
        return default if is_auto(self.code_size) else whole_number("code_size", self.code_size)

    def _tuned_recipe(self, X: Any, y: Any) -> Recipe:
        data = open_table(X)
        n_rows, n_columns = data.shape
        code = self._code_size(32 if n_columns <= 128 else 64)
        width = max(int(np.clip(8 * n_columns, 128, 512)), 2 * code)
        batch_size = int(np.clip(n_rows // 16, 16, 128))
        return Recipe(
            (width, code, width),
            input_dropout=0.15,
            input_noise_std=0.0 if sparse.issparse(data) else 0.2,  # Gaussian noise would make sparse rows dense.
            learning_rate_init=3e-3,
            steady_rate=5e-4,
            schedule="one_cycle",
            batch_size=batch_size,
            max_iter=epochs_for(n_rows, batch_size, 8000, 1, 200),
            early_stopping=True,
            n_iter_no_change=None,
        )

    def _fit_encoder(self, X: Any, rows: Rows, recipe: Recipe, partial: bool) -> TableEncoder:
        one_of("loss", self.loss, _OUTPUT_OF_LOSS)
        self._checked_rate()
        encoder = super()._fit_encoder(X, rows, recipe, partial)
        if self.loss == "cross_entropy" and self.standardize:
            encoder.column_transform = _from_0_to_1(Matrix(encoder.encode(X)), encoder.column_transform, rows)
        return encoder

    def _code_layer(self) -> int:
        if not (layers := self.recipe_.hidden_layers(self.rescale)):
            raise ValueError("An autoencoder needs a hidden layer to hold its code, but hidden_layer_sizes is empty.")
        return int(np.argmin([layer.units for layer in layers]))

    def _layers(self, recipe: Recipe) -> list[Layer]:
        layers, at = recipe.hidden_layers(self.rescale), self.code_layer_
        units = self._code_size(layers[at].units)
        # No unit of a tanh code dies, and it is bounded, so that a gross outlier cannot be copied to the output.
        is_bottleneck = is_auto(self.activation) and 0 < at < len(layers) - 1
        layers[at] = Layer(units, "tanh" if is_bottleneck else layers[at].activation, layers[at].noise)
        return [*layers, Layer(self.encoder_.column_transform.n_inputs, _OUTPUT_OF_LOSS[self.loss])]

    def _input_noise(self, recipe: Recipe) -> list[AuxiliaryNeuron]:
        return recipe.input_noise(None, column_of_input(self.encoder_), self.n_features_in_)

    def _loss(self, recipe: Recipe) -> Loss | None:
        is_tuned = is_auto(self.solver) and self.standardize and self.loss == "squared"
        return Loss("huber", _GROSS_ERROR) if is_tuned else None

    def _examples(self, X: Matrix, y: Any, sample_weight: Any, rows: Rows | None) -> Examples:
        bounds = {"low": 0, "high": 1} if self.trainer_.loss.takes_raw_scores and self.standardize else {}
        targets = as_targets(self.encoder_.column_transform, fill=np.nan, **bounds)
        return Examples(X, X, rows=rows, target_transform=targets, missing_targets=targets is not None)

    def _initialise(self, examples: Examples) -> None:
        self.error_weights_ = np.ones(self.network_.n_inputs)
        self.constant_inputs_ = self._constant_inputs(examples)
        weights, is_sigmoid = self.network_.get_weights(), self.trainer_.loss.takes_raw_scores
        if is_auto(self.solver):  # The output starts at the mean row, or else the code would saturate to supply it.
            mean = mean_input(examples, self.encoder_.column_transform, _GROSS_ERROR)
            weights[-1][1][:] = logit(np.clip(mean, 1e-3, 1 - 1e-3)) if is_sigmoid else mean
        # A constant column starts with no weights. Its gradient is then 0, so any error there is a real change.
        weights[0][0][self.constant_inputs_] = 0
        weights[-1][0][:, self.constant_inputs_] = 0
        weights[-1][1][self.constant_inputs_] = -30 if is_sigmoid else 0
        self.network_.set_weights(weights)

    def _nonzero_counts(self, examples: Examples) -> NDArray[np.intp]:
        blocks = input_blocks(examples.X, self.encoder_.column_transform, examples.row_numbers())
        return np.asarray(sum(np.count_nonzero(block, axis=0) for block in blocks))

    def _constant_inputs(self, examples: Examples) -> NDArray[np.bool_]:
        """Scaled numbers that are always 0, unless they share a unit with a mostly-zero block, as blank pixels do."""
        columns = self.encoder_.column_transform
        if not self.standardize or sparse.issparse(examples.X.source):
            return np.zeros(columns.n_inputs, bool)
        counts = self._nonzero_counts(examples)
        varying = counts[(counts > 0) & ~columns.indicator]
        is_block = varying.sum() < (1 - MOSTLY_ZERO) * examples.n_rows * len(varying)
        return np.asarray((counts == 0) & ~columns.indicator & ((columns.shift != 0) | ~is_block))

    def _validation(self, examples: Examples) -> Callable[[Network], float]:
        """The error under one fixed corruption. The error on clean rows would favour a network that only copies."""
        columns = self.encoder_.column_transform
        rows = examples.row_numbers()[: max(1, _VALIDATION_CELLS // columns.n_inputs)]
        check_cells(examples.X, Transform(columns), examples.row_numbers())
        X, clean = examples.X.source[rows], examples.X.transformed(Transform(changed(columns, fill=np.nan)), rows)

        def error(network: Network) -> float:
            errors = np.minimum(np.abs(network.sample(X, 1, seed=0)[0] - clean), limit)
            return float(np.nansum(errors**2, dtype=np.float64)) / len(rows)

        limit = _GROSS_ERROR if self.standardize else np.inf  # One wild cell must not choose the epoch.
        return error

    def _after_fit(self, training: Examples, validation: Examples | None) -> None:
        for examples in training, validation:
            if examples is not None and self.constant_inputs_.any():
                self.constant_inputs_ = self.constant_inputs_ & (self._nonzero_counts(examples) == 0)
        self.error_weights_ = np.where(self.constant_inputs_, _CONSTANT_SPREAD**-2, 1.0)
        self.threshold_ = None if validation is None else self._threshold(validation.X, validation.row_numbers())

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The codes, as (rows, code size)."""
        return self._codes(X)

    def inverse_transform(self, X: Any) -> NDArray[Any]:
        """The rows that the codes X stand for, in the columns' own units."""
        self._require_fitted()
        decoder, codes = self._without_noise(slice(self.code_layer_ + 1, None)), Matrix(X)
        return self._decoded(decoder, codes)

    def reconstruct(self, X: Any) -> NDArray[Any]:
        """X restored, in its own units: floats, or objects if the table has categories or dates."""
        return np.asarray(self._by_blocks(X, lambda matrix: self._decoded(self.network_, matrix)))

    def impute(self, X: Any) -> NDArray[Any]:
        """A copy of X, laid out as by `reconstruct`, with only its missing cells replaced."""
        network, data = self._without_noise(slice(None)), open_table(X)
        return np.asarray(self._by_blocks(data, lambda matrix: self._imputed(network, data, matrix), self.n_outputs_))

    def _imputed(self, network: Network, data: Any, matrix: Matrix) -> NDArray[Any]:
        """The rows of ``data`` that ``matrix`` encodes."""
        cells, missing = given_cells(self.encoder_, data, slice(matrix.first_row, matrix.first_row + matrix.n_rows))
        columns = self.encoder_.column_transform
        matrix.check_cells(Transform(columns))
        with_gaps = Transform(changed(columns, fill=np.nan))
        for rows in row_blocks(np.flatnonzero(missing.any(axis=1)), self.network_.n_inputs):
            given = matrix.transformed(with_gaps, rows)
            guess = np.zeros_like(given)
            # A gap starts as a typical value, which the network half believes; each pass sheds some of that belief.
            for _ in range(_IMPUTATION_PASSES):
                guess = network.predict(np.where(np.isnan(given), guess, given))
            cells[rows] = np.where(missing[rows], decode(self.encoder_, guess), cells[rows])
        return cells

    def _decoded(self, network: Network, X: Matrix) -> NDArray[Any]:
        cells = np.empty((X.n_rows, self.n_features_in_), np.float64 if self.encoder_.is_numeric else object)
        for rows in row_blocks(all_rows(X.n_rows), self.network_.n_inputs):
            cells[rows] = decode(self.encoder_, network.predict(X, rows))
        return cells

    def reconstruction_error(self, X: Any, per_column: bool = False, scaled: bool = True) -> NDArray[np.float64]:
        """Each row's mean squared error over the cells that it has; higher is stranger. A blank row scores 0.

        ``per_column=True`` gives (rows, columns), with NaN for missing cells. Errors are in units of each column's
        spread, so that they can be compared and added. ``scaled=False`` gives them in the columns' own units.
        """
        return np.asarray(self._by_blocks(X, lambda matrix: self._errors(matrix, per_column, scaled)))

    def _errors(self, matrix: Matrix, per_column: bool = False, scaled: bool = True) -> NDArray[np.float64]:
        errors = np.empty((matrix.n_rows, self.n_features_in_) if per_column else matrix.n_rows)
        for rows, block in self._cell_errors(matrix, all_rows(matrix.n_rows), scaled):
            errors[rows] = block if per_column else _row_means(block, if_blank=0)
        return errors

    def _cell_errors(
        self, X: Matrix, rows: Rows, scaled: bool = True
    ) -> Iterator[tuple[RowNumbers, NDArray[np.float64]]]:
        columns, owners = self.encoder_.column_transform, column_of_input(self.encoder_)
        targets = Transform(changed(columns, fill=np.nan))
        weights = self.error_weights_ if scaled else columns.scale**-2
        gather = sparse.csr_array((weights, (np.arange(len(owners)), owners)), (len(owners), self.n_features_in_))
        for block in row_blocks(rows, columns.n_inputs):
            squares = np.square(self.network_.predict(X, block) - X.transformed(targets, block), dtype=np.float64)
            yield block, squares * weights if self.encoder_.is_numeric else squares @ gather

    def calibrate(self, X: Any) -> Self:
        """Sets ``threshold_`` from ordinary rows that training has not seen."""
        matrix = self._matrix(X)
        if (threshold := self._threshold(matrix, all_rows(matrix.n_rows))) is None:
            raise ValueError("calibrate needs at least one row that is not blank.")
        self.threshold_ = threshold
        return self

    def _checked_rate(self) -> float:
        return number("false_alarm_rate", self.false_alarm_rate, below=1, above_low=True)

    def _threshold(self, X: Matrix, rows: Rows) -> float | None:
        """The split-conformal quantile, or the largest error where the rows are too few for the rate.

        Blank rows are left out, since their error of 0 would pull it down.
        """
        means = np.concatenate([[], *(_row_means(block, if_blank=np.nan) for _, block in self._cell_errors(X, rows))])
        if not len(errors := np.sort(means[~np.isnan(means)])):
            return None
        rank = conformal_rank(len(errors), 1 - self._checked_rate())
        return float(errors[min(rank, len(errors)) - 1])

    def is_anomaly(self, X: Any) -> NDArray[np.bool_]:
        """Whether each row's error exceeds ``threshold_``."""
        self._require_fitted()
        if self.threshold_ is None:
            raise ValueError("The last fit had no held-out values to set a threshold. Call calibrate on unseen rows.")
        threshold = self.threshold_
        return np.asarray(self._by_blocks(X, lambda matrix: self._errors(matrix) > threshold, 1))

    @property
    def _n_features_out(self) -> int:
        return self.network_.layers[self.code_layer_].units

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _row_means(errors: NDArray[np.float64], if_blank: float) -> NDArray[np.float64]:
    cells = np.count_nonzero(~np.isnan(errors), axis=1)
    return np.where(cells, np.nansum(errors, axis=1) / np.maximum(cells, 1), if_blank)


def _from_0_to_1(X: Matrix, columns: ColumnTransform, rows: Rows) -> ColumnTransform:
    """Rescales so that the training rows lie from 0 to 1. Uncentred columns keep their zeros and any shared unit."""
    least, most = np.zeros(columns.n_inputs), np.zeros(columns.n_inputs)
    for block in input_blocks(X, columns, rows):
        least, most = np.minimum(least, block.min(axis=0)), np.maximum(most, block.max(axis=0))
    spans = np.where(((least == 0) & (columns.shift == 0)) | (least == most), np.maximum(most, 1), most - least)
    return changed(columns, shift=columns.shift + least / columns.scale, scale=columns.scale / spans)
