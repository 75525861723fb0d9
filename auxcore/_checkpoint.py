"""Keeps the best weights of a fit, and notices when the fit blows up."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from auxcore.network import Network


class DivergenceError(ValueError):
    """Training blew up. The network keeps its best epoch's weights, or those from before the fit."""


def _largest(parameters: NDArray[np.float32]) -> float:
    return float(np.maximum(parameters.max(), -parameters.min()))


class Checkpoint:
    """One copy of the weights: those from before the fit, until an epoch is validated, and then the best epoch's."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.parameters, self.levels = network._parameters.copy(), network.noise_levels.copy()
        self.usual_weight = max(1.0, _largest(self.parameters))
        self.best_score = math.inf

    def check(self, losses: list[float], parameters: NDArray[np.float32]) -> None:
        """Saturating units can keep the loss finite at any learning rate, so the size of the weights counts too."""
        growth = _largest(parameters) / self.usual_weight
        exploded = growth > 1e5 or (growth > 100 and losses[-1] > 100 * max(1.0, losses[0]))
        if exploded or not math.isfinite(growth + losses[-1]):
            raise DivergenceError(
                f"Training diverged in epoch {len(losses)}: the loss is {losses[-1]:.3g} and the largest weight "
                f"{growth * self.usual_weight:.3g}. Lower the learning rate, or scale the inputs and targets."
            )

    def validate(self, scorer: Callable[[Network], float]) -> tuple[float, bool]:
        """Scores the network and keeps its weights if they are the best so far. Returns the score, and whether."""
        score = float(scorer(self.network))
        if math.isnan(score):
            raise ValueError("The validation score is NaN, so no best epoch can be chosen.")
        improved = score < self.best_score
        if improved:
            self.parameters[:], self.levels[:] = self.network._parameters, self.network.noise_levels
            self.best_score = score
        return score, improved

    def restore(self) -> None:
        if not np.array_equal(self.network._parameters, self.parameters):
            self.network._parameters[:], self.network.noise_levels[:] = self.parameters, self.levels
            self.network._revision += 1
