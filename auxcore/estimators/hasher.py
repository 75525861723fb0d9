"""`SemanticHasher`: Gaussian auxiliary neurons on an autoencoder's sigmoid bottleneck."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from auxcore._checks import one_of, whole_number
from auxcore._core.matrix import Matrix
from auxcore._rows import RowNumbers, Rows
from auxcore.estimators.docstrings import with_shared_docs
from auxcore.estimators.hash_inputs import document_weights, looks_like_words, vector_scaling, word_blocks, word_weights
from auxcore.estimators.hash_start import start_on_principal_directions
from auxcore.estimators.recipe import Recipe, is_auto
from auxcore.estimators.reconstructing import ReconstructingEstimator, as_targets, epochs_for, mean_input
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.noise import Gaussian
from auxcore.tables import TableEncoder
from auxcore.tables.sources import open_table

MAX_BITS = 2**16
_OUTPUT_OF_LOSS = {"softmax": "softmax", "squared": "identity"}
_CODE_NOISE_STD = 1.0
_SATURATED = 0.1


@with_shared_docs
@dataclass(eq=False, repr=False, kw_only=True)
class SemanticHasher(ReconstructingEstimator):
    """Learns short binary codes of documents or vectors, such that similar rows differ in few bits.

    ``hidden_layer_sizes`` are the encoder's layers. The code follows them, and the decoder is linear.

    Parameters
    ----------
    n_bits : int
        The length of the code.
    code_noise_std : float, array or "auto"
        Gaussian noise before the code's sigmoid, which pushes its activations to 0 or 1. "auto" is 1.
    loss : {"auto", "softmax", "squared"}
        A softmax over words, for counts and TF-IDF, or the squared error, for pixels and embeddings.
    {parameters}

    Attributes
    ----------
    loss_name_ : str
        The loss in use.
    code_layer_ : int
        The code's place in ``network_.layers``.
    {attributes}
    """

    n_bits: int = 32
    code_noise_std: Any = "auto"
    loss: str = "auto"

    _FIXED_PARAMETERS: ClassVar[tuple[str, ...]] = (*ReconstructingEstimator._FIXED_PARAMETERS, "loss", "n_bits")

    def _checked_bits(self) -> int:
        return whole_number("n_bits", self.n_bits, high=MAX_BITS)

    def _chosen_loss(self, X: Any) -> str:
        if one_of("loss", self.loss, ["auto", *_OUTPUT_OF_LOSS]) != "auto":
            return self.loss
        return "softmax" if not self._categorical_columns() and looks_like_words(X) else "squared"

    def _tuned_recipe(self, X: Any, y: Any) -> Recipe:
        n_rows, n_columns = open_table(X).shape
        words = self._chosen_loss(X) == "softmax"
        batch_size = int(np.clip(n_rows // 32, 32, 128))
        # A long code has room for detail that is not meaning, so it needs more noise.
        word_dropout = float(np.interp(self._checked_bits(), [16, 64], [0.7, 0.85]))
        return Recipe(
            (int(np.clip(2 * self._checked_bits(), 256, 512 if words else 2048)),),
            input_dropout=word_dropout if words else min(0.2, n_columns / 200),
            dropout=0.1 if words else 0.0,
            learning_rate_init=6e-3,
            steady_rate=2e-3,
            weight_decay=0.7,
            schedule="one_cycle",
            batch_size=batch_size,
            max_iter=epochs_for(n_rows, batch_size, 3500 if words else 6000, 1, 50),
        )

    def _fit_encoder(self, X: Any, rows: Rows, recipe: Recipe, partial: bool) -> TableEncoder:
        self.loss_name_ = self._chosen_loss(X)
        encoder = super()._fit_encoder(X, rows, recipe, partial)
        if self._has_words and not encoder.is_numeric:
            raise ValueError("The softmax loss needs word counts or weights, but X has categories or dates.")
        if self.standardize and encoder.is_numeric:
            scaling = word_weights if self._has_words else vector_scaling
            encoder.column_transform = scaling(Matrix(encoder.encode(X)), rows)
        return encoder

    @property
    def _has_words(self) -> bool:
        return self.loss_name_ == "softmax"

    def _code_layer(self) -> int:
        return len(self.recipe_.hidden_layers(self.rescale))

    def _layers(self, recipe: Recipe) -> list[Layer]:
        noise = Gaussian(_CODE_NOISE_STD if is_auto(self.code_noise_std) else self.code_noise_std)
        return [
            *recipe.hidden_layers(self.rescale),
            Layer(self._checked_bits(), "sigmoid", None if noise.is_silent else noise),
            Layer(self.encoder_.column_transform.n_inputs, _OUTPUT_OF_LOSS[self.loss_name_]),
        ]

    def _document_weights(self, X: Matrix) -> NDArray[np.float64] | None:
        return document_weights(X, self.encoder_.column_transform) if self._has_words and self.standardize else None

    def _examples(self, X: Matrix, y: Any, sample_weight: Any, rows: Rows | None) -> Examples:
        targets = as_targets(self.encoder_.column_transform)
        return Examples(X, X, self._document_weights(X), rows=rows, target_transform=targets)

    def _held_out(self, training: Examples, sample_weight: Any, rows: RowNumbers) -> Examples:
        return training.held_out(rows, self._document_weights(training.X))

    def _initialise(self, examples: Examples) -> None:
        """The decoder starts at the typical row, or else the bits would saturate to serve as its bias."""
        examples.check(self.network_._model, self.trainer_.loss)
        columns, weights = self.encoder_.column_transform, self.network_.get_weights()
        decoder, bias = weights[-1]
        if self._has_words:
            blocks = word_blocks(examples.X, columns, examples.row_numbers())
            counts = sum((block.sum(axis=0) for block in blocks), np.full(len(bias), 1e-2))
            bias[:] = np.log(counts / counts.sum())
        else:
            decoder[:], bias[:] = 0, mean_input(examples, columns)
        self.network_.set_weights(weights)
        if is_auto(self.solver):
            start_on_principal_directions(self.network_, columns, examples, self._has_words)

    @property
    def _code_width(self) -> int:
        self._require_fitted()
        return self.network_.layers[self.code_layer_].units

    def transform(self, X: Any) -> NDArray[np.uint8]:
        """Packed codes, as (rows, ceil(n_bits / 8)). Bit j is ``codes[:, j // 8] >> (j % 8) & 1``; spare bits are 0."""

        def packed(matrix: Matrix) -> NDArray[np.uint8]:
            return np.packbits(self.network_.activations(matrix, self.code_layer_) > 0.5, axis=1, bitorder="little")

        return np.asarray(self._by_blocks(X, packed, self._code_width))

    def real_codes(self, X: Any) -> NDArray[np.float32]:
        """The code's activations, as (rows, n_bits), for re-ranking. A bit is set where its activation exceeds 0.5."""
        return self._codes(X)

    def bit_balance(self, X: Any) -> NDArray[np.float64]:
        """For each bit, the share of rows that set it. A bit whose share is near 0 or 1 tells little."""
        return self._share_of_rows(X, lambda codes: codes > 0.5)

    def saturation(self, X: Any) -> NDArray[np.float64]:
        """For each bit, the share of rows whose activation is within 0.1 of 0 or 1."""
        return self._share_of_rows(X, lambda codes: np.abs(codes - 0.5) > 0.5 - _SATURATED)

    def _share_of_rows(self, X: Any, test: Callable[[Any], Any]) -> NDArray[np.float64]:
        n_rows, blocks = self._ready_encoder().encode_blocks(X, self._code_width)
        if not n_rows:
            raise ValueError("X has no rows.")
        counts = sum(test(self.network_.activations(block, self.code_layer_)).sum(axis=0) for block in blocks)
        return np.asarray(counts / n_rows)

    @property
    def _n_features_out(self) -> int:
        return -(-self.network_.layers[self.code_layer_].units // 8)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
