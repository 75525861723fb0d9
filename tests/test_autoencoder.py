import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import auxcore
from auxcore import AuxMLPClassifier, AuxMLPRegressor, DenoisingAutoencoder, Network, SemanticHasher

RANDOM = np.random.default_rng(0)
FACTORS = RANDOM.normal(size=(2000, 2))
UNITS = np.array([1, 1e4, 1e-3, 5, 100, 1, 30, 0.1])
ANGLES = np.arange(8) * np.pi / 8
TABLE = (FACTORS @ [np.cos(ANGLES), np.sin(ANGLES)] + 0.05 * RANDOM.normal(size=(2000, 8)) + 7) * UNITS
TRAIN, TEST = TABLE[:1500], TABLE[1500:]
QUICK = {"hidden_layer_sizes": (48, 8, 48), "max_iter": 60, "batch_size": 32, "random_state": 0}
BOTH = [DenoisingAutoencoder, SemanticHasher]


def spreads_off(restored, truth):
    return np.sqrt(np.mean(((restored - truth) / UNITS) ** 2))


@pytest.fixture(scope="module")
def model():
    return DenoisingAutoencoder(**QUICK, validation_fraction=0.3, false_alarm_rate=0.05).fit(TRAIN)


@parametrize_with_checks([kind(max_iter=3) for kind in BOTH])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("X", [TRAIN[:100], sparse.random(100, 40, 0.08, "csr", random_state=0)])
def test_a_stored_model_continues_bit_for_bit(kind, X, tmp_path):
    original = kind(max_iter=2, random_state=0).fit(X)
    auxcore.save(original, tmp_path / "model")
    copies = [auxcore.load(tmp_path / "model"), pickle.loads(pickle.dumps(original))]
    before = original.coefs_[0]
    assert not np.array_equal(original.partial_fit(X).coefs_[0], before)
    for copy in copies:
        np.testing.assert_array_equal(copy.partial_fit(X).coefs_[0], original.coefs_[0])
        np.testing.assert_array_equal(copy.transform(X), original.transform(X))


def test_it_removes_noise_in_the_columns_own_units(model):
    noisy = TEST + 0.3 * UNITS * np.random.default_rng(1).normal(size=TEST.shape)
    assert spreads_off(model.reconstruct(noisy), TEST) < 0.7 * spreads_off(noisy, TEST)


@pytest.mark.parametrize("rescale", [True, False])
def test_decoding_the_code_is_the_reconstruction(rescale):
    model = DenoisingAutoencoder(code_size=3, dropout=0.3, noise_std=0.1, rescale=rescale, max_iter=3).fit(TRAIN)
    codes = model.transform(TEST)
    assert codes.shape == (500, 3)
    assert spreads_off(model.inverse_transform(codes), model.reconstruct(TEST)) < 1e-5


def test_corruption_is_gaussian_then_unscaled_masking_for_each_column():
    frame = pd.DataFrame({"colour": ["red", "blue"] * 10, "size": np.arange(20.0)})
    model = DenoisingAutoencoder(input_noise_std=[0.1, 0.2], input_dropout=[0.3, 0.4], max_iter=1).fit(frame)
    gaussian, masking = model.network_.unit_noises()[0]
    np.testing.assert_array_equal(gaussian.weight, [0.2, 0.1, 0.1])
    np.testing.assert_array_equal(masking.rate, [0.4, 0.3, 0.3])
    assert (masking.weight == 1).all()
    assert masking.mean_gain is None


def test_errors_agree_by_row_by_column_and_in_the_columns_units(model):
    np.testing.assert_allclose(model.reconstruction_error(TEST), model.reconstruction_error(TEST, True).mean(axis=1))
    own = model.reconstruction_error(TEST, per_column=True, scaled=False)
    np.testing.assert_allclose(np.sqrt(own) / UNITS, np.abs(model.reconstruct(TEST) - TEST) / UNITS, atol=1e-5)


def test_results_do_not_depend_on_the_block_size(model, monkeypatch):
    gappy = np.where(np.eye(500, 8, dtype=bool), np.nan, TEST)
    methods = model.reconstruct, model.impute, model.reconstruction_error
    whole = [method(gappy) for method in methods]
    monkeypatch.setattr("auxcore._rows.BLOCK_CELLS", 24)
    for method, expected in zip(methods, whole, strict=True):
        np.testing.assert_array_equal(method(gappy), expected)


def test_the_threshold_holds_its_rate_on_new_rows(model):
    assert 0.02 < model.is_anomaly(TEST).mean() < 0.09


def test_without_held_out_rows_there_is_no_threshold_until_calibration():
    model = DenoisingAutoencoder(solver="adam", max_iter=2, false_alarm_rate=0.1).fit(TRAIN)
    with pytest.raises(ValueError, match="calibrate"):
        model.is_anomaly(TEST)
    assert model.calibrate(TEST[:99]).threshold_ == np.sort(model.reconstruction_error(TEST[:99]))[89]
    assert model.partial_fit(TRAIN).threshold_ is None


@pytest.mark.parametrize("with_text", [False, True])
def test_blank_rows_do_not_move_the_threshold(with_text):
    table = pd.DataFrame(TABLE).add_prefix("x")
    if with_text:
        table["side"] = np.where(FACTORS[:, 0] > 0, "left", "right")
    train, unseen, blank = table[:1500], table[1500:], table.reindex([-1] * 500)
    model = DenoisingAutoencoder(max_iter=2, random_state=0, false_alarm_rate=0.1).fit(train, X_val=blank)
    assert model.threshold_ is None
    threshold = model.calibrate(unseen).threshold_
    assert model.calibrate(pd.concat([unseen, blank])).threshold_ == pytest.approx(threshold)
    with pytest.raises(ValueError, match="not blank"):
        model.calibrate(blank)
    assert model.threshold_ == pytest.approx(threshold)


@pytest.mark.parametrize("column", [1, 2])
def test_an_outlier_is_never_clipped_and_its_column_is_blamed(model, column):
    rows = np.repeat(TEST[:1], 4, axis=0)
    rows[:, column] += UNITS[column] * np.array([10, 1e2, 1e5, 1e25])
    errors = model.reconstruction_error(rows, per_column=True)
    assert model.is_anomaly(rows).all()
    assert (errors.argmax(axis=1) == column).all()
    assert (errors[1:, column] > 50 * errors[:-1, column]).all()


@pytest.mark.parametrize("loss", ["squared", "cross_entropy"])
@pytest.mark.parametrize(("constant", "changed"), [(0.0, 0.01), (0.1, 0.0), (1000.0, 1001.0)])
def test_a_change_in_a_constant_column_is_an_anomaly(loss, constant, changed):
    model = DenoisingAutoencoder(**QUICK | {"max_iter": 5}, loss=loss).fit(np.c_[TRAIN, np.full(1500, constant)])
    assert model.is_anomaly(np.c_[TEST, np.full(500, constant)].astype(np.float32)).mean() < 0.05
    assert model.is_anomaly(np.c_[TEST, np.full(500, changed)]).all()


def test_a_column_that_starts_to_vary_is_no_longer_constant():
    model = DenoisingAutoencoder(**QUICK).partial_fit(np.c_[TRAIN, np.zeros(1500)])
    assert model.constant_inputs_[8]
    varying = np.c_[TRAIN, FACTORS[:1500, 0]]
    assert model.partial_fit(varying).reconstruction_error(varying).mean() < 2


def test_wild_training_cells_do_not_spoil_the_model(model):
    spoiled = TRAIN.copy()
    spoiled[:16] += np.tile(np.diag(1e9 * UNITS), (2, 1))
    error = spreads_off(DenoisingAutoencoder(**QUICK).fit(spoiled).reconstruct(TEST), TEST)
    assert error < 1.5 * spreads_off(model.reconstruct(TEST), TEST)


def test_missing_cells_are_left_out_of_the_loss_and_filled_in():
    gaps = np.random.default_rng(1).random(TABLE.shape) < [0.7, *[0.1] * 7]
    gappy = np.where(gaps, np.nan, TABLE)
    model = DenoisingAutoencoder(**QUICK).fit(gappy[:1500])
    filled, missing = model.impute(gappy[1500:]), gaps[1500:]
    np.testing.assert_array_equal(filled[~missing], TEST[~missing])
    # Had the gaps been targets, the first column would be pulled most of the way to its median.
    assert np.std((filled - TEST)[missing[:, 0], 0]) < 0.25
    np.testing.assert_array_equal(np.isnan(model.reconstruction_error(gappy[1500:], per_column=True)), missing)
    assert np.isfinite(model.reconstruction_error(np.full((1, 8), np.nan))).all()


def test_a_table_comes_back_with_its_categories_and_dates():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.rint(50 * FACTORS[:, 1]), "D")
    frame = pd.DataFrame({"side": np.where(FACTORS[:, 0] > 0, "up", "down"), "day": days, "a": TABLE[:, 0]})
    frame["b"] = TABLE[:, 4]
    model = DenoisingAutoencoder(**QUICK | {"hidden_layer_sizes": "auto"}).fit(frame[:1500])
    truth = frame[1500:]
    gappy = truth.assign(side=[None] * 499 + ["sideways"], day=truth.day.mask(np.arange(500) == 0))
    filled = model.impute(gappy[["b", "a", "day", "side"]])
    assert (filled[:, 0] == truth.side).mean() > 0.9
    assert filled[-1].tolist() == ["sideways", *truth.iloc[-1, 1:]]
    assert abs(filled[0, 1] - truth.day.iloc[0]) < pd.Timedelta(days=40)
    assert (model.reconstruct(truth)[:, 0] == truth.side).mean() > 0.95
    assert model.reconstruction_error(truth, per_column=True).shape == (500, 4)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_cross_entropy_restores_masked_pixels_at_their_own_scale(store):
    random = np.random.default_rng(0)
    images = (255 * (random.random((6, 48)) < 0.3)).astype(np.uint8)[random.integers(6, size=800)]
    model = DenoisingAutoencoder(**QUICK, loss="cross_entropy", input_dropout=0.4).fit(store(images))
    masked = images * (random.random(images.shape) > 0.4)
    assert np.abs(model.reconstruct(store(masked)) - images).mean() < 5


@pytest.mark.parametrize("source", BOTH)
@pytest.mark.parametrize("kind", [AuxMLPClassifier, AuxMLPRegressor])
def test_the_encoder_and_its_scaling_start_a_supervised_model(source, kind, tmp_path):
    autoencoder = source(max_iter=3, random_state=0).fit(TRAIN)
    codes = getattr(autoencoder, "real_codes", autoencoder.transform)
    expected, y = codes(TEST), (FACTORS[:, 0] > 0).astype(int)
    template = kind(pretrained=autoencoder.pretrained_encoder(), random_state=0)
    still = clone(template).set_params(learning_rate_init=1e-12, max_iter=1).fit(TRAIN[:40] * 2, y[:40])
    np.testing.assert_allclose(still.transform(TEST), expected, atol=1e-4)
    tuned = template.set_params(max_iter=20).fit(TRAIN, y[:1500]).partial_fit(TRAIN, y[:1500])
    auxcore.save(tuned, tmp_path / "model")
    assert auxcore.load(tmp_path / "model").score(TEST, y[1500:]) > 0.8
    np.testing.assert_array_equal(codes(TEST), expected)


def test_layers_can_follow_the_pretrained_ones(model):
    regressor = AuxMLPRegressor((48, 8, 5), pretrained=model.pretrained_encoder(), max_iter=1)
    assert regressor.fit(TRAIN, TRAIN[:, 0]).network_.widths == [8, 48, 8, 5, 1]
    with pytest.raises(ValueError, match=r"begin with .*\[48, 8\]"):
        regressor.set_params(hidden_layer_sizes=(5,)).fit(TRAIN, TRAIN[:, 0])
    with pytest.raises(ValueError, match="pretrained_encoder"):
        AuxMLPRegressor(pretrained=model).fit(TRAIN, TRAIN[:, 0])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss": "l1"}, "loss must be one of"),
        ({"code_size": 0}, "code_size"),
        ({"false_alarm_rate": 1}, "false_alarm_rate"),
        ({"hidden_layer_sizes": ()}, "needs a hidden layer"),
        ({"input_dropout": [0.1, 0.2]}, r"input_dropout has shape \(2,\).* each of the 8 columns"),
        ({"input_noise_std": [0.1] * 9}, r"input_noise_std has shape \(9,\)"),
        ({"loss": "cross_entropy", "standardize": False}, "from 0 to 1"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        DenoisingAutoencoder(**parameters).fit(TRAIN)


@pytest.mark.parametrize("method", ["impute", "inverse_transform", "reconstruct"])
def test_a_changed_thread_count_holds_from_the_first_call(monkeypatch, rng, method):
    rows = rng.normal(size=(50, 3))
    model = DenoisingAutoencoder(code_size=3, max_iter=1, n_threads=2).fit(rows).set_params(n_threads=1)
    counts, predict = set(), Network.predict
    monkeypatch.setattr(Network, "predict", lambda self, *given: counts.add(self.n_threads) or predict(self, *given))
    rows[0, 0] = np.nan if method == "impute" else 0
    getattr(model, method)(rows)
    assert counts == {1}
