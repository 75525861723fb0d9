"""What the denoising autoencoder and the hasher share: a network that learns to give back its input."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from auxcore._core.matrix import Matrix, Transform
from auxcore._rows import RowNumbers, Rows, row_blocks, shuffled_places
from auxcore.columns import ColumnTransform
from auxcore.estimators.base import NetworkEstimator
from auxcore.estimators.recipe import Recipe
from auxcore.examples import Examples, check_cells
from auxcore.layers import Layer
from auxcore.network import Network
from auxcore.tables import TableEncoder

_SAMPLE_CELLS = 2**22


@dataclass(eq=False, repr=False)
class ReconstructingEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NetworkEstimator):
    """The code is the activation of ``network_.layers[code_layer_]``."""

    def _code_layer(self) -> int:
        raise NotImplementedError

    def _fit_encoder(self, X: Any, rows: Rows, recipe: Recipe, partial: bool) -> TableEncoder:
        """No clipping, and no missing flags: a gap must look like a masked cell, which training teaches how to fill."""
        encoder = TableEncoder.fit(
            X, rows, standardize=self.standardize, clip=False, categorical=self._categorical_columns(), partial=partial
        )
        columns = encoder.column_transform
        kept = (columns.scale != 0) | (columns.fill != 1)
        encoder.column_transform = changed(columns, **{name: field[kept] for name, field in columns.arrays().items()})
        return encoder

    def _learn_targets(self, y: Any, rows: Rows, sample_weight: Any, partial: bool) -> None:
        self.code_layer_ = self._code_layer()

    def fit(self, X: Any, y: Any = None, X_val: Any = None) -> Self:
        """Trains on X; y is ignored. Validation rows, if given, are used in place of a split of X."""
        return self._fit(X, None, X_val=X_val)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Runs one epoch on these rows."""
        return self._fit(X, None, partial=True)

    def _codes(self, X: Any) -> NDArray[np.float32]:
        return np.asarray(self._by_blocks(X, lambda matrix: self.network_.activations(matrix, self.code_layer_)))

    def _without_noise(self, layers: slice, transform: ColumnTransform | None = None) -> Network:
        """A copy of some layers, as a network that gives their expected activations."""
        self._ready_encoder()
        network = self.network_
        return Network(
            network.widths[layers][0],
            [Layer(layer.units, layer.activation) for layer in network.layers[layers]],
            seed=network.seed,
            transform=transform,
            weights=network.get_weights(expected=True)[layers],
            n_threads=network.n_threads,
        )

    def pretrained_encoder(self) -> tuple[TableEncoder, Network]:
        """The input scaling and the layers up to the code, for a classifier's or regressor's ``pretrained``."""
        return self._ready_encoder(), self._without_noise(slice(self.code_layer_ + 1), self.network_.transform)


def sample_of(X: Any, rows: Rows, most: int = 2**15) -> RowNumbers:
    """A fixed random choice of rows, with a bounded number of stored cells."""
    count = min(max(512, _SAMPLE_CELLS * X.shape[0] // max(X.size, 1)), most)  # A sparse size counts only entries.
    return np.sort(rows[shuffled_places(len(rows), 0)[:count]])


def input_blocks(X: Matrix, columns: ColumnTransform, rows: Rows) -> Iterator[NDArray[np.float32]]:
    transform = Transform(columns)
    check_cells(X, transform, rows)
    return (X.transformed(transform, block) for block in row_blocks(rows, columns.n_inputs))


def mean_input(examples: Examples, columns: ColumnTransform, limit: float = np.inf) -> NDArray[np.float32]:
    """From a sample of the rows, with cells capped at ``limit``."""
    rows = sample_of(examples.X.source, examples.row_numbers(), 1024)
    return np.asarray(
        sum(x.clip(-limit, limit).sum(axis=0) for x in input_blocks(examples.X, columns, rows)) / len(rows)
    )


def changed(columns: ColumnTransform, **fields: Any) -> ColumnTransform:
    return ColumnTransform(columns.n_columns, **columns.arrays() | fields)


def as_targets(columns: ColumnTransform, **fields: Any) -> ColumnTransform | None:
    return None if columns.is_identity else changed(columns, **fields)


def epochs_for(n_rows: int, batch_size: int, steps: float, least: int, most: int) -> int:
    """The epochs that come nearest to a number of steps, so that time grows little with the number of rows."""
    return int(np.clip(round(steps / -(-max(n_rows, 1) // batch_size)), least, most))
