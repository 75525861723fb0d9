"""What grows with the rows, and that working in blocks changes no result. Small blocks stand in for large data."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from auxcore import AuxMLPClassifier, AuxMLPRegressor, DenoisingAutoencoder, Layer, Network, SemanticHasher
from auxcore._core.order import shuffle
from auxcore._rows import RowsExcept, all_rows
from auxcore.estimators.splitting import split
from auxcore.tables import TableEncoder

TUNED = {"hidden_layer_sizes": (4,), "max_iter": 2, "batch_size": 256, "random_state": 0, "n_threads": 1}
PLAIN = TUNED | {"solver": "adam"}


def data(rows):
    return np.random.default_rng(0).standard_normal((rows, 4), np.float32)


def words(X):
    return sparse.csr_array(np.where(X > 0.5, X, 0))


def text(X):
    return pd.Series(np.where(X[:, 0] > 0, "yes", "no"))


def mixed(X):
    return pd.DataFrame({"number": X[:, 1], "word": text(X)})


def packed(X):
    """Integers that are not aligned."""
    records = np.zeros(len(X), [("label", "u1"), ("x", "i4", X.shape[1])])
    records["x"] = 9 * X
    return records["x"]


def bytes_per_row(prepare):
    """``prepare(X)`` gives a function and its arguments. The arrays that it returns are not counted."""

    def peak(rows):
        function, *arguments = prepare(data(rows))
        tracemalloc.start()
        try:
            result = function(*arguments)
            most = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return most - sum(getattr(part, "nbytes", 0) for part in (result if isinstance(result, tuple) else [result]))

    peak(5000)  # imports and caches
    return (peak(160_000) - peak(60_000)) / 100_000


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("auxcore._rows.BLOCK_ROWS", 2048)
    monkeypatch.setattr("auxcore.estimators.autoencoder._VALIDATION_CELLS", 2048)
    monkeypatch.setattr("auxcore.tables.encoder.MAX_SAMPLE_ROWS", 512)
    monkeypatch.setattr("auxcore.tables.targets._QUARTILE_ROWS", 512)
    monkeypatch.setattr("auxcore.uncertainty.noise_shape.MAX_ROWS", 512)
    monkeypatch.setattr("auxcore.uncertainty.calibration._MAX_VALIDATION_ROWS", 50)


FITS = {
    "class numbers": (4, lambda X: (AuxMLPClassifier(**PLAIN).fit, X, (X[:, 0] > 0).astype(np.int64))),
    "integers": (4, lambda X: (AuxMLPClassifier(**PLAIN).fit, (9 * X).astype(np.int16), X[:, 0] > 0)),
    "text labels": (5, lambda X: (AuxMLPClassifier(**PLAIN).fit, X, text(X))),
    "float32 frame": (4, lambda X: (AuxMLPClassifier(**PLAIN).fit, pd.DataFrame(X), X[:, 0] > 0)),
    "sparse": (4, lambda X: (AuxMLPClassifier(**PLAIN).fit, words(X), X[:, 0] > 0)),
    "split": (5, lambda X: (AuxMLPClassifier(**TUNED).fit, X, X[:, 0] > 0)),
    "weights": (9, lambda X: (AuxMLPClassifier(**TUNED, class_weight="balanced").fit, X, X[:, 0] > 0, X[:, 1] ** 2)),
    "scaled targets": (5, lambda X: (AuxMLPRegressor(**TUNED).fit, X, 3 * X)),
    "sparse targets": (5, lambda X: (AuxMLPRegressor(**TUNED).fit, X, words(X))),
    "robust targets": (5, lambda X: (AuxMLPRegressor(**TUNED, loss="huber").fit, X, X[:, 0].astype(float))),
    "constant column": (5, lambda X: (DenoisingAutoencoder(**TUNED).fit, X * np.float32([1, 1, 1, 0]) + 1)),
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_keeps_only_the_documented_bytes_for_each_row(small_blocks, name):
    documented, prepare = FITS[name]
    assert bytes_per_row(prepare) < documented + 0.5


PREDICTIONS = {
    "classes": (AuxMLPClassifier, np.asarray, text, ["predict", "predict_log_proba", "predict_uncertainty"]),
    "table": (AuxMLPClassifier, mixed, text, ["predict_proba", "transform"]),
    "bytes": (AuxMLPClassifier, lambda X: (9 * X).astype(np.int8), text, ["predict_proba"]),
    "packed": (AuxMLPClassifier, packed, text, ["predict_proba"]),
    "amounts": (AuxMLPRegressor, words, lambda X: 3 * X, ["predict", "predict_uncertainty", "predict_interval"]),
    "autoencoder": (DenoisingAutoencoder, np.asarray, lambda _: None, ["reconstruct", "is_anomaly", "impute"]),
    "hasher": (SemanticHasher, words, lambda _: None, ["transform", "bit_balance"]),
}


@pytest.mark.parametrize("name", PREDICTIONS)
def test_prediction_has_a_bounded_workspace(small_blocks, name):
    estimator, form, targets, methods = PREDICTIONS[name]
    model = estimator(**TUNED).fit(form(data(500)), targets(data(500)))
    for method in methods:
        assert bytes_per_row(lambda X, method=method: (getattr(model, method), form(X))) < 0.5, method


@pytest.mark.parametrize("name", PREDICTIONS)
def test_blocks_change_no_result(monkeypatch, name):
    estimator, form, targets, methods = PREDICTIONS[name]
    X, y = form(data(700)), targets(data(700))
    weight = () if y is None else (np.arange(700) % 5,)

    def results():
        model = estimator(**TUNED | {"batch_size": 16, "early_stopping": True}).fit(X, y, *weight)
        return [model.loss_curve_, model.validation_scores_], [getattr(model, method)(X) for method in methods]

    curves, whole = results()
    monkeypatch.setattr("auxcore._rows.BLOCK_ROWS", 50)
    blocked_curves, blocked = results()
    assert_allclose(blocked_curves, curves, rtol=1e-5)
    for found, expected in zip(blocked, whole, strict=True):
        for part, truth in zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]:
            if part.dtype.kind == "f":
                assert_allclose(part, truth, rtol=1e-5, atol=1e-6)
            else:
                assert_array_equal(part, truth)


def test_a_bad_cell_is_named_by_its_row_in_all_of_x(small_blocks):
    X = data(5000)
    model = AuxMLPRegressor(**PLAIN).fit(X, X[:, 0])
    X[4321, 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 4321, column 2"):
        model.predict(X)


@pytest.mark.parametrize("dtype", ["f2", ">f8"])
def test_a_network_converts_large_input_in_blocks(rng, dtype):
    network, X = Network(600, [Layer(2)], seed=0), rng.integers(0, 256, (2000, 600)).astype(dtype)
    assert_array_equal(network.predict(X), network.predict(X.astype(np.float32)))
    assert bytes_per_row(lambda X: (network.predict, np.broadcast_to(np.ones(1, dtype), (len(X), 600)))) < 0.5


def test_only_a_frame_that_is_one_float32_array_is_read_in_place():
    frame = pd.DataFrame(data(50), columns=list("abcd"))
    encoder = TableEncoder.fit(frame)
    assert np.shares_memory(encoder.encode(frame), frame["a"].to_numpy())
    assert_array_equal(encoder.encode(frame[list("dcba")]), data(50))
    with pytest.raises(ValueError, match="Column 'c' contains infinity"):
        encoder.encode(frame.replace(frame["c"][7], np.inf))


def test_a_value_that_the_sample_misses_still_sets_a_columns_scale(small_blocks):
    X = np.full((50_000, 1), 2.0)
    X[[17, 40_001]] = 9
    columns = TableEncoder.fit(X).column_transform
    assert_allclose([columns.shift[0], columns.scale[0]], [2, 1 / 7])


@pytest.mark.parametrize("share", [0, 0.1, 0.9])
def test_rows_left_out_index_like_an_array(rng, share):
    is_out = rng.random(300) < share
    rows, listed = RowsExcept(300, np.flatnonzero(is_out)), np.flatnonzero(~is_out)
    for places in np.s_[:], np.s_[3:17], np.s_[-1:], np.s_[5:5], np.s_[2:999:7], rng.permutation(len(listed)):
        assert_array_equal(rows[places], listed[places])
    for places in np.array([-1, 0, -len(listed)]), np.array([-2]), np.arange(0):
        assert_array_equal(rows[places], listed[places])
    for place in len(listed), -len(listed) - 1:
        with pytest.raises(IndexError):
            rows[np.array([place])]


def test_the_split_is_a_systematic_sample_of_the_rows_sorted_by_class(small_blocks, rng):
    strata = rng.integers(0, 3, 9000, np.int32)
    order = np.random.default_rng(5).permutation(9000)
    expected = np.sort(order[np.argsort(strata[order], kind="stable")][9::10])
    kept, held = split(all_rows(9000), strata, 0.1, 5)
    assert_array_equal(held, expected)
    assert_array_equal(kept[:], np.setdiff1d(np.arange(9000), expected))


def test_the_order_does_not_depend_on_the_type_of_the_row_numbers():
    narrow, wide = np.arange(100, dtype=np.uint32), np.arange(100, dtype=np.int64)
    shuffle(narrow, 1, 2)
    shuffle(wide, 1, 2)
    assert_array_equal(narrow, wide)
    assert sorted(wide) == list(range(100)) != list(wide)


@pytest.fixture(params=[2048, 100], ids=["one block", "several blocks"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr("auxcore._rows.BLOCK_ROWS", request.param)


@pytest.mark.parametrize("unit", [np.float32(2.0**-130), 2.0**-1023, 2.0**1023])
def test_targets_at_the_limits_of_their_type_are_learned_like_any_others(any_blocks, unit):
    X = data(700)
    y = np.where(X[:, 0] > 0, 0.75, -0.75).astype(type(unit))
    found, expected = (AuxMLPRegressor(**PLAIN).fit(X, targets).loss_curve_ for targets in (y * unit, y))
    assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_target_too_far_for_float32_is_refused_only_where_it_is_read(any_blocks, form):
    X, weight = data(700), np.arange(700) != 7
    y = X[:, :2].astype(float)
    far = np.where(weight[:, None], y, 1e60)
    model = AuxMLPRegressor(**TUNED).fit(X, form(far), weight)
    assert_array_equal(model.predict(X), AuxMLPRegressor(**TUNED).fit(X, form(y), weight).predict(X))
    with pytest.raises(ValueError, match="too far"):
        model.partial_fit(X, form(far))
    with pytest.raises(ValueError, match="too far"):
        model.fit(X, y, X_val=X, y_val=form(far), sample_weight_val=weight)


def test_a_held_out_target_too_far_for_float32_is_refused(any_blocks):
    X, model = data(700), AuxMLPRegressor(**PLAIN, early_stopping=True)
    y = X[:, 0].astype(float)
    y[split(all_rows(700), None, 0.1, model.fit(X, y).network_.seed)[1][0]] = 1e60
    with pytest.raises(ValueError, match="too far"):
        model.fit(X, y)
