"""The state of a fitted estimator, and the attributes that are read off it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from auxcore._core.matrix import Matrix
from auxcore.estimators.recipe import Recipe
from auxcore.network import Network
from auxcore.tables import TableEncoder
from auxcore.training import Trainer


class FittedNetwork(BaseEstimator):
    """Model files hold every attribute whose name ends in an underscore, and no other state."""

    n_threads: int | None
    network_: Network
    trainer_: Trainer
    encoder_: TableEncoder
    solver_recipe_: Recipe  # before the parameters override it, so that one can go back to "auto"
    recipe_: Recipe
    fixed_parameters_: dict[str, Any]
    weight_seen_: tuple[int, float]  # the number of training rows since the last fit began, and their mean weight
    n_iter_: int
    loss_curve_: list[float]
    validation_scores_: list[float] | None
    best_validation_score_: float | None
    best_epoch_: int | None

    # Fitted attributes that older model files and pickles lack, with the values that keep those models as they were.
    _ADDED_ATTRIBUTES: ClassVar[dict[str, Any]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(self._ADDED_ATTRIBUTES | state if "network_" in state else state)

    def __sklearn_is_fitted__(self) -> bool:
        return "network_" in vars(self)

    def _require_fitted(self) -> None:
        if "network_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _ready_encoder(self) -> TableEncoder:
        """Every use of the network passes here, so it follows n_threads."""
        self._require_fitted()
        if self.network_.n_threads != self.n_threads:
            self.network_.n_threads = self.n_threads
        return self.encoder_

    def _matrix(self, X: Any, name: str = "X") -> Matrix:
        """All of X as the matrix that ``network_`` takes, viewed once for several passes."""
        return Matrix(self._ready_encoder().encode(X), name)

    def _by_blocks(self, X: Any, compute: Callable[[Matrix], Any], width: int = 0) -> Any:
        """What ``compute``, which gives an array or a tuple of arrays with a row for each of its own, would give on X.

        ``width`` is that of its temporary arrays, if it has any.
        """
        n_rows, blocks = self._ready_encoder().encode_blocks(X, width)
        results: list[NDArray[Any]] = []
        for block in blocks:
            result = compute(block)
            if block.n_rows == n_rows:
                return result
            parts = result if isinstance(result, tuple) else (result,)
            results = results or [np.empty((n_rows, *part.shape[1:]), part.dtype) for part in parts]
            for whole, part in zip(results, parts, strict=True):
                whole[block.first_row : block.first_row + block.n_rows] = part
        return tuple(results) if isinstance(result, tuple) else results[0]

    def _check_loaded(self) -> None:
        """Raises if the parts that came from a model file do not belong together."""
        if self.trainer_.network is not self.network_ or not isinstance(self.recipe_, Recipe):
            raise ValueError("its trainer or recipe is not the model's")
        network, columns = self.network_, self.encoder_.column_transform
        n_columns = network.n_inputs if network.transform is None else network.transform.n_columns
        if (columns.n_columns, columns.n_inputs) != (n_columns, network.n_inputs):
            raise ValueError("its columns do not match its network")

    @property
    def coefs_(self) -> list[NDArray[np.float32]]:
        """Copies of each layer's (inputs, units) weights, dropout's scaling folded in, for ``network_.inputs(X)``."""
        self._require_fitted()
        return [weights for weights, _ in self.network_.get_weights(expected=True)]

    @property
    def intercepts_(self) -> list[NDArray[np.float32]]:
        """Copies of each layer's biases."""
        self._require_fitted()
        return [bias for _, bias in self.network_.get_weights(expected=True)]

    @property
    def n_layers_(self) -> int:
        """The number of layers, counting the input as scikit-learn does."""
        self._require_fitted()
        return len(self.network_.widths)

    @property
    def n_outputs_(self) -> int:
        """The number of output units."""
        self._require_fitted()
        return self.network_.layers[-1].units
