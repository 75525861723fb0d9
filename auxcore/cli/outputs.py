"""Name results, and find out before the work whether they can be written."""

from __future__ import annotations

import os
import stat
import tempfile
from typing import Any

from numpy.typing import NDArray

_NOT_TEXT = (".npy", ".npz", ".parquet", ".xls", ".xlsx", ".gz", ".zip", ".safetensors")
_STDIN, _STDOUT = 0, 1


def check_output(path: str, *inputs: str | None) -> None:
    """Refuses a file that cannot be written, or that is one of the inputs under any name."""
    if path in ("", "-"):
        raise ValueError(f"this output needs a file name, not {path!r}.")
    _refuse_inputs(path, inputs)
    try:
        if os.path.isdir(path) or os.path.isfile(path) or path.endswith(os.sep):
            os.close(os.open(path, os.O_WRONLY))
        if os.path.isfile(path) or not os.path.exists(path):  # a device or a pipe needs no temporary file
            with tempfile.TemporaryFile(buffering=0, dir=os.path.dirname(os.path.realpath(path))) as probe:
                probe.write(b"\0")
    except OSError as error:
        raise ValueError(f"{path} cannot be written: {error.strerror}.") from error


def check_results(path: str, *inputs: str | None) -> None:
    """The same for rows of results, where "-" is standard output."""
    if path == "-":
        _refuse_inputs(_STDOUT, inputs)  # with `>>` we would read our own results without end
    elif path.lower().endswith(_NOT_TEXT):
        raise ValueError(f"{path}: results are written as plain text; name the file .csv, or .jsonl with --json.")
    else:
        check_output(path, *inputs)


def _refuse_inputs(output: str | int, inputs: tuple[str | None, ...]) -> None:
    written = _identity(output)
    for name in filter(None, inputs):
        if written is not None and written == _identity(_STDIN if name == "-" else name):
            raise ValueError(f"the output would overwrite the input file {name}; choose another.")


def _identity(file: str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def numbered(name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Result columns: ``name`` for one, and ``name_1``, ``name_2`` and so on for several."""
    columns = values.reshape(len(values), -1).T
    return {name if len(columns) == 1 else f"{name}_{number}": column for number, column in enumerate(columns, 1)}
