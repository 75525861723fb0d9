"""What a sweep returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from auxcore.sweep.space import Point, Space


@dataclass(frozen=True)
class Trial:
    """One trained network. The errors are those of its best epoch; a diverged trial has none."""

    number: int
    point: Point
    validation_error: float | None
    test_error: float | None
    best_epoch: int | None
    epochs: int
    cpu_seconds: float
    validation_brier: float | None = None  # the mean squared error of a classifier's probabilities

    @property
    def diverged(self) -> bool:
        return self.validation_error is None


@dataclass(frozen=True)
class SweepResult:
    """The trials in the order of their numbers. ``metric`` is "error rate" or "RMSE"."""

    space: Space
    metric: str
    trials: list[Trial]

    @property
    def ranked(self) -> list[Trial]:
        """The trials that did not diverge, lowest validation error first. The test error plays no part.

        With few validation rows many error rates are equal, and then the better probabilities win.
        """
        finished = [trial for trial in self.trials if not trial.diverged]
        return sorted(finished, key=lambda trial: (trial.validation_error, trial.validation_brier or 0))

    @property
    def best(self) -> Trial:
        if not (ranked := self.ranked):
            raise ValueError("Every trial diverged. Lower the learning rate, or scale the inputs and targets.")
        return ranked[0]

    @property
    def best_params(self) -> dict[str, Any]:
        """The best trial's values, for the estimator's ``set_params``."""
        return self.space.parameters(self.best.point)
