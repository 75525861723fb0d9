"""The fixed rows of the race, their targets and their data."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench import datasets
from bench.datasets import Split
from bench.race.workload import Problem, Workload

_mnist = cache(datasets.mnist)


@cache
def _mnist_components(data: Path) -> Split:
    """Real, dense input: 32 whitened principal components of each digit, labelled odd or even."""
    from sklearn.decomposition import PCA

    digits = _mnist(data)
    pca = PCA(32, whiten=True, random_state=0).fit(digits.X_train[:10000])
    return Split(pca.transform(digits.X_train), digits.y_train % 2, pca.transform(digits.X_test), digits.y_test % 2)


def _kin8nm(data: Path) -> Split:
    X, y = datasets.uci(data, "kin8nm")
    X, y = (((a - a.mean(axis=0)) / a.std(axis=0)).astype(np.float32) for a in (X, y[:, None]))
    return Split(X, y, None, None)


def _kin8nm_sign(data: Path) -> Split:
    split = _kin8nm(data)
    return split._replace(y_train=(split.y_train[:, 0] > 0).astype(np.int64))


class Row(NamedTuple):
    workload: Workload
    load: Callable[[Path], Split]
    n_rows: int  # of a short epoch, or of the test rows to predict
    must: float
    aim: float
    trained_as: str = ""  # the row whose network predicts


_T1 = Workload("T1", (784, 2000, 2000, 10), dropout=0.5, solver="adadelta", learning_rate=1.0)
_T4 = Workload("T4", (32, 128, 128, 2), dropout=0.1, rounds=7)
_T8 = Workload("T8", (8, 256, 1), "regressor", dropout=0.5, marginalize=True, rounds=101)
_T9 = Workload("T9", (10000, 500, 32, 10000), "hasher", dropout=0.2, input_dropout=0.6, code_noise_std=2.0)

_ROWS = [
    Row(_T1, _mnist, 4096, 5, 8),
    Row(replace(_T1, name="T2", solver="adam", learning_rate=1e-3), _mnist, 4096, 4, 7),
    Row(Workload("T3", (784, 512, 512, 10), dropout=0.5), _mnist, 16384, 3, 5),
    Row(_T4, _mnist_components, 16384, 2.5, 4),
    Row(Workload("T5", (8, 50, 2), dropout=0.1, batch_size=32, rounds=101), _kin8nm_sign, 8192, 5, 12),
    Row(replace(_T1, name="T6", dropout=0.0, noise_std=0.5), _mnist, 4096, 2.5, 4),
    Row(replace(_T1, name="T7", dropout=0.0, activation="tanh"), _mnist, 4096, 1.3, 1.8),
    Row(_T8, _kin8nm, 8192, 2.5, 4),
    Row(replace(_T9, learning_rate=2e-3), datasets.newsgroups, 3072, 4, 8),
    Row(Workload("T10", (784, 1000, 784), "autoencoder", input_dropout=0.25), _mnist, 8192, 1.5, 3),
    Row(replace(_T1, name="P1", action="predict", batch_size=10000), _mnist, 10000, 2.5, 4, "T1"),
    Row(replace(_T1, name="P2", action="predict", batch_size=1, rounds=5), _mnist, 300, 3, 6, "T1"),
    Row(replace(_T4, name="P3", action="predict", batch_size=10000, rounds=51), _mnist_components, 10000, 1.2, 2, "T4"),
    Row(replace(_T4, name="P4", action="predict", batch_size=1), _mnist_components, 1000, 3, 6, "T4"),
    Row(replace(_T1, name="P5", action="sample", batch_size=1000, n_samples=50, rounds=2), _mnist, 1000, 5, 10, "T1"),
]
TABLE = {row.workload.name: row for row in _ROWS}


def problem_of(row: Row, data: Path, full: bool) -> Problem:
    """The row's data: test rows to predict, or training rows, all of them if `full`."""
    work, split = row.workload, row.load(data)
    if work.action != "fit":
        return Problem(work, np.ascontiguousarray(split.X_test[: row.n_rows]), split.y_test[: row.n_rows])
    n_rows = len(split.y_train) // work.batch_size * work.batch_size if full else row.n_rows
    return Problem(work, split.X_train[:n_rows], split.y_train[:n_rows])
