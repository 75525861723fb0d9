"""Read data files, whole for training or in chunks for prediction. See docs/data-files.md.

Whatever is wrong with a file is a ValueError of one line that starts with the file's name.
"""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Collection, Generator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .data import KINDS, Conventions, Data, Request, fold, shown
from .formats import plain_file, reader_for

__all__ = ["Conventions", "Data", "fold", "read", "read_targets", "stream"]

_UNKNOWN = Conventions()
# zipfile raises RuntimeError for encrypted members and unknown methods.
_FILE_FAULTS = (ValueError, OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, pa.ArrowException)


def read(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    categories: Collection[str] = (),
    ignored: Collection[str] = (),
    options: Conventions = _UNKNOWN,
) -> Data:
    """Read a whole file.

    `target` is a table's column, by name or by position from 1, or an array in an npz file. The columns named in
    `categories` are text whatever they look like, and those in `ignored` are left out.
    Keep the result's `kinds` and `conventions` for `stream`.
    """
    (data,) = _chunks(path, Request(options, target=target, categories=categories, ignored=ignored))
    return data


def stream(
    path: str | os.PathLike[str],
    *,
    kinds: Mapping[str, str] | None = None,
    levels: Mapping[str, Collection[str]] | None = None,
    trained: Conventions = _UNKNOWN,
    target: str | None = None,
    target_kind: str | None = None,
    classes: Collection[str] = (),
    options: Conventions = _UNKNOWN,
    chunk_rows: int = 65536,
) -> Generator[Data, None, None]:
    """Read a file in order, at most `chunk_rows` rows at a time.

    Of a table, the columns in `kinds` are returned, under those names and in that order, and `target` as `y`, of
    the kind `target_kind`. Kinds not given are decided by the first rows.
    A text among a column's `levels` or the target's `classes`, such as Namibia's NA, is never taken for a missing cell.
    `trained` settles what the file leaves open; `options` overrule the file.
    """
    if chunk_rows < 1:
        raise ValueError(f"chunk_rows must be at least 1, not {chunk_rows}.")
    if kinds and not set(kinds.values()) <= set(KINDS):
        raise ValueError(f"A column's kind must be one of {KINDS}.")
    request = Request(
        options,
        target=target,
        kinds=kinds or None,
        trained=trained,
        chunk_rows=chunk_rows,
        levels=levels or {},
        target_kind=target_kind,
        classes=classes,
    )
    return _chunks(path, request)


def read_targets(
    path: str | os.PathLike[str],
    *,
    kind: str | None = None,
    classes: Collection[str] = (),
    options: Conventions = _UNKNOWN,
) -> NDArray[Any]:
    """Read targets that have a file to themselves, such as MNIST's labels. One column gives one dimension."""
    request = Request(options, target_kind=kind, classes=classes, only_targets=True)
    (data,) = _chunks(path, request)
    values = np.asarray(data.X.toarray() if hasattr(data.X, "toarray") else data.X)
    return values[:, 0] if values.shape[1] == 1 else values


def _chunks(path: str | os.PathLike[str], request: Request) -> Generator[Data, None, None]:
    name = os.fspath(path)
    label = name if name.isprintable() else shown(name)
    dtype_kinds = "biufU" if request.only_targets else "biuf"
    try:
        with plain_file(name) as plain:
            for data in reader_for(plain, name)(plain, request):
                if isinstance(data.X, np.ndarray) and data.X.dtype.kind not in dtype_kinds:
                    raise ValueError(f"it holds values of type {data.X.dtype}; save an array of real numbers.")
                yield data
    except UnicodeDecodeError as error:
        raise ValueError(f"{label}: it is not UTF-8 text; save it as CSV in UTF-8.") from error
    except _FILE_FAULTS as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).splitlines())
        raise ValueError(f"{label}: {cause}") from error
