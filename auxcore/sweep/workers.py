"""Where trials run: on this machine's cores or on a Dask cluster, both through joblib."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import joblib


@contextmanager
def local_workers(n_jobs: int, n_trials: int) -> Iterator[int | None]:
    """Configures joblib, and gives the threads that each trial may use; None leaves that to the estimator."""
    n_workers = min(joblib.effective_n_jobs(n_jobs), n_trials)
    threads = max(1, joblib.cpu_count() // n_workers)
    with joblib.parallel_config("loky", n_jobs=n_workers, inner_max_num_threads=threads):
        yield threads if n_workers > 1 else None


@contextmanager
def cluster_workers(address: str, shared: object) -> Iterator[int]:
    """Sends ``shared`` to every worker once. Dask runs a task on each of a worker's threads, so a trial gets one."""
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError('A sweep on a cluster needs Dask: pip install ".[cluster]"') from error
    with Client(address, set_as_default=False) as client:
        with joblib.parallel_config("dask", n_jobs=-1, client=client, scatter=[shared]):
            yield 1
