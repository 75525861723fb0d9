"""The one stopwatch that every contender is held to."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

from bench.race.workload import Problem, Timing, Variant


class Stopwatch:
    """Started before any set-up, and told when each pass over the rows ends."""

    def __init__(self, problem: Problem) -> None:
        self._steps = problem.steps
        self._stamps = [perf_counter()]

    def lap(self, *_: object) -> None:
        self._stamps.append(perf_counter())

    def timing(self, quality: float) -> Timing:
        first, *others = np.diff(self._stamps)
        return Timing(float(np.median(others)) / self._steps, float(first), float(quality))


def time_rounds(problem: Problem, variant: Variant, rounds: Iterator[float]) -> Timing:
    """`rounds` is a generator that makes one pass over the rows for each quality it yields."""
    watch = Stopwatch(problem)
    next(rounds)
    watch.lap()
    for _ in range(problem.workload.rounds):
        quality = next(rounds)
        watch.lap()
        if watch.timing(quality).seconds > variant.give_up_above:
            break
    return watch.timing(quality)


def time_calls(problem: Problem, variant: Variant, predict: Callable[[np.ndarray], Any]) -> Timing:
    """Times `predict` on each batch in turn: a row repeated would keep just the weights it needs in cache."""
    batches = np.split(problem.X, problem.steps)
    outputs: list[Any] = []

    def rounds() -> Iterator[float]:
        while True:
            outputs[:] = map(predict, batches)
            yield 0.0

    timing = time_rounds(problem, variant, rounds())
    probabilities = np.concatenate(outputs, axis=-2)
    if problem.workload.action == "sample":
        probabilities = probabilities.mean(axis=0)
    labels = probabilities[:, 0] > 0.5 if probabilities.shape[1] == 1 else probabilities.argmax(axis=1)
    timing.quality = float(np.mean(labels != problem.y))
    return timing
