"""How the hasher scales words and vectors. It is all per column, so X is never copied and exports can do the same."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from auxcore._core.matrix import Matrix, Transform
from auxcore._rows import Rows, all_rows, row_blocks
from auxcore.columns import ColumnTransform
from auxcore.estimators.reconstructing import changed, sample_of
from auxcore.examples import check_cells
from auxcore.tables.scaling import SortedColumns
from auxcore.tables.sources import Table, open_table

WORD_ROW_LENGTH = 6.0  # The Euclidean length of a typical document, once weighted.
_WORD_DENSITY = 0.1
_SMALL_COUNT = 4
_WILD = 10.0  # A cell larger than this many typical rows' lengths is capped, or it would take over the loss.
_REPEATS = 4.0  # A word counts for at most this many times its usual value.
_RARE = 4  # A word in this few documents links too few of them to deserve its full IDF.


def looks_like_words(X: Any) -> bool:
    """Never negative, and either nearly all zeros or a sparse matrix of small counts."""
    data = open_table(X)
    if isinstance(data, Table) or not data.size:
        return False
    data = Matrix(data).source
    if np.fmin.reduce(data.data if sparse.issparse(data) else data, axis=None) < 0:
        return False
    sample = sparse.csr_array(data[sample_of(data, all_rows(data.shape[0]))])
    values = sample.data[sample.data > 0]
    if len(values) < _WORD_DENSITY * sample.shape[0] * sample.shape[1]:
        return True
    return bool(sparse.issparse(data) and (values == np.floor(values)).all() and np.median(values) <= _SMALL_COUNT)


def word_blocks(X: Matrix, columns: ColumnTransform, rows: Rows) -> Iterator[Any]:
    """The rows, weighted by ``columns``, as float64 CSR blocks."""
    for numbers in row_blocks(rows, 1 + X.source.size // max(X.n_rows, 1)):
        block = sparse.csr_array(X.source[numbers], dtype=np.float64)
        at = block.indices
        block.data = np.clip(np.nan_to_num(block.data) * columns.scale[at], columns.low[at], columns.high[at])
        block.eliminate_zeros()
        yield block


def _lengths(X: Matrix, columns: ColumnTransform, rows: Rows) -> NDArray[np.float64]:
    lengths, done = np.empty(len(rows)), 0
    for block in word_blocks(X, columns, rows):
        lengths[done : done + block.shape[0]] = np.sqrt(block.power(2).sum(axis=1))
        done += block.shape[0]
    return lengths


def _typical(lengths: NDArray[np.float64]) -> float:
    """The median of those above zero. It reorders ``lengths``."""
    lengths.sort()
    positive = lengths[np.searchsorted(lengths, 0, "right") :]
    return float(np.median(positive, overwrite_input=True)) if len(positive) else 1.0


def word_weights(X: Matrix, rows: Rows) -> ColumnTransform:
    """Brings counts and TF-IDF alike to a capped term frequency times the square of the IDF."""
    plain = ColumnTransform(X.n_columns, fill=0)
    check_cells(X, Transform(plain), rows, 0)
    documents, logs = np.zeros(X.n_columns), np.zeros(X.n_columns)
    for block in word_blocks(X, plain, rows):
        documents += np.bincount(block.indices, minlength=X.n_columns)
        logs += np.bincount(block.indices, np.log(block.data), X.n_columns)
    idf = np.log((len(rows) + 1) / (documents + 1)) + 0.1
    rarity = idf**2 * (documents + 1) / (documents + 1 + _RARE)
    columns = changed(plain, scale=rarity / _usual_values(idf, documents, logs), high=_REPEATS * rarity)
    gain = WORD_ROW_LENGTH / _typical(_lengths(X, columns, rows))
    return changed(plain, scale=gain * columns.scale, high=gain * columns.high)


def _usual_values(idf: NDArray[np.float64], documents: NDArray[np.float64], logs: NDArray[np.float64]) -> Any:
    """Fits the entries with a power of the IDF, which comes out near 1 for TF-IDF and at 0 for counts."""
    entries = max(documents.sum(), 1)
    centred = np.log(idf) - (documents * np.log(idf)).sum() / entries
    power = np.clip((centred * logs).sum() / ((documents * centred**2).sum() + 1), 0, 1)
    return np.exp(logs.sum() / entries + power * centred)


def document_weights(X: Matrix, columns: ColumnTransform) -> NDArray[np.float64]:
    """Weights under which a long document counts for no more in the loss than a typical one."""
    X.check_cells(Transform(columns), None, 0)
    lengths = _lengths(X, columns, all_rows(X.n_rows))
    return np.divide(1, np.maximum(lengths, WORD_ROW_LENGTH, out=lengths), out=lengths)


def vector_scaling(X: Matrix, rows: Rows) -> ColumnTransform:
    """Centres the columns, unless X is sparse, and gives them one scale, so that distances keep their order."""
    check_cells(X, Transform(ColumnTransform(X.n_columns, fill=0)), rows)
    sample = X.source[sample_of(X.source, rows)].astype(np.float64)
    centre = np.zeros(X.n_columns)
    if sparse.issparse(sample):
        sample.data = np.nan_to_num(sample.data)
        length = _typical(np.sqrt(sparse.csr_array(sample).power(2).sum(axis=1)))
    else:
        median = SortedColumns(sample).quantiles([0.5])[0]
        offsets = np.nan_to_num(sample - median)
        limit = _WILD * _typical(np.linalg.norm(offsets, axis=1))
        centre = median + offsets.clip(-limit, limit).mean(axis=0)
        length = _typical(np.linalg.norm(np.nan_to_num(sample - centre), axis=1))
    goal = np.sqrt(max(sample.size / sample.shape[0], 1))  # so that a stored cell is about 1 in size
    return ColumnTransform(X.n_columns, shift=centre, scale=goal / length, low=-_WILD * goal, high=_WILD * goal, fill=0)
