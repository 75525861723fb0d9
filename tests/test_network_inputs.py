"""Every form of input gives the same answer, and bad input is refused before any weight changes."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from small_networks import classifier, labelled, weights_of

from auxcore import Adadelta, ColumnTransform, Dropout, Examples, Layer, Loss, Network, Trainer
from auxcore._core import runtime

X, Y = labelled()
X = np.round(4 * abs(X))  # every type holds these exactly
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def outcome(given_X, y=Y, **options):
    network = classifier(**options)
    Trainer(network, batch_size=16).fit(given_X, y)
    return np.concatenate([weights_of(network), network.predict(given_X).ravel(), network.sample(given_X, 2).ravel()])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def in_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", "f8")])
    records["value"] = array
    return records["value"]


DENSE = {
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(np.repeat(a, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": in_records,
    "list": np.ndarray.tolist,
    "unmasked": np.ma.array,
    **{kind: lambda a, kind=kind: a.astype(kind) for kind in ("f2", "f8", ">f4", "g", "u1", "i4", "i8", "O")},
}


@pytest.mark.parametrize("form", DENSE)
def test_any_dense_layout_gives_the_same_bits_and_is_left_alone(form):
    given_X = DENSE[form](X)
    assert_array_equal(outcome(given_X), outcome(X))
    assert_array_equal(given_X, X)


def test_memory_maps_and_broadcast_rows_work(tmp_path):
    np.save(tmp_path / "X.npy", X)
    assert_array_equal(outcome(np.load(tmp_path / "X.npy", mmap_mode="r")), outcome(X))
    assert_array_equal(outcome(np.broadcast_to(X[0], X.shape)), outcome(np.tile(X[0], (len(X), 1))))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float64, np.uint8, np.int64, sparse.csr_array])
def test_plain_numbers_are_not_copied(form):
    big = form(np.ones((20_000, 100), np.float32))
    trainer, y = Trainer(classifier(100)), np.zeros(20_000, int)
    tracemalloc.start()
    trainer.fit(big, y)
    trainer.network.predict(big)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6  # as floats, X is at least 8 MB


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("family", [sparse.csr_array, sparse.csr_matrix])
def test_any_sparse_format_agrees_with_dense(kind, family):
    assert_allclose(outcome(family(X).asformat(kind)), outcome(X), atol=1e-6)


@seeded
@given(
    rows=st.lists(st.lists(st.tuples(st.integers(0, 5), st.integers(-3, 3)), max_size=9), min_size=1, max_size=9),
    index_types=st.tuples(*[st.sampled_from([np.int32, np.int64])] * 2),
    dtype=st.sampled_from([np.float32, np.float64, np.int8]),
)
def test_csr_may_be_unsorted_repeated_empty_or_hold_zeros(rows, index_types, dtype):
    matrix, dense = sparse.csr_array((len(rows), 6)), np.zeros((len(rows), 6))
    assert matrix.has_canonical_format  # SciPy now remembers what is about to become false
    entries = np.array([entry for row in rows for entry in row], int).reshape(-1, 2)
    indptr = np.cumsum([0, *map(len, rows)])
    matrix.data, matrix.indices = (
        read_only(entries[:, 1].astype(dtype)),
        read_only(entries[:, 0].astype(index_types[0])),
    )
    matrix.indptr = read_only(indptr.astype(index_types[1]))
    np.add.at(dense, (np.repeat(np.arange(len(rows)), np.diff(indptr)), entries[:, 0]), entries[:, 1])
    assert_array_equal(outcome(matrix, Y[: len(rows)]), outcome(sparse.csr_array(dense), Y[: len(rows)]))
    assert_array_equal(matrix.indices, entries[:, 0])


def test_csr_with_more_cells_than_32_bits_count():
    rows, columns = 40_000, 110_000
    last = columns - 1 - np.arange(rows) % 2
    matrix = sparse.csr_array((np.ones(rows, np.float32), last, np.arange(rows + 1)), shape=(rows, columns))
    assert rows * columns > 2**32
    network = Network(columns, [Layer(2, "softmax")], Dropout(0.1), seed=0)
    Trainer(network, Adadelta(), batch_size=4000).fit(matrix, last % 2)
    assert_array_equal(network.predict(matrix).argmax(axis=1), last % 2)


def test_a_short_last_batch_stays_inside_the_workspace():
    """129 rows once needed more scratch than 200."""
    wide, y = labelled(329, 1030)
    results = []
    for tiles in ("dense", "sparse"):
        network = Network(1030, [Layer(5, "softmax")], seed=0)
        with runtime.override(tiles=tiles, threads=1):
            Trainer(network, "sgd", batch_size=200).fit(wide, y)
        results.append(weights_of(network))
    assert_allclose(*results, atol=1e-6)


def assert_refused(message, given_X=X, y=Y, error=ValueError, **options):
    trainer = Trainer(classifier(), batch_size=8)
    with pytest.raises(error, match=message):
        trainer.fit(given_X, y, **options)
    assert_array_equal(weights_of(trainer.network), weights_of(classifier()))
    assert trainer.steps_taken == 0


def assert_bad_input(message, bad):
    assert_refused(message, bad)
    assert_refused(message, validation=(bad, Y))
    for method in (Network.predict, Network.sample, Network.activations, Network.predict_monte_carlo):
        with pytest.raises(ValueError, match=message):
            method(classifier(), bad)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e300, "too large for float32,")])
def test_a_bad_cell_is_named(instruction_set, form, value, name):
    bad = X.astype(float)
    bad[59, 5] = value
    assert_bad_input(f"{name} at row 59, column 5", form(bad))


@pytest.mark.parametrize("scales", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("columns", [3, 4, 8, 15, 16, 17, 33, 260, 275])
def test_every_cell_is_read_and_checked_at_any_width(instruction_set, rng, columns, form, dtype, scales):
    values = (rng.integers(-3, 4, (7, columns)) / 4).astype(dtype)
    transform = ColumnTransform(columns, scale=np.arange(1, columns + 1)) if scales else None
    network, rows = Network(columns, [Layer(2)], transform=transform), [5, 0, 6, 6, 2, 1]
    assert_array_equal(network.inputs(form(values), rows), values[rows] * (transform.scale if scales else 1))
    for row, column in [(0, 0), (3, columns // 2), (4, columns - 1), (6, columns - 1)]:
        bad = values.copy()
        bad[row, column] = np.inf
        with pytest.raises(ValueError, match=f"infinity at row {row}, column {column}"):
            network.predict(form(bad))


@pytest.mark.parametrize("kind", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "q"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("n_rows", "columns"), [(1, 3), (37, 3), (37, 13), (5, 290)])
def test_integers_are_read_over_their_whole_range(instruction_set, rng, n_rows, columns, order, kind):
    low, high = (0, 1) if kind == "?" else (np.iinfo(kind).min, np.iinfo(kind).max)
    values = rng.integers(low, high, (n_rows, columns), kind, endpoint=True)
    values[0, :2] = low, high
    values, rows = np.asarray(values, order=order), rng.permutation(n_rows)
    floats = values.astype(float)
    assert_array_equal(Network(columns, [Layer(2)]).inputs(values), floats.astype(np.float32))
    backwards = ColumnTransform(columns, source=np.arange(columns)[::-1], shift=1, scale=0.5)
    expected = ((floats[rows, ::-1] - 1) / 2).astype(np.float32)
    assert_array_equal(Network(columns, [Layer(2)], transform=backwards).inputs(values, rows), expected)


@pytest.mark.parametrize("outputs", [1, 3, 16, 40])
def test_integer_targets_train_like_their_floats(instruction_set, rng, outputs):
    counts, results = rng.integers(-5, 9, (len(X), outputs), np.int16), []
    for y in (counts, counts.astype(np.float32)):
        network = Network(6, [Layer(9), Layer(outputs, "identity")], seed=0)
        Trainer(network, batch_size=21).fit(X, y)
        results.append(weights_of(network))
    assert_array_equal(*results)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(("hidden", "batch_size"), [(20, 50), (256, 50), (40, 512)])
def test_a_long_table_whose_rows_are_fetched_ahead_trains_like_any_other(rng, hidden, batch_size, threads):
    long_X, results = rng.normal(size=(40_001, 7)), []
    for given_X in (long_X, np.asfortranarray(long_X)):
        network = Network(7, [Layer(hidden), Layer(1, "identity")], seed=0)
        with runtime.override(threads=threads):
            Trainer(network, batch_size=batch_size).fit(given_X, long_X[:, :1], epochs=1)
        results.append(weights_of(network))
    assert_array_equal(*results)


@pytest.mark.parametrize(
    ("message", "bad"),
    [
        ("5 columns, but the network takes 6", X[:, :5]),
        ("7 columns, but the network takes 6", sparse.csr_array((60, 7))),
        ("two dimensions", X[0]),
        ("two dimensions", X[None]),
        ("real numbers", X.astype(complex)),
        ("real numbers", X.astype(str)),
        ("real numbers", [[1, 2], [3]]),
        ("masked", np.ma.masked_equal(X, 0)),
    ],
)
def test_a_wrong_shape_or_type_is_named(message, bad):
    assert_bad_input(message, bad)


@pytest.mark.parametrize("kind", ["csr", "csc"])
@pytest.mark.parametrize(
    ("field", "place", "value"),
    [("indices", 3, 10**9), ("indices", 3, -1), ("indptr", 0, 1), ("indptr", 2, 10**9), ("indptr", -1, 10**9)],
)
def test_broken_compressed_indices_are_never_read(kind, field, place, value):
    bad = sparse.csr_array(X).asformat(kind)
    getattr(bad, field)[place] = value
    assert_bad_input(f"broken {kind.upper()} matrix", bad)


@pytest.mark.parametrize(
    ("kind", "indices"),
    [("coo", lambda m: m.row), ("coo", lambda m: m.col), ("bsr", lambda m: m.indices), ("lil", lambda m: m.rows[0])],
)
def test_broken_indices_of_other_formats_are_never_read(kind, indices):
    bad = sparse.csr_array(X).asformat(kind)
    indices(bad)[0] = 10**8
    assert_bad_input("index|indices", bad)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("60 rows, but y has 59", {"y": Y[1:]}),
        ("y is missing", {"y": None}),
        ("class numbers from 0 to 2", {"y": Y + 1}),
        ("class numbers from 0 to 2", {"y": Y - 1}),
        ("class numbers from 0 to 2", {"y": Y / 2}),
        ("class numbers from 0 to 2", {"y": Y * np.nan}),
        ("y has 2 columns", {"y": np.ones((60, 2))}),
        ("y contains NaN", {"y": np.full((60, 3), np.nan)}),
        ("loss needs values from 0", {"y": -np.ones((60, 3))}),
        ("no rows", {"given_X": X[:0], "y": Y[:0]}),
        ("pass neither", {"given_X": Examples(X, Y)}),
        ("zero for every row", {"sample_weight": np.zeros(60)}),
        ("not negative", {"sample_weight": Y - 1}),
        ("finite", {"sample_weight": Y * np.nan}),
        ("sample_weight has shape", {"sample_weight": np.ones(3)}),
        ("epochs", {"epochs": 0}),
        ("schedule", {"schedule": "sine"}),
        ("schedule", {"schedule": lambda progress: 0.5 - progress}),
        ("patience needs validation", {"patience": 3}),
        ("time_limit", {"time_limit": -1}),
        ("callbacks", {"callbacks": [3], "error": TypeError}),
        ("validation must be", {"validation": 0.1, "error": TypeError}),
    ],
)
def test_bad_targets_and_options_are_named(message, options):
    assert_refused(message, **options)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("units", lambda: Layer(0)),
        ("activation", lambda: Layer(3, "gelu")),
        ("hidden layer 1", lambda: Network(3, [Layer(3, "softmax"), Layer(1)])),
        ("output layer takes no noise", lambda: Network(3, [Layer(1, noise=Dropout(0.1))])),
        ("weights at most", lambda: Network(10**6, [Layer(10**6)])),
        ("seed", lambda: Network(3, [Layer(1)], seed=-1)),
        ("n_threads", lambda: classifier(n_threads=0)),
        ("Layer 1 needs weights of shape", lambda: Network(3, [Layer(2)], weights=[(np.ones((2, 3)), np.ones(2))])),
        ("NaN or infinity", lambda: Network(1, [Layer(1)], weights=[([[1e300]], [0])])),
        ("overflows", lambda: Network(1, [Layer(1)], weights=[([[1e30]], [0])]).predict([[1e30]])),
        ("rows must be", lambda: classifier().predict(X, rows=[60])),
        ("network takes 6", lambda: classifier().inputs(X[:, :2])),
        ("n_samples", lambda: classifier().predict_monte_carlo(X, 0)),
        ("batch_size", lambda: Trainer(classifier(), batch_size=0)),
        ("learning rate", lambda: Adadelta(np.nan)),
        ("needs the output activation", lambda: Trainer(classifier(), loss="poisson")),
        ("marginalized only", lambda: Trainer(classifier(), marginalize=True)),
        ("quantile", lambda: Loss("quantile", quantile=(0.5, 1))),
    ],
)
def test_bad_settings_are_named(message, make):
    with pytest.raises(ValueError, match=message):
        make()


def test_no_rows_give_no_predictions():
    for empty in (X[:0], sparse.csr_array((0, 6))):
        assert classifier().predict(empty).shape == classifier().predict_monte_carlo(empty).shape == (0, 3)
        assert classifier().sample(empty, 2).shape == (2, 0, 3)


def transformed(t, cells):
    x = cells[:, t.source]
    values = np.where(t.indicator, x == t.shift, np.clip((x - t.shift) * t.scale, t.low, t.high))
    return np.where(np.isnan(x), t.fill, values).astype(np.float32)


@settings(seeded, max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    columns=st.sampled_from([1, 7, 16, 300]),
    kind=st.sampled_from(["scale", "shift", "pick"]),
)
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("isa", runtime.instruction_sets())
def test_the_column_transform_is_applied_as_rows_are_read(isa, form, seed, columns, kind):
    random = np.random.default_rng(seed)
    n = columns + 5 * (kind == "pick")
    fields = {name: random.uniform(0.1, 2, n) for name in ("scale", "high", "fill")} | {"low": -random.random(n)}
    if kind != "scale":
        fields["shift"] = random.integers(-2, 3, n)
    if kind == "pick":
        fields |= {"source": random.integers(0, columns, n), "indicator": random.random(n) < 0.4}
    transform = ColumnTransform(columns, **fields)
    cells = random.choice([0, 0, 0, 0, 1, -2, 0.25, 50, np.nan], (60, columns))
    expected = transformed(transform, cells)
    with runtime.override(isa):
        assert_array_equal(classifier(n, transform=transform).inputs(form(cells)), expected)
        assert_allclose(outcome(form(cells), columns=n, transform=transform), outcome(expected, columns=n), atol=1e-5)


def test_the_transform_subtracts_in_float64_and_hides_no_bad_cell():
    network = Network(1, [Layer(1)], transform=ColumnTransform(2, source=[1], shift=1.7e12, low=-5, high=5))
    assert network.inputs([[0, 1.7e12 + 3]]) == 3
    for value, name in [(np.inf, "infinity"), (np.nan, "NaN")]:
        with pytest.raises(ValueError, match=f"{name} at row 0, column 1"):
            network.predict([[0, value]])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_chosen_rows_and_transformed_targets_match_copies(form):
    rows, transform = np.arange(50, 0, -3), ColumnTransform(6, shift=1, scale=0.25)
    cells = X.copy()
    cells[0] = np.nan  # not among the rows
    network = Network(6, [Layer(9, noise=Dropout(0.2)), Layer(6, "identity")], seed=0)
    in_place = Examples(form(cells), form(cells), Y + 1, rows=rows, target_transform=transform)
    copied = Examples(X[rows], (X[rows] - 1) / 4, Y[rows] + 1)
    assert network.loss_and_gradient(in_place)[0] == network.loss_and_gradient(copied)[0]
    assert_array_equal(network.predict(form(cells), rows), network.predict(X[rows]))
