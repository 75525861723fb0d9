"""Standard deviations, conformal intervals and the classifier's Monte Carlo summaries."""

import copy
import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.exceptions import NotFittedError

import auxcore
from auxcore import AuxMLPClassifier, AuxMLPRegressor
from auxcore.uncertainty.calibration import conformal_quantile, weights_checksum


def wave(n, seed, growing=True):
    """The mean follows the first column, and the noise the last."""
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (n, 3))
    noise = 0.1 + 0.2 * (X[:, 2] + 2) if growing else np.full(n, 0.4)
    return X, np.sin(2 * X[:, 0]) + noise * random.normal(size=n), noise


def small(hidden=(32, 32), **options):
    settings = {"dropout": 0.05, "max_iter": 60, "learning_rate_init": 0.01, "schedule": "cosine", "batch_size": 32}
    return AuxMLPRegressor(hidden, solver="adam", random_state=0, **settings | {"early_stopping": True} | options)


def covered(model, X, y, coverage=0.9):
    lower, upper = model.predict_interval(X, coverage)
    return (lower <= y) & (y <= upper)


def error_bars(model, X):
    return np.array([*model.predict_uncertainty(X), *model.predict_interval(X)])


@pytest.fixture(scope="module")
def fitted():
    return small(n_iter_no_change=None).fit(*wave(3000, 0)[:2])


@pytest.fixture
def model(fitted):
    return copy.deepcopy(fitted)


@pytest.mark.parametrize("rescale", [False, True])
def test_one_hidden_layer_has_the_enumerated_variance(rescale):
    X, y, _ = wave(200, 0)
    rates, Y = np.linspace(0, 0.6, 8), np.column_stack([y, 1e6 + 50 * X[:, 1]])
    model = small((8,), activation="logistic", dropout=[rates], rescale=rescale, marginalize=True).fit(X, Y)
    masks = np.array(list(itertools.product([0, 1], repeat=8)))
    chances = np.where(masks, 1 - rates, rates).prod(axis=1)
    outputs = (masks / (1 - rates * rescale))[:, None] * model.transform(X) @ model.network_.get_weights()[-1][0]
    variance = np.average((outputs - np.average(outputs, 0, chances)) ** 2, 0, chances)
    spread = model.predict_uncertainty(X)
    assert_allclose(spread.model_std, np.sqrt(variance) * model.target_scaler_.scale, rtol=1e-5)
    assert_allclose(spread.std, np.hypot(spread.model_std, spread.noise_std))
    assert_array_equal(model.predict(X, return_std=True), (model.predict(X), spread.std))


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.3},
        {"hidden": (16,), "dropout": 0.2, "noise_std": 0.3},
        {"hidden": (), "input_dropout": 0.2},
        {"loss": "poisson", "dropout": [0, 0.2]},
    ],
)
def test_model_std_is_the_spread_of_samples(options):
    X, y, _ = wave(300, 0)
    model = small(**options, max_iter=10).fit(X, np.abs(y))
    assert_allclose(
        model.predict_uncertainty(X[:6], 5000).model_std, model.sample(X[:6], 20_000).std(axis=0), rtol=0.06
    )


@pytest.mark.parametrize("options", [{}, {"dropout": 0.0}])
@pytest.mark.parametrize("growing", [False, True])
def test_defaults_cover_where_the_noise_is_small_and_where_it_is_large(options, growing):
    model = AuxMLPRegressor(random_state=0, **options).fit(*wave(2500, 0, growing)[:2])
    X, y, noise = wave(3000, 1, growing)
    inside, std = covered(model, X, y), model.predict(X, return_std=True)[1]
    assert 0.85 < inside.mean() < 0.95
    for part in (X[:, 2] < -1, X[:, 2] > 1):
        assert 0.82 < inside[part].mean() < 0.98
        assert 0.7 < np.mean(std[part] / noise[part]) < 1.5


def test_without_noise_all_the_spread_is_observation_noise():
    X, y, _ = wave(2000, 0, growing=False)
    spread = small(dropout=0).fit(X, y).predict_uncertainty(X)
    assert not spread.model_std.any()
    assert_allclose(spread.std, 0.4, rtol=0.2)


@pytest.mark.parametrize(
    ("n", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (100, 0.9, 91), (99, 0.07, 7), (1, 0.5, 1)]
)
def test_the_finite_sample_rank(model, n, coverage, rank):
    assert conformal_quantile(np.arange(1.0, n + 1), coverage) == rank
    X, y, _ = wave(n, 2)
    assert covered(model.calibrate(X, y), X, y, coverage).sum() == rank


def test_a_few_calibration_rows_still_cover_on_average(model):
    X, y, _ = wave(300 * 39, 3)
    folds = zip(X.reshape(300, 39, 3), y.reshape(300, 39), strict=True)
    mean = np.mean([covered(model.calibrate(X[:9], y[:9]), X[9:], y[9:], 0.8) for X, y in folds])
    assert mean == pytest.approx(0.8, abs=0.025)


def test_too_few_or_no_held_out_rows_are_an_error(model):
    X, y, _ = wave(500, 0, growing=False)
    with pytest.raises(ValueError, match="at least 99 held-out rows, but the calibration has 98"):
        model.calibrate(X[:98], y[:98]).predict_interval(X, 0.99)
    plain = small(early_stopping=False, dropout=0).fit(X, y)
    with pytest.raises(ValueError, match="needs held-out rows"):
        plain.predict_interval(X)
    assert plain.predict(X, return_std=True)[1].mean() == pytest.approx(0.4, rel=0.25)
    assert covered(plain.calibrate(*wave(1000, 1, False)[:2]), *wave(2000, 2, False)[:2]).mean() == pytest.approx(
        0.9, abs=0.03
    )


def test_given_validation_rows_calibrate_unless_their_weight_is_zero():
    (X, y, _), (X_val, y_val, _) = wave(300, 0), wave(150, 1)
    y_val[99:] += 1000
    model = small().fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=np.arange(150) < 99)
    assert covered(model, X_val[:99], y_val[:99]).sum() == 90


def test_further_training_never_keeps_a_stale_calibration(model):
    X, y, _ = wave(3000, 0)
    before = model.uncertainty_["scores"]
    model.set_params(warm_start=True, max_iter=2).fit(X, y)
    assert not np.array_equal(model.uncertainty_["scores"], before)
    assert 0.85 < covered(model, *wave(2000, 1)[:2]).mean() < 0.95
    for train in (
        lambda m: m.partial_fit(X, y),
        lambda m: m.fit(X[::-1], y[::-1]),
        lambda m: m.partial_fit(X, y).fit(X, y),
    ):
        with pytest.raises(ValueError, match="needs held-out rows"):
            train(copy.deepcopy(model)).predict_interval(X)
    model.trainer_.fit(X, y)
    for method in (model.predict_interval, model.predict_uncertainty):
        with pytest.raises(ValueError, match="weights have changed"):
            method(X)
    assert covered(model.calibrate(*wave(999, 1)[:2]), *wave(999, 1)[:2]).sum() == 900


def test_one_small_batch_does_not_reset_the_noise(model):
    X, y, _ = wave(1, 5)
    before = model.predict_uncertainty(X).noise_std
    assert_allclose(model.partial_fit(X, y).predict_uncertainty(X).noise_std, before, rtol=0.02)


def test_a_row_gets_the_same_answer_anywhere(model):
    X = wave(17_000, 4)[0]  # more than one block of samples
    model.uncertainty_["model_weight"][:] = 1
    whole, some = error_bars(model, X), np.array([16_999, 3, 16_500, 0])
    assert_array_equal(error_bars(model, X[some]), whole[:, some])
    assert_array_equal(error_bars(model, X[-1:]), whole[:, -1:])


def test_stored_models_give_the_same_error_bars(model, tmp_path):
    X, path = wave(20, 4)[0], tmp_path / "model.safetensors"
    assert model.uncertainty_["shape"] is not None
    auxcore.save(model, path, optimizer_state=False)
    for stored in (auxcore.load(path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(error_bars(stored, X), error_bars(model, X))
    model.uncertainty_["noise_level"] = np.ones(2)
    auxcore.save(model, path)
    with pytest.raises(auxcore.ModelFileError, match="calibration"):
        auxcore.load(path)


def test_each_output_is_covered_in_its_own_units():
    def three(X, y, _):
        return X, np.column_stack([y, 1e9 + 1e3 * y**2, np.full(len(y), 7.0)])

    model, (X, Y) = small().fit(*three(*wave(3000, 0))), three(*wave(2000, 1))
    assert_allclose(covered(model, X, Y).mean(axis=0), [0.9, 0.9, 1], atol=0.05)
    assert not model.predict(X, return_std=True)[1][:, 2].any()


@pytest.mark.parametrize("loss", ["huber", "absolute_error", "poisson"])
def test_other_losses_are_covered(loss):
    X = wave(6000, 0)[0]
    y = np.random.default_rng(0).poisson(np.exp(1 + X[:, 0]))
    model = small(loss=loss).fit(X[:3000], y[:3000])
    lower, upper = model.predict_interval(X)
    assert covered(model, X[3000:], y[3000:]).mean() == pytest.approx(0.9, abs=0.05)
    assert (upper - lower)[X[:, 0] > 1].mean() > 2 * (upper - lower)[X[:, 0] < -1].mean()
    assert (lower.min() == 0) == (loss == "poisson")


@pytest.mark.parametrize(
    "container", [sparse.csr_array, lambda X: pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 2] > 0, "p", "q")})]
)
def test_sparse_matrices_and_tables_are_covered(container):
    (X, y, _), (X_new, y_new, _) = wave(3000, 0), wave(2000, 1)
    assert covered(small().fit(container(X), y), container(X_new), y_new).mean() == pytest.approx(0.9, abs=0.05)


def test_a_fit_that_cannot_afford_to_sample_every_row_still_covers():
    model = small((256, 256), max_iter=2).fit(*wave(4000, 0)[:2])
    assert not model.uncertainty_["model_weight"].any()
    assert covered(model, *wave(2000, 1)[:2]).mean() == pytest.approx(0.9, abs=0.05)


def test_what_has_no_meaning_is_refused(model):
    X, y, _ = wave(100, 0)
    bound = small(loss="quantile", quantile=0.9, max_iter=1).fit(X, y)
    for call in (lambda m: m.predict(X, return_std=True), lambda m: m.predict_interval(X), lambda m: m.calibrate(X, y)):
        with pytest.raises(ValueError, match=r"the 0\.9 quantile"):
            call(bound)
        with pytest.raises(NotFittedError):
            call(small())
    for loss in ("huber", "poisson"):
        with pytest.raises(ValueError, match="marginalized only out of the squared error"):
            small(loss=loss, marginalize=True).fit(X, y**2)
    for coverage in (0, 1, 90, np.nan, "0.9"):
        with pytest.raises(ValueError, match="coverage must be"):
            model.predict_interval(X, coverage)
    before = error_bars(model, X)
    for bad, message in (
        (y[:5], "inconsistent"),
        (y * np.nan, "NaN"),
        (np.c_[y, y], "2 outputs"),
        (None, "requires y"),
    ):
        with pytest.raises(ValueError, match=message):
            model.calibrate(X, bad)
    assert_array_equal(error_bars(model, X), before)


def classifier(y, dropout=0.4):
    return AuxMLPClassifier((32,), solver="adam", dropout=dropout, max_iter=30, random_state=0).fit(
        wave(len(y), 0)[0], y
    )


def test_class_summaries_are_those_of_the_samples():
    X, y, _ = wave(300, 0)
    model = classifier(np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])])
    samples = model.network_.sample(X, 201, seed=3, shared_masks=True).astype(np.float64)
    result, mean = model.predict_uncertainty(X, 201, seed=3), samples.mean(axis=0)
    assert_allclose(result.probabilities, mean)
    assert_allclose(result.entropy, stats.entropy(mean, axis=1), atol=1e-6)
    assert_allclose(result.mutual_information, stats.entropy(samples, mean[None], axis=2).mean(axis=0), atol=1e-6)
    votes = (model.classes_[samples.argmax(axis=2)][..., None] == model.classes_).sum(axis=0)
    assert_array_equal(votes[result.most_frequent_class[:, None] == model.classes_], votes.max(axis=1))
    for alone, together in zip(model.predict_uncertainty(X[7:8], 201, seed=3), result, strict=True):
        assert_array_equal(alone, together[7:8])


def test_each_label_of_many_has_its_own_summary():
    X = wave(300, 0)[0]
    model = classifier((X > 0).astype(int))
    samples, result = model.network_.sample(X, 51, seed=0, shared_masks=True), model.predict_uncertainty(X, 51)
    assert_array_equal(result.most_frequent_class, (samples > 0.5).mean(axis=0) > 0.5)
    total, each = (stats.entropy([p, 1 - p]) for p in (samples.mean(axis=0), samples))
    assert_allclose(result.mutual_information, total - each.mean(axis=0), atol=1e-5)


def test_a_classifier_without_noise_has_no_mutual_information():
    X, y, _ = wave(100, 0)
    model = classifier(y > 0, dropout=0)
    result = model.predict_uncertainty(X)
    assert not result.mutual_information.any()
    assert_array_equal(result.most_frequent_class, model.predict(X))


def test_memory_does_not_grow_with_samples():
    X, y, _ = wave(200, 0)
    model, peaks = classifier(y > 0), []
    for n_samples in (200, 4000):
        tracemalloc.start()
        model.predict_uncertainty(X, n_samples)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_the_stored_checksum_does_not_depend_on_the_kernels_panels(monkeypatch):
    def checksum():
        return weights_checksum(auxcore.Network(3, [auxcore.Layer(150), auxcore.Layer(140, "identity")], seed=0))

    usual = checksum()
    monkeypatch.setattr("auxcore._layout.PANEL", 32)
    assert checksum() == usual
