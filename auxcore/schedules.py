"""Schedules: factors on the learning rate, or on a noise's u, as training progresses from 0 to 1."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from auxcore._checks import one_of

Schedule = str | Callable[[float], float] | None
_WARM_UP = 0.1


def _cosine(progress: NDArray[np.float64]) -> NDArray[np.float64]:
    return 0.5 + 0.5 * np.cos(np.pi * progress)


def _one_cycle(progress: NDArray[np.float64]) -> NDArray[np.float64]:
    rising = 0.04 + 0.96 * progress / _WARM_UP
    return np.where(progress < _WARM_UP, rising, _cosine((progress - _WARM_UP) / (1 - _WARM_UP)))


NAMED: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "constant": np.ones_like,
    "linear": lambda progress: 1 - progress,
    "cosine": _cosine,
    "one_cycle": _one_cycle,
    "ramp_up": lambda progress: progress,
}


def check_schedule(schedule: Schedule) -> Schedule:
    if schedule is not None and not callable(schedule):
        one_of("schedule", schedule, NAMED)
    return schedule


def factors(schedule: Schedule, progress: NDArray[np.float64]) -> NDArray[np.float64]:
    if not callable(schedule):
        return NAMED[schedule or "constant"](progress)
    values = np.array([schedule(point) for point in progress.tolist()], np.float64)
    if values.shape != progress.shape or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("A schedule must return one finite number of at least 0 for each progress from 0 to 1.")
    return values
