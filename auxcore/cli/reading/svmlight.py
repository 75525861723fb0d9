"""svmlight (LIBSVM) files, by scikit-learn's reader.

A file says neither how many features there are nor whether they count from 0 or 1, so both come from training.
"""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from typing import Any

from .arrays import refuse_target
from .data import NO_ROWS, Conventions, Data, Request, shown

_BLOCK_BYTES = 4 << 20


def read_svmlight(path: str, request: Request) -> Iterator[Data]:
    refuse_target(request, "an svmlight file starts each row with its label and")
    blocks = _blocks(path, _BLOCK_BYTES) if request.chunk_rows else list(_blocks(path, -1))
    first = request.trained.first_index if request.options.first_index is None else request.options.first_index
    width = request.options.n_columns or request.trained.n_columns
    if first is None or width is None:
        first, width = _index_range(_blocks(path, _BLOCK_BYTES) if request.chunk_rows else iter(blocks), first, width)
    conventions = Conventions(first_index=first, n_columns=width)
    is_empty = True
    for X, y in blocks:
        is_empty = False
        if X.nnz and X.indices.min() < first:
            raise ValueError("it has a feature 0, but features count from 1; train and predict with --first-index 0.")
        X.indices -= first
        notes: tuple[str, ...] = ()
        if X.nnz and X.indices.max() >= width:
            if request.trained.first_index is None:
                raise ValueError(f"it has a feature {X.indices.max() + first}, past the model's {width} features.")
            notes = (f"Features past {width - 1 + first} were not in the training file and are ignored.",)
        X.resize(len(y), width)
        step = request.chunk_rows or len(y)
        for start in range(0, len(y), step):
            rows = X if step >= len(y) else X[start : start + step]
            yield Data(rows, y[start : start + step], conventions=conventions, notes=notes)
    if is_empty:
        raise ValueError(NO_ROWS)


def _index_range(blocks: Iterator[tuple[Any, Any]], first: int | None, width: int | None) -> tuple[int, int]:
    ranges = [(int(X.indices.min()), int(X.indices.max())) for X, _ in blocks if X.nnz]
    lowest, highest = min((low for low, _ in ranges), default=1), max((high for _, high in ranges), default=1)
    if first is None:
        if ranges and width is not None and lowest > 0 and highest < width:
            raise ValueError("its features could count from 0 or from 1; say which with --first-index.")
        first = min(lowest, 1)
    return first, width or highest + 1 - first


def _blocks(path: str, size: int) -> Iterator[tuple[Any, Any]]:
    """Rows and labels, with the indices as they are written."""
    with open(path, "rb") as file:
        line = 1
        while block := (file.read(size) + file.readline()).removeprefix(codecs.BOM_UTF8):
            X, y = _parse(block, line)
            line += block.count(b"\n")
            if len(y):
                yield X, y


def _parse(block: bytes, line: int) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file  # slow to import, and no other format needs it

    try:
        X, y = load_svmlight_file(io.BytesIO(block), zero_based=True)
    except (ValueError, OverflowError) as error:
        lines = io.BytesIO(block).readlines()
        if len(lines) > 1:  # the library does not say where, so halve the block until one line is left
            half = len(lines) // 2
            _parse(b"".join(lines[:half]), line)
            _parse(b"".join(lines[half:]), line + half)
        raise ValueError(
            f"line {line}, {shown(block.decode(errors='replace').strip())}, is not svmlight ({error}); "
            "write a label, then index:value pairs in rising order."
        ) from None
    return X, y
