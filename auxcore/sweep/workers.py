"""Where trials run: on this machine's cores or on a Dask cluster, both through joblib."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import joblib


@contextmanager
def local_workers(n_jobs: int, n_trials: int) -> Iterator[int | None]:
    """Configures joblib, and gives the threads that each trial may use; None leaves that to the estimator."""
    n_workers = min(joblib.effective_n_jobs(n_jobs), n_trials)
    threads = max(1, joblib.cpu_count() // n_workers)
    with joblib.parallel_config("loky", n_jobs=n_workers, inner_max_num_threads=threads):
        yield threads if n_workers > 1 else None


def cluster_workers(address: str, shared: object) -> AbstractContextManager[int]:
    from auxcore.sweep import cluster

    return cluster.workers(address, shared)
