"""Get at a file's bytes, and choose its reader by what it holds."""

from __future__ import annotations

import gzip
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from . import arrays, svmlight, tables
from .data import Data, Request

_SVMLIGHT_SUFFIXES = (".svm", ".svmlight", ".libsvm")
# Comments and rows without features, then a label and a first index:value.
_SVMLIGHT_START = re.compile(rb"(?:#.*\n|[-+\d. \t\r]*\n)*[ \t]*[-+]?[\d.]+(?:e[-+]?\d+)?[ \t]+(?:qid|\d+):\S+(\s|$)")
_OTHER_FORMATS = (".xls", ".xlsx", ".ods", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".zst", ".feather", ".pkl")


@contextmanager
def plain_file(name: str) -> Iterator[str]:
    """The path of a file that can be read more than once: pipes and gzip files are unpacked to a temporary one."""
    with ExitStack() as stack:

        def copy(source: Any) -> str:
            file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="auxcore-"))
            shutil.copyfileobj(source, file)
            file.flush()
            return file.name

        if name == "-":
            name = copy(sys.stdin.buffer)
        elif not os.path.isfile(name):
            name = copy(stack.enter_context(open(name, "rb")))
        if _start(name).startswith(b"\x1f\x8b"):
            name = copy(stack.enter_context(gzip.open(name)))
        yield name


def reader_for(path: str, name: str) -> Callable[[str, Request], Iterator[Data]]:
    start = _start(path)
    suffix = os.path.splitext(name.lower().removesuffix(".gz"))[1]
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{suffix} files are not read; save the data as CSV, Parquet, npy, npz, svmlight or idx.")
    if start.startswith(b"PAR1"):
        return tables.read_parquet
    if start.startswith(b"\x93NUMPY"):
        return arrays.read_npy
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return arrays.read_npz
    if start.startswith(b"\0\0"):
        return arrays.read_idx
    if suffix in (".parquet", ".npy", ".npz"):
        raise ValueError(f"it is empty, damaged or not a {suffix} file; save it again.")
    if suffix in _SVMLIGHT_SUFFIXES or (suffix not in (".csv", ".tsv") and _SVMLIGHT_START.match(start)):
        return svmlight.read_svmlight
    return tables.read_delimited


def _start(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(4096)
