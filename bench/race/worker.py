"""Runs one job in a fresh process that is confined to as many CPUs as it has threads. Linux only."""

import os
import pickle
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Inherited, these would hold OpenBLAS to another CPU's kernels, and so slow NumPy and scikit-learn.
_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# Stops glibc from handing freed arrays back to the system, to fault them in again in the next call.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**40)}


class JobError(RuntimeError):
    """The job's process failed; the message is what it wrote to stderr."""


def run_isolated(threads: int, module: str, function: str, *arguments: object, keep_freed: bool = False) -> Any:
    """The result of `module.function(*arguments)`. The module is named, so that only the child imports it."""
    environment = {name: value for name, value in os.environ.items() if name not in _BLAS_OVERRIDES}
    environment |= dict.fromkeys(_THREAD_COUNTS, str(threads)) | (_KEEP_FREED_MEMORY if keep_freed else {})
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "job.pickle")
        exchange.write_bytes(pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL))
        command = [sys.executable, "-m", __name__, str(threads), module, function, str(exchange)]
        child = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        if child.returncode:
            raise JobError(child.stderr.strip() or f"exit status {child.returncode}")
        return pickle.loads(exchange.read_bytes())


def peak_bytes() -> int:
    """This process's peak resident memory. Not getrusage's, which starts at the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def _serve(threads: str, module: str, function: str, exchange: str) -> None:
    # Before any library starts its threads. JAX sizes its pool from this and has no setting of its own.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(threads) :])
    with open(exchange, "rb") as file:
        arguments = pickle.load(file)
    Path(exchange).write_bytes(pickle.dumps(getattr(import_module(module), function)(*arguments)))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
