"""NumPy, SciPy and idx files. All are read through NumPy's memory maps, so that any run of rows can be had alone."""

from __future__ import annotations

import math
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .data import CHUNK_BYTES, NO_ROWS, Conventions, Data, Request, listed, shown

# Pages of a map count as the process's memory until it is closed, so each chunk maps the file anew.
Mapper = Callable[[], Any]

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_INPUT_NAMES = ("x", "data", "features", "inputs", "images", "arr_0")
_TARGET_NAMES = ("y", "target", "targets", "label", "labels", "arr_1")


def read_npy(path: str, request: Request) -> Iterator[Data]:
    refuse_target(request, "an npy file")
    return _dense(_npy(path), None, request)


def read_idx(path: str, request: Request) -> Iterator[Data]:
    refuse_target(request, "an idx file")
    magic = np.fromfile(path, np.uint8, 4).tolist()
    if len(magic) < 4 or magic[2] not in _IDX_TYPES:
        raise ValueError("it is neither text nor a Parquet, npy, npz or idx file.")
    dtype, offset = np.dtype(_IDX_TYPES[magic[2]]), 4 + 4 * magic[3]
    shape = tuple(np.fromfile(path, ">u4", magic[3], offset=4).tolist())
    if os.path.getsize(path) != offset + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"its size does not fit the shape {shape} in its idx header; fetch or save it again.")
    return _dense(lambda: np.memmap(path, dtype, "r", offset, shape), None, request)


def read_npz(path: str, request: Request) -> Iterator[Data]:
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(prefix="auxcore-") as folder:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

        def member(name: str) -> Mapper:
            return _npy(archive.extract(name + ".npy", folder))

        if request.target is not None and request.target not in names:
            raise ValueError(f"it has no array {shown(request.target)}; its arrays are {listed(names)}.")
        target = request.target or next((name for name in names if name.lower() in _TARGET_NAMES), None)
        if {"format", "shape", "data"} <= set(names):
            yield from _sparse(path, member, names, member(target) if target else None, request)
            return
        if len(names) == 1 and request.target is None:
            target = None
        inputs = [name for name in names if name != target]
        if len(inputs) > 1:
            inputs = [name for name in inputs if name.lower() in _INPUT_NAMES]
        if len(inputs) != 1:
            raise ValueError(f"its arrays are {listed(names) or 'none'}; save the inputs as 'X', any targets as 'y'.")
        yield from _dense(member(inputs[0]), member(target) if target else None, request)


def refuse_target(request: Request, what: str) -> None:
    if request.target is not None:
        raise ValueError(f"{what} has no named columns, so {shown(request.target)} cannot be its target.")


def _npy(path: str) -> Mapper:
    def mapped() -> Any:
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, SyntaxError, TokenError) as error:  # the header is a Python literal
            raise ValueError(f"an array is damaged or holds Python objects ({error}); save it again.") from error

    return mapped


def _copy(view: NDArray[Any]) -> NDArray[Any]:
    return np.array(view, view.dtype.newbyteorder("="), order="C")


def _dense(inputs: Mapper, targets: Mapper | None, request: Request) -> Iterator[Data]:
    shape = inputs().shape or (0,)
    width = math.prod(shape[1:])

    def rows(start: int, stop: int) -> NDArray[Any]:
        return _copy(inputs()[start:stop]).reshape(-1, width)

    return _in_chunks(rows, (shape[0], width), 8 * width, targets, request)


def _sparse(
    path: str, member: Callable[[str], Mapper], names: list[str], targets: Mapper | None, request: Request
) -> Iterator[Data]:
    shape = tuple(member("shape")().tolist())
    if len(shape) != 2:
        raise ValueError(f"its sparse array has shape {shape}; save one of rows and columns.")
    if member("format")().item() in (b"csr", "csr") and {"indices", "indptr"} <= set(names):
        values, indices, starts = member("data"), member("indices"), member("indptr")

        def rows(start: int, stop: int) -> Any:
            bounds = _copy(starts()[start : stop + 1])
            if len(bounds) != stop - start + 1:
                raise ValueError("its sparse matrix is damaged; save it again.")
            span = slice(bounds[0], bounds[-1])
            parts = _copy(values()[span]), _copy(indices()[span]), bounds - bounds[0]
            matrix = sparse.csr_matrix(parts, shape=(stop - start, shape[1]))
            matrix.check_format(full_check=True)
            return matrix

        n_stored = values().size
    else:  # the other layouts do not keep a row's values together
        try:
            whole = sparse.load_npz(path)
        except (KeyError, NotImplementedError) as error:
            raise ValueError("its sparse matrix is damaged; save it again.") from error
        if hasattr(whole, "check_format"):
            whole.check_format(full_check=True)  # SciPy's conversions trust the indices
        whole = sparse.csr_matrix(whole)

        def rows(start: int, stop: int) -> Any:
            return whole[start:stop]

        n_stored = whole.nnz
    return _in_chunks(rows, shape, 12 * n_stored // max(shape[0], 1) + 4, targets, request)


def _in_chunks(
    rows: Callable[[int, int], Any], shape: tuple[int, ...], row_bytes: int, targets: Mapper | None, request: Request
) -> Iterator[Data]:
    n_rows, width = shape
    if not n_rows or not width:
        raise ValueError(NO_ROWS)
    if targets and targets().shape[:1] != (n_rows,):
        raise ValueError(f"it has {n_rows} rows but targets of shape {targets().shape}; save one target per row.")
    step = min(request.chunk_rows, CHUNK_BYTES // row_bytes + 1) if request.chunk_rows else n_rows
    for start in range(0, n_rows, step):
        stop = min(start + step, n_rows)
        y = _copy(targets()[start:stop]) if targets else None
        yield Data(rows(start, stop), y, conventions=Conventions(n_columns=width))
