"""Follows a fit epoch by epoch: the curves, the best epoch and early stopping."""

from __future__ import annotations

import math
from collections.abc import Callable

from auxcore.estimators.fitted import FittedNetwork
from auxcore.examples import Examples
from auxcore.network import Network
from auxcore.training import History, Trainer

# Gives the present weights' score, higher being better, and a loss that decides between epochs of one score.
Scorer = Callable[[], tuple[float, float]]
_TIE_BREAK = 1e-10  # less than any one row adds to an accuracy


def loss_scorer(trainer: Trainer, validation: Examples | Callable[[Network], float]) -> Scorer:
    measure = trainer._scorer(validation)
    assert measure is not None
    return lambda: (-measure(trainer.network), 0.0)


class Monitor:
    """Keeps the estimator's attributes up to date, so that they are right for callbacks and after Ctrl-C."""

    def __init__(self, estimator: FittedNetwork, scorer: Scorer | None, patience: float) -> None:
        self._estimator, self._scorer, self._patience = estimator, scorer, patience
        self._score, self._highest, self._bad_epochs = -math.inf, -math.inf, 0
        self._scores = [] if scorer is None else list(estimator.validation_scores_ or ())
        estimator.n_iter_, estimator.best_epoch_, estimator.best_validation_score_ = 0, None, None

    def validate(self, _: Network) -> float:
        """The value that the trainer minimises."""
        assert self._scorer is not None
        self._score, loss = self._scorer()
        return _TIE_BREAK * loss / (1 + loss) - self._score

    def record(self, history: History) -> bool:
        """The callback. Like scikit-learn's MLP, it stops once more than ``patience`` epochs in a row did no better."""
        estimator = self._estimator
        estimator.loss_curve_.append(history.loss[-1])
        estimator.n_iter_ = history.epoch
        if self._scorer is None:
            return False
        self._scores.append(self._score)
        estimator.validation_scores_ = self._scores
        if history.best_epoch == history.epoch:
            estimator.best_epoch_, estimator.best_validation_score_ = len(estimator.loss_curve_), self._score
        self._bad_epochs = 0 if self._score > self._highest else self._bad_epochs + 1
        self._highest = max(self._highest, self._score)
        return self._bad_epochs > self._patience
