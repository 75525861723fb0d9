"""A real Dask cluster of worker processes on loopback."""

import os
import signal
import warnings
from dataclasses import replace

import dask
import numpy as np
import pytest
from distributed import LocalCluster

from auxcore import AuxMLPClassifier
from auxcore.sweep import run_sweep

X = np.random.default_rng(0).normal(size=(400, 6))
y = X[:, 0] * X[:, 1] > 0


def sweep(callback=None, **options):
    estimator = AuxMLPClassifier((16, 16), solver="adam", learning_rate_init=0.02, max_iter=5, random_state=0)
    result = run_sweep(estimator.set_params(callbacks=callback and [callback]), X, y, n_trials=12, **options)
    return [replace(trial, cpu_seconds=0) for trial in result.trials]


def cluster(n_workers):
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def test_results_match_the_local_run_when_a_worker_is_killed_midway(tmp_path):
    trials, victim, threads = tmp_path / "trials.csv", tmp_path / "victim", tmp_path / "threads"

    def kill_one_worker(history):
        with threads.open("a") as file:
            file.write(f"{history.network.n_threads}\n")
        if history.epoch == 2 and trials.read_text().count("\n") > 2:
            try:
                victim.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    with cluster(2) as workers:
        on_cluster = sweep(kill_one_worker, folder=tmp_path, scheduler=workers.scheduler_address)
        scatters = [event for _, event in workers.scheduler.get_events("all") if event.get("action") == "scatter"]
    assert victim.exists()
    assert on_cluster == sweep(n_jobs=1)
    assert trials.read_text().count("\n") == 13
    assert [event["count"] for event in scatters] == [1]
    assert set(threads.read_text().split()) == {"1"}


@pytest.mark.parametrize("n_workers", [1, 2])
def test_a_trial_that_the_cluster_gives_up_on_is_an_error_and_not_a_hang(n_workers):
    test_process = os.getpid()

    def die(history):
        assert os.getpid() != test_process, "the trial did not run on the cluster"
        os.kill(os.getpid(), signal.SIGKILL)

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        cluster(n_workers) as workers,
        pytest.raises(OSError, match="Run the sweep again"),
    ):
        sweep(die, scheduler=workers.scheduler_address)


def test_a_cluster_without_workers_brings_a_warning():
    with cluster(0) as empty, warnings.catch_warnings():
        warnings.filterwarnings("error", "The cluster")
        with pytest.raises(UserWarning, match="no workers yet"):
            sweep(scheduler=empty.scheduler_address)


def test_a_malformed_address_is_refused():
    with pytest.raises(ValueError, match="tcp://HOST:PORT"):
        sweep(scheduler="no-such-scheme://")
