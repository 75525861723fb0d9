"""Rows to train or validate on."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._class_numbers import ClassNumbers, checked_class_numbers
from auxcore._core.matrix import Matrix, Transform, as_rows
from auxcore._core.model import Model
from auxcore._core.targets import Targets
from auxcore._rows import RowNumbers, Rows, RowsExcept, all_rows, row_blocks
from auxcore._weights import ClassWeights, RowWeights, checked_weights, write_normalised
from auxcore.columns import ColumnTransform
from auxcore.losses import LOSSES, Loss


class Examples:
    """Inputs, targets and weights. Floating-point arrays, integer class numbers and canonical CSR are not copied.

    Parameters
    ----------
    X : array or sparse matrix of shape (rows, columns)
    y : array or sparse matrix of shape (rows, outputs) or (rows,)
        With a softmax output, one dimension means class numbers.
    sample_weight : array of shape (rows,), optional
        Normalised to a mean of 1 over the rows in use.
    rows : row numbers, optional
        Use only these, so that a split needs no copy.
    target_transform : ColumnTransform, optional
        Applied to ``y`` as it is read; an autoencoder passes its input and this.
    missing_targets : bool
        Leave NaN targets out of the loss, where otherwise they are an error. Not for softmax or marginalized training.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | ClassWeights | None = None,
        *,
        rows: ArrayLike | RowsExcept | None = None,
        target_transform: ColumnTransform | None = None,
        missing_targets: bool = False,
    ) -> None:
        if y is None:
            raise ValueError("y is missing: training needs targets.")
        self.X = X if isinstance(X, Matrix) else Matrix(X)
        self.y = y if isinstance(y, Matrix) or hasattr(y, "tocsr") else np.asanyarray(y)
        self.rows = rows if isinstance(rows, RowsExcept) else as_rows(rows, self.X.n_rows)
        self.n_rows = self.X.n_rows if self.rows is None else len(self.rows)
        if self.n_rows == 0:
            raise ValueError("There are no rows.")
        self.sample_weight: NDArray[np.float32] | None = None
        if sample_weight is not None:
            self.sample_weight = np.zeros(self.X.n_rows, np.float32)
            write_normalised(checked_weights(sample_weight, self.X.n_rows), self.row_numbers(), self.sample_weight)
        self.target_transform = target_transform
        self.missing_targets = missing_targets

    def row_numbers(self) -> Rows:
        return all_rows(self.n_rows) if self.rows is None else self.rows

    def weights_of(self, rows: RowNumbers) -> NDArray[np.float64]:
        return np.ones(len(rows)) if self.sample_weight is None else self.sample_weight[rows].astype(np.float64)

    def targets_of(self, rows: RowNumbers) -> NDArray[np.float32]:
        """Of a two-dimensional y, as the loss sees them."""
        y = self.y if isinstance(self.y, Matrix) else Matrix(self.y, "y")
        return y.transformed(None if self.target_transform is None else Transform(self.target_transform), rows)

    def held_out(self, rows: RowNumbers, sample_weight: RowWeights | None) -> Examples:
        """Rows that these examples do not use. Their weights, normalised apart, go into the same array."""
        other = copy.copy(self)
        other.rows, other.n_rows = rows, len(rows)
        if sample_weight is not None and self.sample_weight is not None:
            write_normalised(sample_weight, rows, self.sample_weight)
        return other

    def check(self, model: Model, loss: Loss, marginalize: bool = False) -> CheckedExamples:
        """Reads every value, so that nothing bad is met once weights are changing."""
        model.predict(self.X, 1, np.empty(0, np.int64))
        check_cells(self.X, model.transform, self.row_numbers())
        softmax, outputs = loss.name == "softmax_cross_entropy", model.n_outputs
        if self.missing_targets and (softmax or marginalize):
            raise ValueError("Missing targets cannot be left out of a softmax or a marginalized loss.")
        if np.size(loss.parameter) not in (1, outputs):
            raise ValueError(f"The {loss.name} loss has {np.size(loss.parameter)} parameters for {outputs} outputs.")
        flat = isinstance(self.y, np.ndarray) and self.y.ndim == 1
        transform = None if self.target_transform is None else Transform(self.target_transform)
        values: Matrix | ClassNumbers
        if isinstance(self.y, np.ndarray) and flat and softmax:
            values = checked_class_numbers(self.y, outputs)
            self._check_row_count(len(values))
        else:
            values = self.y if isinstance(self.y, Matrix) else Matrix(self.y[:, None] if flat else self.y, "y")
            self._check_row_count(values.n_rows)
            if (width := values.n_columns if transform is None else transform.n_inputs) != outputs:
                raise ValueError(f"y has {width} columns, but the network has {outputs} outputs.")
            check_cells(values, transform, self.row_numbers(), *loss.target_range, self.missing_targets)
        targets = Targets(values, transform, outputs, LOSSES.index(loss.name), loss.parameter, loss.label_smoothing)
        return CheckedExamples(self.X, targets, self.sample_weight, self.row_numbers())

    def _check_row_count(self, n_targets: int) -> None:
        if n_targets != self.X.n_rows:
            raise ValueError(f"X has {self.X.n_rows} rows, but y has {n_targets}.")


def check_cells(X: Matrix, transform: Transform | None, rows: Rows, *limits: Any) -> None:
    for block in row_blocks(rows):
        X.check_cells(transform, block, *limits)


def as_examples(X: Any, y: Any, sample_weight: ArrayLike | None) -> Examples:
    if not isinstance(X, Examples):
        return Examples(X, y, sample_weight)
    if y is not None or sample_weight is not None:
        raise ValueError("Examples hold their own y and sample_weight; pass neither beside them.")
    return X


class CheckedExamples(NamedTuple):
    X: Matrix
    targets: Targets
    sample_weight: NDArray[np.float32] | None
    rows: Rows
