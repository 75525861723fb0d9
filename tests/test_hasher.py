import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from auxcore import SemanticHasher

RANDOM = np.random.default_rng(0)
TOPICS = RANDOM.integers(8, size=700)
WORDS = 0.3 * RANDOM.dirichlet(np.full(600, 0.05), 8) + 0.7 * RANDOM.dirichlet(np.full(600, 0.5))
COUNTS = sparse.csr_array(RANDOM.multinomial(RANDOM.lognormal(3.7, 0.6, 700).astype(int), WORDS[TOPICS]))
VECTORS = RANDOM.normal(size=(8, 40))[TOPICS] + RANDOM.normal(size=(700, 40))
KINDS = {
    "counts": (COUNTS, "softmax"),
    "dense counts": (COUNTS.toarray(), "softmax"),
    "tf-idf": (TfidfTransformer().fit_transform(COUNTS), "softmax"),
    "embeddings": (VECTORS, "squared"),
    "tiny and far off": (1e-6 * VECTORS + 1000, "squared"),
    "with a wild cell": (VECTORS + 1e12 * (np.arange(VECTORS.size) == 5).reshape(VECTORS.shape), "squared"),
    "with gaps": (np.where(RANDOM.random(VECTORS.shape) < 0.1, np.nan, VECTORS), "squared"),
    "sparse and signed": (sparse.csr_array(VECTORS * (np.abs(VECTORS) > 1)), "squared"),
    "sparse pixels": (sparse.csr_array((60 * VECTORS).clip(0, 255).astype(np.uint8)), "squared"),
    "table": (pd.DataFrame(VECTORS).add_prefix("x").assign(text=np.array(list("aabbccdd"))[TOPICS]), "squared"),
}


def precision(codes):
    distances = np.bitwise_count(codes[600:, None] ^ codes[:600]).sum(axis=2)
    return (TOPICS[np.argsort(distances, kind="stable")[:, :20]] == TOPICS[600:, None]).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_put_a_topics_rows_together(kind):
    X, loss = KINDS[kind]
    hasher = SemanticHasher(n_bits=16, max_iter=20, random_state=0).fit(X[:600])
    assert hasher.loss_name_ == loss
    assert precision(hasher.transform(X)) > 0.85
    assert np.abs(hasher.bit_balance(X) - 0.5).max() < 0.4


@pytest.mark.parametrize("bits", [1, 12, 64, 100])
def test_bits_are_packed_from_the_least_significant(bits):
    hasher = SemanticHasher(n_bits=bits, max_iter=1, random_state=0).fit(VECTORS)
    codes, real = hasher.transform(VECTORS), hasher.real_codes(VECTORS)
    assert (codes.dtype, codes.shape, codes.flags.c_contiguous) == (np.uint8, (700, (bits + 7) // 8), True)
    for j in range(8 * codes.shape[1]):
        np.testing.assert_array_equal(codes[:, j // 8] >> (j % 8) & 1, real[:, j] > 0.5 if j < bits else 0)
    np.testing.assert_allclose(hasher.bit_balance(VECTORS), (real > 0.5).mean(axis=0))
    assert hasher.transform(VECTORS[:0]).shape == (0, codes.shape[1])


def test_faiss_takes_the_codes_and_has_the_same_bit_order():
    faiss = pytest.importorskip("faiss")
    hasher = SemanticHasher(n_bits=24, max_iter=1, random_state=0).fit(VECTORS)
    codes, real = hasher.transform(VECTORS), hasher.real_codes(VECTORS)
    np.testing.assert_array_equal(faiss.IndexLSH(24, 24, False, False).sa_encode(real - 0.5), codes)
    index = faiss.IndexBinaryFlat(24)
    index.add(codes)
    assert not index.search(codes, 1)[0].any()


def test_noise_pushes_activations_to_0_or_1():
    X = np.random.default_rng(0).normal(size=(700, 40))
    quiet, usual, loud = (
        SemanticHasher(n_bits=16, code_noise_std=std, max_iter=20, random_state=0).fit(X).saturation(X)
        for std in (0, 1, 4)
    )
    assert quiet.mean() < usual.mean() < loud.mean()
    assert loud.mean() > quiet.mean() + 0.15


def test_sparse_rows_are_never_densified():
    words = np.random.default_rng(0).integers(20_000, size=40_000)
    X = sparse.csr_array((np.ones(40_000, np.float32), words, np.arange(0, 40_001, 10)), (4000, 20_000))
    tracemalloc.start()
    SemanticHasher((8,), n_bits=8, max_iter=1, n_threads=1).fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 4000 * 20_000 / 5


def test_a_named_solver_starts_plainly_from_the_word_frequencies():
    hasher = SemanticHasher(solver="adam", standardize=False, learning_rate_init=1e-12, max_iter=1).fit(COUNTS)
    counts = COUNTS.sum(axis=0) + 0.01
    np.testing.assert_allclose(hasher.intercepts_[-1], np.log(counts / counts.sum()), atol=1e-5)
    assert hasher.network_.transform is None
    assert np.abs(hasher.coefs_[0]).max() <= 600**-0.5


def test_partial_fit_alone_learns_and_keeps_what_fit_learned():
    streamed = SemanticHasher(n_bits=16, random_state=0)
    for start in [0, 200, 400] * 15:
        streamed.partial_fit(COUNTS[start : start + 200])
    assert precision(streamed.transform(COUNTS)) > 0.85
    fitted = SemanticHasher(n_bits=16, max_iter=20, random_state=0).fit(COUNTS[:600])
    assert precision(fitted.partial_fit(COUNTS[:50]).transform(COUNTS)) > 0.85


@pytest.mark.parametrize(
    "X", [sparse.csr_array((5, 30)), np.zeros((5, 3)), np.ones((5, 3)), COUNTS[:1], COUNTS[[0, 0]], VECTORS[:, :1]]
)
def test_degenerate_input_gives_finite_codes(X):
    assert np.isfinite(SemanticHasher(max_iter=2, random_state=0).fit(X).real_codes(X)).all()


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"n_bits": 0}, VECTORS, "n_bits"),
        ({"n_bits": 2.5, "solver": "adam"}, VECTORS, "n_bits"),
        ({"code_noise_std": -1}, VECTORS, "negative"),
        ({"loss": "softmax"}, VECTORS, "needs values from 0"),
        ({"loss": "softmax"}, KINDS["table"][0], "categories"),
        ({}, COUNTS * np.inf, "infinity"),
    ],
)
def test_bad_input_is_named(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        SemanticHasher(**parameters).fit(X)
