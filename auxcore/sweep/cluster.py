"""joblib on a Dask cluster. Importing this needs the cluster extra."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any

import joblib
from joblib._dask import DaskDistributedBackend

try:
    from distributed import Client, KilledWorker
    from distributed.comm import get_address_host_port
except ImportError as error:
    raise ImportError('A sweep on a cluster needs Dask: pip install ".[cluster]"') from error


class _Backend(DaskDistributedBackend):
    def effective_n_jobs(self, n_jobs: int) -> int:
        """Told that the cluster has one thread, joblib would run the trials here and not there."""
        return max(2, int(super().effective_n_jobs(n_jobs)))

    def submit(self, func: Any, callback: Callable[[Any], object]) -> Future[Any]:
        """joblib never hears of a task that Dask has given up on, and would wait for it for ever."""
        future = super().submit(func, callback)
        future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
        return future


@contextmanager
def workers(address: str, shared: object) -> Iterator[int]:
    """Sends ``shared`` to every worker once. Dask runs a task on each of a worker's threads, so a trial gets one."""
    try:
        get_address_host_port(address, strict=False)  # the client would retry a malformed address for a minute
    except (ValueError, TypeError) as error:
        raise ValueError(f"The scheduler's address must be like tcp://HOST:PORT, not {address!r}.") from error
    with Client(address, set_as_default=False) as client:
        if not client.nthreads():
            warnings.warn(f"The cluster at {address} has no workers yet. The sweep waits for one.", stacklevel=2)
        backend = _Backend(client=client, scatter=[shared])
        try:
            with joblib.parallel_config(backend, n_jobs=-1):
                yield 1
        except (KilledWorker, CancelledError) as error:
            raise OSError(
                "The cluster lost a trial or the data, because workers died (of too little memory, perhaps) or the "
                "scheduler did. Run the sweep again; with a folder, it resumes."
            ) from error
