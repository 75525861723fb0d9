"""`run_sweep`."""

from __future__ import annotations

import os
from contextlib import nullcontext
from numbers import Integral
from pathlib import Path
from typing import Any

import joblib
from sklearn.base import clone, is_classifier, is_regressor
from tqdm.auto import tqdm

from auxcore._checks import whole_number
from auxcore.estimators.recipe import listed_sizes
from auxcore.sweep.identity import identity_of
from auxcore.sweep.journal import Journal, open_journal
from auxcore.sweep.problem import Part, Problem, check_test_part, checked_part, hold_out, metric_of, run_trial
from auxcore.sweep.results import SweepResult
from auxcore.sweep.space import Space
from auxcore.sweep.workers import cluster_workers, local_workers

MAX_TRIALS = 100_000


def run_sweep(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    over: str = "dropout",
    n_trials: int = 100,
    bounds: tuple[float, float] | None = None,
    points: Any = None,
    include_input: bool = False,
    X_val: Any = None,
    y_val: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    folder: str | os.PathLike[str] | None = None,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = False,
) -> SweepResult:
    """Trains copies of an estimator that differ only in each layer's dropout rate or noise level.

    Parameters
    ----------
    estimator : AuxMLPClassifier or AuxMLPRegressor
        Supplies every other setting, and is left as it is. Its ``random_state``, a whole number with None taken as 0,
        seeds the points, the validation split and every trial.
    over : {"dropout", "noise_std"}
    n_trials, bounds
        How many points to draw, and between which values: rates uniformly, noise levels log-uniformly.
    points : list of tuples, optional
        The values to try, in place of random ones.
    include_input : bool
        Sweep the input's value too. It comes first in a point.
    X_val, y_val : optional
        The rows that rank the trials and pick each one's best epoch. By default, ``validation_fraction`` of X.
    X_test, y_test : optional
        Rows whose error is recorded, and decides nothing.
    folder : path, optional
        Each trial is written here as it ends, and the same call resumes from what is there.
    n_jobs : int
        Worker processes on this machine; -1 is one for each core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then run the trials.
    """
    estimator = _template(estimator)
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or not n_jobs:
        raise ValueError(f"n_jobs must be a number of processes, or -1 for one on each core, not {n_jobs!r}.")
    if points is not None and bounds is not None:
        raise ValueError("Give points or bounds, not both.")
    rows = checked_part(X, y)
    test = None if X_test is None and y_test is None else checked_part(X_test, y_test, "_test")
    if X_val is None and y_val is None:
        problem = Problem(*hold_out(estimator, rows), test)
    else:
        problem = Problem(rows, checked_part(X_val, y_val, "_val"), test)
    if test is not None:
        check_test_part(estimator, problem.training, test)

    space = Space(over, _hidden_layer_sizes(estimator, problem.training), bool(include_input))
    if points is None:
        whole_number("n_trials", n_trials, high=MAX_TRIALS)
        points = space.draw(n_trials, bounds, estimator.random_state, estimator.rescale)
    else:
        points = space.given(points, estimator.rescale)

    with (
        nullcontext(Journal())
        if folder is None
        else open_journal(Path(folder), identity_of(estimator, space, problem), space.names, points)
    ) as journal:
        if left := {number: point for number, point in enumerate(points) if number not in journal.trials}:
            workers = local_workers(n_jobs, len(left)) if scheduler is None else cluster_workers(scheduler, problem)
            bar = tqdm(total=len(points), initial=len(points) - len(left), unit="trial", disable=not progress)
            with bar, workers as threads:
                estimator.n_threads = threads or estimator.n_threads
                tasks = (joblib.delayed(run_trial)(problem, estimator, space, *trial) for trial in left.items())
                # One trial to a task, so that each is recorded as it ends. A cluster may grow, so it gets all at once.
                ahead = "2 * n_jobs" if scheduler is None else "all"
                for trial in joblib.Parallel(return_as="generator_unordered", batch_size=1, pre_dispatch=ahead)(tasks):
                    journal.record(trial)
                    bar.update()
    return SweepResult(space, metric_of(estimator), [journal.trials[number] for number in range(len(points))])


def _template(estimator: Any) -> Any:
    """An unfitted copy with a fixed seed, so that a trial's result does not depend on when or where it runs."""
    if not hasattr(estimator, "noise_std") or not (is_classifier(estimator) or is_regressor(estimator)):
        raise TypeError(f"A sweep needs an AuxMLPClassifier or AuxMLPRegressor, not {type(estimator).__name__}.")
    seed = 0 if estimator.random_state is None else estimator.random_state
    return clone(estimator).set_params(random_state=whole_number("A sweep's random_state", seed, 0), verbose=False)


def _hidden_layer_sizes(estimator: Any, training: Part) -> tuple[int, ...]:
    sizes = estimator.hidden_layer_sizes
    if isinstance(sizes, str):  # "auto" depends on the data, so a fit that stops after one epoch settles it
        sizes = clone(estimator).set_params(callbacks=[lambda _: True]).fit(*training).recipe_.hidden_layer_sizes
    return tuple(whole_number("A hidden layer's size", size) for size in listed_sizes(sizes))
