"""Public data sets, read from a folder laid out like this:

mnist/         the four gzipped idx files (LeCun and Cortes)
20newsgroups/  20news-bydate.tar.gz (Ken Lang)
uci/           NAME.csv with target y, and NAME.test-rows.txt, for concrete (Yeh), energy (Tsanas and Xifara)
               and kin8nm (Delve); the splits are Hernández-Lobato's
tables/        housing.csv (Pace and Barry), bank.csv (Moro, Laureano and Cortez), penguins.csv (Gorman, Williams
               and Fraser), letter-recognition.data (Slate)
"""

import getpass
import gzip
import hashlib
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

UCI_NAMES = ("concrete", "energy", "kin8nm")

# name: (file, target column, options of pandas.read_csv)
TABLES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "housing": ("housing.csv", "median_house_value", {}),
    "bank": ("bank.csv", "y", {"sep": ";"}),
    "penguins": ("penguins.csv", "species", {}),
    "letter": ("letter-recognition.data", "letter", {"names": ["letter", *(f"x{i}" for i in range(16))]}),
}

_TFIDF: dict[str, Any] = dict(max_features=10000, stop_words="english", sublinear_tf=True, min_df=3, max_df=0.8)


class Split(NamedTuple):
    """Training and test rows: arrays, CSR matrices or pandas objects, as the loader says."""

    X_train: Any
    y_train: Any
    X_test: Any
    y_test: Any


def mnist(data: str | Path) -> Split:
    """60,000 + 10,000 rows of 784 float32 pixels in [0, 1], with int64 labels."""

    def read(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress(Path(data, "mnist", name).read_bytes()), np.uint8, offset=header_bytes)

    def part(prefix: str) -> tuple[np.ndarray, np.ndarray]:
        pixels = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
        return pixels / np.float32(255), read(f"{prefix}-labels-idx1-ubyte.gz", 8).astype(np.int64)

    return Split(*part("train"), *part("t10k"))


def uci(data: str | Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """All rows of one of UCI_NAMES, unscaled, as float64 (X, y)."""
    rows = np.loadtxt(Path(data, "uci", f"{name}.csv"), delimiter=",", skiprows=1)
    return rows[:, :-1], rows[:, -1]


def uci_splits(data: str | Path, name: str) -> Iterator[Split]:
    """The 20 standard splits of one of UCI_NAMES."""
    X, y = uci(data, name)
    for test in np.loadtxt(Path(data, "uci", f"{name}.test-rows.txt"), dtype=np.int64):
        train = np.setdiff1d(np.arange(len(y)), test)
        yield Split(X[train], y[train], X[test], y[test])


def table(data: str | Path, name: str) -> tuple[Any, Any]:
    """One of TABLES as a DataFrame and its target Series, text columns and empty cells left as they are."""
    import pandas as pd

    file, target, options = TABLES[name]
    frame = pd.read_csv(Path(data, "tables", file), **options)
    return frame.drop(columns=target), frame[target]


def holdout(X: Any, y: Any, seed: int = 0) -> Split:
    """An 80/20 split of arrays or pandas objects: the first four fifths of a seeded permutation train."""
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 4 // 5])
    return Split(X.take(train, axis=0), y.take(train, axis=0), X.take(test, axis=0), y.take(test, axis=0))


def newsgroups(data: str | Path) -> Split:
    """11,314 + 7,532 whole posts as float32 CSR TF-IDF rows of 10,000 words, with int64 labels.

    Rows are shuffled, so that ties in a search fall at random and any first rows are a fair sample.
    """
    import joblib

    archive = Path(data, "20newsgroups", "20news-bydate.tar.gz")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    # The cache holds pickles, so it must be a folder that no one else can write to.
    cache = Path(tempfile.gettempdir(), f"auxcore-bench-{getpass.getuser()}")
    cache.mkdir(mode=0o700, exist_ok=True)
    cache.chmod(0o700)
    return Split(*joblib.Memory(cache, verbose=0).cache(_vectorize, ignore=["archive"])(archive, digest, _TFIDF))


def _vectorize(archive: Path, digest: str, options: dict[str, Any]) -> tuple[Any, ...]:
    """`digest` stands for the archive in the cache's key."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    posts: dict[str, list[tuple[str, str, str]]] = {"20news-bydate-train": [], "20news-bydate-test": []}
    with tarfile.open(archive) as tar:
        for member in tar:
            if Path(member.name).name.isdigit() and (file := tar.extractfile(member)):
                part, group, number = Path(member.name).parts
                posts[part].append((group, number, file.read().decode()))

    rng = np.random.default_rng(0)
    vectorizer = TfidfVectorizer(dtype=np.float32, **options)
    arrays = []
    for rows, transform in zip(posts.values(), (vectorizer.fit_transform, vectorizer.transform), strict=True):
        groups, _, texts = zip(*sorted(rows), strict=True)
        order = rng.permutation(len(rows))
        arrays += [transform(texts)[order].sorted_indices(), np.unique(groups, return_inverse=True)[1][order]]
    return tuple(arrays)
