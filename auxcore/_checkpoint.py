"""Keeps the best weights of a fit, and notices when the fit blows up."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from auxcore._core.matrix import aligned_zeros
from auxcore._core.runtime import largest_weight
from auxcore.network import Network

# Of the largest weight, over one fit.
_SUSPICIOUS_GROWTH, _SATURATING_GROWTH = 100, 3000
_SATURATING_OUTPUTS = ("softmax", "sigmoid", "tanh", "exp")


class DivergenceError(ValueError):
    """Training blew up. The network keeps its best epoch's weights, or those from before the fit."""


class Checkpoint:
    """One copy of the weights: those from before the fit, until an epoch is validated, and then the best epoch's.

    ``probe`` gives the training loss of any weights on a few rows.
    """

    def __init__(self, network: Network, probe: Callable[[NDArray[np.float32]], float]) -> None:
        self.network, self.probe = network, probe
        self.parameters, self.levels = aligned_zeros(network._parameters.size), network.noise_levels.copy()
        self.parameters[:] = network._parameters
        self.usual_weight = max(1.0, largest_weight(self.parameters))
        self.best_score = math.inf
        self._first_loss: float | None = None

    def first_loss(self) -> float:
        """The loss before the fit. Most fits never need it, so it is measured late, while the copy still allows."""
        if self._first_loss is None:
            self._first_loss = self.probe(self.parameters)
        return self._first_loss

    def check(self, losses: list[float], parameters: NDArray[np.float32]) -> None:
        """Saturating units keep the loss finite at any learning rate, so the size of the weights counts too."""
        largest = largest_weight(parameters)
        if not math.isfinite(largest + losses[-1]) or self._blew_up(
            largest / self.usual_weight, losses[-1], parameters
        ):
            raise DivergenceError(
                f"Training diverged in epoch {len(losses)}: the loss is {losses[-1]:.3g} and the largest weight "
                f"{largest:.3g}. Lower the learning rate, or scale the inputs and targets."
            )

    def _blew_up(self, growth: float, epoch_loss: float, parameters: NDArray[np.float32]) -> bool:
        """Large weights alone prove nothing where the output is linear: large targets need them."""
        if growth <= _SUSPICIOUS_GROWTH:
            return False
        if growth > _SATURATING_GROWTH and self.network.layers[-1].activation in _SATURATING_OUTPUTS:
            return True
        return epoch_loss > 100 * max(1.0, self.first_loss()) or not self.probe(parameters) <= 2 * self.first_loss()

    def validate(self, scorer: Callable[[Network], float]) -> tuple[float, bool]:
        """Scores the network and keeps its weights if they are the best so far. Returns the score, and whether."""
        score = float(scorer(self.network))
        if math.isnan(score):
            raise ValueError("The validation score is NaN, so no best epoch can be chosen.")
        improved = score < self.best_score
        if improved:
            self.first_loss()
            self.parameters[:], self.levels[:] = self.network._parameters, self.network.noise_levels
            self.best_score = score
        return score, improved

    def restore(self) -> None:
        if not np.array_equal(self.network._parameters, self.parameters):
            self.network._parameters[:], self.network.noise_levels[:] = self.parameters, self.levels
            self.network._revision += 1
