"""How numbers and targets are scaled."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from encoded_tables import fitted_inputs, inputs_of, linear_r2, stored
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from auxcore.tables import TableEncoder, TargetScaler

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("make", [np.float32, np.float64, np.int16, np.asfortranarray, sparse.csr_array])
def test_numeric_matrices_pass_through_unchanged(rng, make):
    X = make(rng.normal(0, 9, (50, 3)))
    before = pickle.dumps(X)
    encoder = TableEncoder.fit(X)
    assert encoder.is_numeric
    assert encoder.encode(X) is X
    assert pickle.dumps(X) == before


def test_numpy_input_imports_no_table_library():
    script = """
import sys
from auxcore.tables import TableEncoder
X = [[1.5, "a", "2020-01-01"], [None, "b", "2021-03-01"]]
encoder = TableEncoder.fit(X)
encoder.encode(X)
print(*encoder.column_kinds.values(), *{"pandas", "scipy", "pyarrow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "number category date"


def test_scaling_is_by_median_and_quartiles_of_training_rows_only():
    X = np.r_[np.arange(101.0), np.full(200, 1e9), np.nan][:, None]
    for rows in np.arange(101), np.arange(302) < 101:
        transform = TableEncoder.fit(X, rows).column_transform
        assert_allclose([transform.shift, transform.scale], [[50], [1.349 / 50]])
    table = {"c": ["a", "b", "a", "b", "held out", None]}
    assert_array_equal(fitted_inputs(table, rows=range(4))[3:], [[0, 1], [0, 0], [0, 0]])


def test_large_input_is_sampled_repeatably_and_not_copied(rng):
    X = rng.standard_normal((200_000, 100), np.float32)
    X[100_000:, 0] += 10  # Sorted data must not bias the sample.
    X[:, 1], X[777, 1] = 0, 1  # Nor may a value that the sample misses be muted.
    tracemalloc.start()
    transform = TableEncoder.fit(X).column_transform
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_allclose(transform.scale[:3], [0.135, 1, 1], rtol=0.05)
    assert_array_equal(transform.scale, TableEncoder.fit(X).column_transform.scale)


def test_outliers_are_clipped_unless_asked_and_leave_the_rest_alone(rng):
    X = rng.normal(size=(1000, 2))
    X[:30, 0], X[0, 1] = 1e12, -1e300
    inputs = fitted_inputs(X)
    assert np.abs(inputs).max() == 4
    assert_allclose(inputs[30:, :2].std(axis=0), 1, rtol=0.12)
    assert fitted_inputs(X, clip=False)[1, 0] > 1e11


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_tail_survives_clipping(rng, sign):
    x = sign * rng.lognormal(0, 2, 2000)
    assert linear_r2(fitted_inputs(x[:, None]), x) > 0.9999
    assert linear_r2(fitted_inputs(x[:, None], max_inputs=1), x) < 0.5


@pytest.mark.parametrize(("offset", "spread"), [(1.7e9, 3), (1.7e18, 1e6), (1000, 1e-6), (0, 1e-200), (0, 1e200)])
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_any_offset_and_scale_keeps_its_information(rng, offset, spread, wrap):
    z = rng.normal(size=(500, 1))
    inputs = fitted_inputs(wrap(offset + spread * z))
    assert linear_r2(inputs, z[:, 0]) > 0.9999
    assert 0.8 < inputs.std() < 1.2


def test_ordinary_tables_are_float32_and_survive_huge_cells(frame):
    table = frame.assign(joined=frame["joined"].dt.year)
    encoder = TableEncoder.fit(table)
    matrix = encoder.encode(table.assign(Age=1e300))
    assert (matrix.dtype, matrix.shape, matrix.flags.c_contiguous) == (np.float32, (400, 6), True)
    assert np.isfinite(matrix[:, 0]).all()


def test_constant_and_empty_columns_are_muted():
    table = pd.DataFrame({"x": [1, 2, 3, 4], "same": 7.0, "rounded": [0.3, 0.1 + 0.2] * 2, "nan": np.nan, "none": None})
    changed = table.assign(same=-1e9, rounded=5, nan="text", none=3)
    encoder = TableEncoder.fit(table)
    assert encoder.unused_columns == ["same", "rounded", "nan", "none"]
    assert_array_equal(inputs_of(encoder, changed), inputs_of(encoder, table))
    assert inputs_of(TableEncoder.fit(table, clip=False), changed)[0, 1] < -1e6
    assert inputs_of(TableEncoder.fit(table, partial=True), changed)[0, 1] == -4


def test_a_column_with_one_dominant_value_is_scaled_by_the_others(rng):
    x = np.where(rng.random(1000) < 0.9, 999, rng.integers(0, 20, 1000))
    inputs = fitted_inputs(x[:, None])
    assert_allclose([inputs.min(), inputs.max()], [-1, 0])


def test_missing_flags_exist_only_where_training_had_gaps():
    X = np.array([[2, 10], [4, np.nan], [6, 30], [4, 20], [9, 40], [1, 0]])
    assert_array_equal(inputs_of(TableEncoder.fit(X), np.array([[np.nan, np.nan], [4, 20]])), [[0, 0, 1], [0, 0, 0]])
    assert_array_equal(fitted_inputs(np.ma.masked_equal(np.nan_to_num(X, nan=-5), -5)), fitted_inputs(X))


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_matrix, sparse.coo_array, pd.DataFrame])
def test_images_share_one_scale_and_keep_zeros(rng, wrap):
    X = np.minimum(rng.integers(1, 400, (500, 40)), 255) * (rng.random((500, 40)) < np.linspace(0, 0.7, 40))
    X[:3, 0] = 2  # A corner pixel, seldom and faintly lit.
    transform = TableEncoder.fit(wrap(X), n_bins=8).column_transform
    assert transform.keeps_zeros
    assert_allclose(transform.scale, 1 / 255)


def test_sparse_columns_of_other_units_get_their_own_scale(rng):
    X = (rng.random((500, 12)) < 0.1).astype(float)
    X[:, 0] *= rng.uniform(1e5, 1e6, 500)
    X[:, 1] *= 1e-6
    X[X[:, 2].argmax(), 2] = 1e9
    inputs = fitted_inputs(sparse.csr_array(X))
    assert_array_equal(inputs == 0, X == 0)
    assert all(0.1 < np.median(column[column != 0]) <= 1 for column in inputs.T)


@pytest.mark.parametrize("largest", [1, 9])
def test_measurements_beside_dummies_or_counts_are_still_centred(rng, largest):
    block = rng.integers(1, largest + 1, (500, 30)) * (rng.random((500, 30)) < 0.1)
    inputs = fitted_inputs(np.c_[1.7e9 + rng.normal(size=500), block])
    assert 0.8 < inputs[:, 0].std() < 1.2
    assert_allclose(inputs[:, 1:], block / largest)


def test_csr_duplicates_are_summed_and_bad_indices_refused():
    X = sparse.csr_array(([1.0, 1.0, 2.0], [1, 1, 0], [0, 2, 3]), shape=(2, 2))
    assert_array_equal(fitted_inputs(X), [[0, 1], [1, 0]])
    assert X.nnz == 3
    X.indices[0] = 99
    with pytest.raises(ValueError, match="indices must lie"):
        TableEncoder.fit(X)
    X.indptr[1] = 99
    with pytest.raises(ValueError, match="indptr"):
        TableEncoder.fit(X)


def test_without_standardizing_numbers_pass_and_nan_stays_an_error(frame):
    X = frame[["Age", "income"]].to_numpy()
    assert_array_equal(fitted_inputs(X, standardize=False, n_bins=4), X)
    inputs = fitted_inputs(frame[["Age", "income", "city"]], standardize=False)
    assert_allclose(inputs, np.c_[X, pd.get_dummies(frame["city"])], rtol=1e-6)


def test_bins_are_ramps_that_can_draw_a_curve(rng):
    x = rng.uniform(-3, 3, 2000)
    inputs = fitted_inputs(np.c_[x, x > 0], n_bins=16)
    assert inputs.shape[1] == 2 + 16
    assert np.abs(inputs[:, 2:]).max() == 1 / 4
    assert linear_r2(inputs, np.cos(2 * x)) > 0.99
    assert fitted_inputs(rng.normal(size=(300, 30)), n_bins=16, max_inputs=200).shape[1] == 30 + 30 * 5


def test_decode_returns_to_the_users_units(rng):
    X = np.c_[rng.normal(1.7e9, 5, 200), np.full(200, 3.0), rng.uniform(size=200)]
    X[0, 2] = np.nan
    encoder = TableEncoder.fit(X, n_bins=4)
    assert_allclose(encoder.decode(np.float32(inputs_of(encoder, X)))[1:], X[1:], rtol=0, atol=1e-5)
    with pytest.raises(ValueError, match="table of numbers"):
        TableEncoder.fit({"c": ["a", "b"]}).decode([[0, 1]])


def test_targets_of_any_scale_round_trip(rng):
    spreads = np.array([1, 1e-200, 1e300, 1e-2, 0])
    y = np.array([0, 0, 0, 1.7e9, 0.1]) + spreads * rng.normal(size=(300, 5))
    scaler = TargetScaler.fit(y)
    scaled = scaler.transform(y)
    assert_allclose([scaled.mean(axis=0), scaled.std(axis=0)], [[0] * 5, [1, 1, 1, 1, 0]], atol=1e-4)
    for copy in scaler, TargetScaler.from_state(*stored(scaler)), pickle.loads(pickle.dumps(scaler)):
        assert (np.abs(copy.inverse_transform(scaled) - y) <= 1e-4 * spreads).all()
    assert scaler.inverse_transform(np.ones((1, 5)))[0, 4] == 0.1


@pytest.mark.parametrize(
    ("options", "shift", "scale"),
    [
        ({"rows": [0, 2]}, 2, 1),
        ({"sample_weight": [3, 0, 1, 0, 0]}, 1.5, 0.75**0.5),
        ({"robust": True}, 3, 2 / 1.349),
        ({"center": False, "rows": [0, 2]}, 0, 2),
        ({"standardize": False}, 0, 1),
        ({"rows": [3], "partial": True}, 4, 4),
    ],
)
def test_target_options(options, shift, scale):
    scaler = TargetScaler.fit([1, 2, 3, 4, 1e30], **options)
    assert_allclose([scaler.shift, scaler.scale], [[shift], [scale]])


def test_bad_targets_are_refused():
    for y, weights in ([1, np.nan], None), ([1, 2], [0, 0]), ([1, 2], [1, -1]), ([1, 2], [1]), ([], None):
        with pytest.raises(ValueError, match=r"NaN|sample_weight"):
            TargetScaler.fit(y, sample_weight=weights)
    with pytest.raises(ValueError, match="2 outputs"):
        TargetScaler.fit([1, 2]).transform(np.eye(2))
    with pytest.raises(ValueError, match="damaged"):
        TargetScaler.from_state({"n_outputs": 1}, {"shift": np.zeros(1), "scale": np.full(1, np.nan)})


@pytest.mark.parametrize("robust", [False, True])
def test_wide_float32_targets_scale_in_blocks_as_they_would_whole(rng, monkeypatch, robust):
    y, weight = (rng.normal(size=(50, 21)) * np.arange(21) + 7).astype(np.float32), rng.random(50)
    whole = TargetScaler.fit(y.astype(np.float64), np.arange(40), sample_weight=weight, robust=robust)
    monkeypatch.setattr("auxcore._rows.BLOCK_CELLS", 70)
    blocked = TargetScaler.fit(y, np.arange(40), sample_weight=weight, robust=robust)
    assert_allclose([blocked.shift, blocked.scale], [whole.shift, whole.scale], rtol=1e-12)
    assert_allclose(blocked.transform(y)[:, 1:], (y - whole.shift)[:, 1:] / whole.scale[1:], atol=1e-6)
    assert np.shares_memory(TargetScaler.fit(y, standardize=False).transform(y), y)
