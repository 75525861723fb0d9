"""`SemanticHasher`: Gaussian auxiliary neurons on an autoencoder's sigmoid bottleneck."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import Tags

from auxcore._checks import one_of, whole_number
from auxcore._core.matrix import Matrix
from auxcore.estimators.base import Rows
from auxcore.estimators.recipe import Recipe, is_auto
from auxcore.estimators.reconstructing import (
    ReconstructingEstimator,
    as_targets,
    epochs_for,
    row_blocks,
    unclipped_encoder,
)
from auxcore.examples import Examples
from auxcore.layers import MAX_UNITS, Layer
from auxcore.noise import Gaussian
from auxcore.tables import TableEncoder
from auxcore.tables.sources import open_table

_OUTPUT_OF_LOSS = {"softmax": "softmax", "squared": "identity"}


@dataclass(eq=False, repr=False, kw_only=True)
class SemanticHasher(ReconstructingEstimator):
    """Learns short binary codes whose Hamming distance follows meaning."""

    n_bits: int = 32
    code_noise_std: Any = "auto"
    loss: str = "auto"

    def _chosen_loss(self, X: Any) -> str:
        if one_of("loss", self.loss, ["auto", *_OUTPUT_OF_LOSS]) != "auto":
            return self.loss
        data = open_table(X)
        return "softmax" if sparse.issparse(data) and not (data.data < 0).any() else "squared"

    def _tuned_recipe(self, X: Any, y: Any) -> Recipe:
        n_rows = open_table(X).shape[0]
        words = self._chosen_loss(X) == "softmax"
        return Recipe(
            (500,),
            input_dropout=0.6 if words else 0.2,
            dropout=0.2 if words else 0.0,
            learning_rate_init=2e-3,
            schedule="one_cycle",
            max_iter=epochs_for(n_rows, 128, 3000, 2, 100),
        )

    def _fit_encoder(self, X: Any, rows: Rows, recipe: Recipe, partial: bool) -> TableEncoder:
        whole_number("n_bits", self.n_bits, high=MAX_UNITS)
        self.loss_ = self._chosen_loss(X)
        return unclipped_encoder(X, rows, self.standardize and self.loss_ == "squared", partial)

    def _code_layer(self) -> int:
        return len(self.recipe_.hidden_layers(self.rescale))

    def _layers(self, recipe: Recipe) -> list[Layer]:
        noise = Gaussian(2.0 if is_auto(self.code_noise_std) else self.code_noise_std)
        return [
            *recipe.hidden_layers(self.rescale),
            Layer(self.n_bits, "sigmoid", None if noise.is_silent else noise),
            Layer(self.encoder_.column_transform.n_inputs, _OUTPUT_OF_LOSS[self.loss_]),
        ]

    def _examples(self, X: Matrix, y: Any, sample_weight: Any, rows: Rows | None) -> Examples:
        return Examples(X, X, rows=rows, target_transform=as_targets(self.encoder_.column_transform))

    def _initialise(self, examples: Examples) -> None:
        if self.loss_ == "softmax":
            counts = np.asarray(examples.X.source.sum(axis=0)).ravel() + 1e-2
            weights = self.network_.get_weights()
            weights[-1][1][:] = np.log(counts / counts.sum())
            self.network_.set_weights(weights)

    def _per_block(self, X: Any) -> Any:
        matrix = self._matrix(X)
        blocks = row_blocks(matrix.n_rows, self.network_.layers[self.code_layer_].units)
        return (self.network_.activations(matrix, self.code_layer_, rows) for rows in blocks)

    def transform(self, X: Any) -> NDArray[np.uint8]:
        """Packed codes, as (rows, ceil(n_bits / 8)). Bit j is ``codes[:, j // 8] >> (j % 8) & 1``; spare bits are 0."""
        return np.concatenate([np.packbits(codes > 0.5, axis=1, bitorder="little") for codes in self._per_block(X)])

    def real_codes(self, X: Any) -> NDArray[np.float32]:
        """The bottleneck's activations, as (rows, n_bits). A bit is set where its activation is above a half."""
        return self._codes(X)

    def bit_balance(self, X: Any) -> NDArray[np.float64]:
        """For each bit, the share of rows that set it. A bit near 0 or 1 tells little."""
        return np.asarray((self._codes(X) > 0.5).mean(axis=0))

    def saturation(self, X: Any) -> NDArray[np.float64]:
        """For each bit, the share of rows whose activation is within 0.1 of 0 or 1."""
        return np.asarray((np.abs(self._codes(X) - 0.5) > 0.4).mean(axis=0))

    @property
    def _n_features_out(self) -> int:
        return -(-self.network_.layers[self.code_layer_].units // 8)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
