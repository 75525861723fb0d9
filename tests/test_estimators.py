"""The classifier and the regressor: targets, losses, weights, inputs and their place in scikit-learn."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from auxcore import AuxMLPClassifier, AuxMLPRegressor, DivergenceError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4)).astype(np.float32)
LABELS = (X[:, 0] + X[:, 1] > 0).astype(int)
VALUES = 3.0 * X[:, 0] - X[:, 1]
FRAME = pd.DataFrame(X, columns=list("abcd"))
PLAIN = {"hidden_layer_sizes": (16,), "solver": "adam", "learning_rate_init": 0.02, "max_iter": 20, "random_state": 0}


def classifier(**parameters):
    return AuxMLPClassifier(**PLAIN | parameters)


def regressor(**parameters):
    return AuxMLPRegressor(**PLAIN | parameters)


def expected_failures(estimator):
    reason = "Repeating a row changes the minibatches, and weighting it does not."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks([AuxMLPClassifier(), AuxMLPRegressor()], expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [AuxMLPClassifier(), AuxMLPRegressor()])
def test_every_parameter_is_documented(estimator):
    entries = [line.split(" : ")[0] for line in estimator.__doc__.splitlines() if " : " in line]
    assert set(estimator.get_params()) <= {name for entry in entries for name in entry.split(", ")}


@pytest.mark.parametrize(
    "y",
    [
        np.array(["no", "yes"])[LABELS],
        np.array(["no", "yes"])[LABELS].tolist(),
        LABELS.astype(bool),
        LABELS * 7.0 - 3,
        LABELS + 2**60,
        LABELS.astype(object),
        pd.Series(LABELS, dtype="Int64"),
        pd.Series(LABELS == 1, dtype="boolean"),
        pd.Series(np.array(["no", "yes"])[LABELS], dtype="category"),
        pd.Series(np.array(["no", "yes"])[LABELS], index=np.arange(300)[::-1]),
    ],
)
def test_labels_of_any_type_give_one_model(y):
    model, reference = classifier(max_iter=3).fit(X, y), classifier(max_iter=3).fit(X, LABELS)
    np.testing.assert_array_equal(model.predict_proba(X), reference.predict_proba(X))
    assert model.predict(X).tolist() == [sorted(set(y))[number] for number in reference.predict(X)]
    assert (model.n_outputs_, model.network_.layers[-1].activation) == (2, "softmax")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b", None], "missing label"),
        (["a", "b", np.nan], "missing label"),
        (pd.array([True, False, None]), "missing label"),
        ([0, 1, np.nan], "NaN"),
        (np.ma.array([0, 1, 1], mask=[0, 0, 1]), "masked"),
        (["a", "b", 1], "only text or only numbers"),
        ([0.5, 1, 2], "AuxMLPRegressor"),
        ([[0, 2], [1, 0], [1, 1]], "only 0 and 1"),
        ([0, 1], "3 and 2"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(X[:3], y)


@pytest.mark.parametrize("y", [["a", "b", "c"], [1, None, 2], [1, np.inf, 2], np.arange(3).astype("M8[D]")])
def test_bad_regression_targets_are_refused(y):
    with pytest.raises(ValueError, match=r"^y "):
        regressor().fit(X[:3], y)


def test_a_column_of_labels_is_flattened():
    with pytest.warns(DataConversionWarning):
        assert classifier(early_stopping=True).fit(X, LABELS[:, None]).predict(X).shape == (300,)


def test_byte_swapped_multi_label_targets_can_be_scored():
    y = X[:, :2] > 0
    model = classifier().fit(X, y.astype(">i4"))
    assert model.score(X, y.astype(">i4")) == (model.predict(X) == y).all(axis=1).mean()


def test_multi_label_targets_dense_or_sparse():
    y = X[:, :3] > 0.3
    model = classifier(early_stopping=True).fit(X, y)
    assert (model.predict(X) == y).mean() > 0.95
    assert model.classes_.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(clone(model).fit(X, sparse.coo_array(y)).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="each of 3 labels"):
        model.partial_fit(X, LABELS)


def test_outputs_of_very_different_scales():
    y = np.column_stack([1e12 + VALUES.astype(float), 1e-9 * X[:, 2], np.full(300, 5.0)])
    predictions = regressor().fit(X, y).predict(X)
    assert (np.std(predictions - y, axis=0)[:2] < 0.15 * y.std(axis=0)[:2]).all()
    assert (predictions[:, 2] == 5).all()


def test_log_probabilities_stay_finite():
    model = classifier(standardize=False).fit(X, LABELS)
    assert model.predict_proba(X * 1000).min() < 1e-30
    assert -np.inf < model.predict_log_proba(X * 1000).min() < -200
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X), rtol=1e-5)


def constant_fit(make, y, sample_weight=None, **parameters):
    """With nothing to learn from X, the best prediction is a statistic of y that is known exactly."""
    settings = {"hidden_layer_sizes": (), "max_iter": 150, "schedule": "linear", "learning_rate_init": 0.05}
    return make(**settings | parameters).fit(np.zeros((len(y), 1)), y, sample_weight)


SKEWED = RANDOM.exponential(10, 500)


@pytest.mark.parametrize(
    ("parameters", "statistic"),
    [
        ({}, SKEWED.mean()),
        ({"loss": "poisson"}, SKEWED.mean()),
        ({"loss": "absolute_error"}, np.median(SKEWED)),
        ({"loss": "quantile", "quantile": 0.9}, np.quantile(SKEWED, 0.9)),
        ({"loss": "huber", "huber_delta": 100}, SKEWED.mean()),
        ({"loss": "huber", "huber_delta": 0.01}, np.median(SKEWED)),
    ],
)
def test_each_loss_finds_its_statistic(parameters, statistic):
    assert constant_fit(regressor, SKEWED, **parameters).predict([[0]])[0] == pytest.approx(statistic, rel=0.02)


def test_huber_loss_shrugs_off_wild_targets():
    y = np.where(np.arange(300) % 25, VALUES, 1e9)
    assert regressor(loss="huber", max_iter=40).fit(X, y).score(X, VALUES) > 0.95


def test_poisson_predictions_are_positive_and_negative_targets_refused():
    counts = np.random.default_rng(1).poisson(np.exp(X[:, 0]))
    model = regressor(loss="poisson").fit(X, counts)
    assert model.predict(3 * X).min() > 0
    assert model.score(X, np.exp(X[:, 0])) > 0.8
    with pytest.raises(ValueError, match="never negative"):
        model.fit(X, counts - 1)


def test_weights_are_normalised_over_the_data_set():
    y, weights = [1, 1, 1, 0, 0, 0], [100, 100, 100, 1, 1, 1]
    # Normalised per batch, the one batch in twenty that has only light rows would pull this down to 0.94.
    model = constant_fit(classifier, y, weights, batch_size=3, max_iter=400)
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(100 / 101, abs=0.003)


@pytest.mark.parametrize("weights", [np.zeros(300), -np.ones(300), np.full(300, np.nan), np.ones(3), np.ones((300, 2))])
@pytest.mark.parametrize("make", [classifier, regressor])
def test_bad_weights_are_refused(make, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        make().fit(X, LABELS, weights)


def test_a_row_of_weight_zero_takes_no_part():
    spoiled, kept = X.copy(), np.arange(300) % 3 > 0
    spoiled[~kept] = 1e6
    weighted = regressor(early_stopping=True).fit(spoiled, np.where(kept, VALUES, 1e9), kept)
    without = regressor(early_stopping=True).fit(X[kept], VALUES[kept])
    np.testing.assert_allclose(weighted.predict(X), without.predict(X), atol=1e-4)


@pytest.mark.parametrize(("class_weight", "share"), [(None, 0.1), ("balanced", 0.5), ({"rare": 27}, 0.75)])
def test_class_weights(class_weight, share):
    model = constant_fit(classifier, ["common"] * 90 + ["rare"] * 10, class_weight=class_weight)
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(share, abs=0.02)


def test_class_weights_count_when_rows_come_one_at_a_time():
    model = classifier(hidden_layer_sizes=(), class_weight={1: 4}, learning_rate_init=0.03)
    for step in range(300):
        model.partial_fit([[0]], [step % 2], classes=[0, 1])
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"dropout": -0.1}, "hidden layer 1"),
        ({"dropout": [0.1, 1.5]}, "hidden layer 2"),
        ({"dropout": [0.1, np.nan]}, "hidden layer 2"),
        ({"dropout": [0.1, [0.1] * 3]}, "hidden layer 2"),
        ({"dropout": [0.1] * 3}, "3 entries for 2 hidden layers"),
        ({"noise_std": [-1, 0]}, "hidden layer 1"),
        ({"input_dropout": [0.1] * 3}, "input_dropout.* 4 columns"),
        ({"hidden_layer_sizes": (8, 0)}, "hidden_layer_sizes"),
        ({"solver": "lbfgs"}, "solver"),
        ({"activation": "gelu"}, "activation"),
        ({"max_iter": 0}, "max_iter"),
        ({"batch_size": 0.5}, "batch_size"),
        ({"learning_rate_init": 0}, "learning.rate"),
        ({"n_iter_no_change": 0}, "n_iter_no_change"),
        ({"early_stopping": "no"}, "early_stopping"),
        ({"standardize": "False"}, "standardize"),
        ({"early_stopping": True, "validation_fraction": 1}, "validation_fraction"),
        ({"scoring": "acuracy"}, "scoring"),
        ({"schedule": "cosin"}, "schedule"),
        ({"callbacks": [3]}, "callbacks"),
        ({"time_limit": -1}, "time_limit"),
        ({"n_threads": 0}, "n_threads"),
        ({"class_weight": {"0": 2}}, "class_weight"),
        ({"class_weight": {0: -1}}, "class_weight"),
        ({"class_weight": "even"}, "class_weight"),
        ({"categorical_features": "a"}, "categorical_features"),
        ({"categorical_features": [True]}, "mask of 1"),
        ({"categorical_features": [4]}, "lacks"),
    ],
)
def test_bad_parameters_are_refused_by_name(parameters, message):
    model = classifier(**{"hidden_layer_sizes": (8, 8)} | parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(X, LABELS)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("solver", ["auto", "adam", "sgd", "adadelta"])
@pytest.mark.parametrize("make", [AuxMLPClassifier, AuxMLPRegressor])
def test_a_huge_learning_rate_is_reported_as_divergence(make, solver):
    with pytest.raises(DivergenceError, match=r"diverged.*learning rate"):
        make(solver=solver, learning_rate_init=1e6, random_state=0).fit(X, LABELS)


@pytest.mark.parametrize(("solver", "rate"), [("sgd", 0.01), ("adam", 1e-3), ("adadelta", 1.0)])
def test_named_solvers_are_plain(solver, rate):
    model = AuxMLPClassifier(solver=solver, max_iter=4).fit(X, LABELS)
    trainer = model.trainer_
    assert (trainer.optimizer.learning_rate, getattr(trainer.optimizer, "momentum", 0.9)) == (rate, 0.9)
    assert not (trainer.optimizer.weight_decay or trainer.average_weights or trainer.max_norm or model.recipe_.schedule)
    assert not any(model.network_.noise_stacks)
    assert (model.network_.widths, model.n_iter_, model.validation_scores_) == ([4, 100, 2], 4, None)


def test_dropout_of_zero_is_the_identity():
    model = classifier(dropout=[np.zeros(16)], input_dropout=np.zeros(4)).fit(X, LABELS)
    np.testing.assert_array_equal(model.predict_proba(X), classifier().fit(X, LABELS).predict_proba(X))
    np.testing.assert_array_equal(model.sample(X, 2)[1], model.predict_proba(X))


def test_a_units_rate_reaches_that_unit_alone():
    rates = np.zeros(8)
    rates[3] = 1
    settings = {"hidden_layer_sizes": (8, 8), "activation": "tanh", "rescale": False, "dropout": [0, rates]}
    first, second, third = classifier(**settings).fit(X, LABELS).coefs_
    assert first.all() and second.all()
    assert np.flatnonzero(~third.any(axis=1)).tolist() == [3]


def test_a_seed_gives_the_same_bits_on_any_number_of_threads():
    settings = {"hidden_layer_sizes": (300, 300), "dropout": 0.3, "max_iter": 2, "early_stopping": True}
    one, *others = (classifier(n_threads=count, **settings).fit(X, LABELS) for count in (1, 2, 7))
    for other in others:
        np.testing.assert_array_equal(other.predict_proba(X), one.predict_proba(X))
    assert (one.sample(X, 1) != one.sample(X, 1)).any()
    one.set_params(n_threads=2).predict(X)
    assert one.network_.n_threads == 2


def test_a_row_is_predicted_alike_alone_and_in_any_order():
    model = regressor(dropout=0.2).fit(FRAME, VALUES)
    together = model.predict(FRAME)
    np.testing.assert_array_equal(model.predict(FRAME[::-1]), together[::-1])
    np.testing.assert_array_equal([model.predict(FRAME[row : row + 1])[0] for row in range(9)], together[:9])


def test_arrays_of_any_layout_give_one_model_and_are_not_changed(tmp_path):
    whole = np.rint(X * 10)
    np.save(tmp_path / "X.npy", whole)
    forms = [np.asfortranarray(whole), whole.repeat(2, axis=1)[:, ::2], whole.astype(int), whole.astype(float)]
    expected = classifier(max_iter=2).fit(whole, LABELS).predict_proba(whole)
    for form in [*forms, np.load(tmp_path / "X.npy", mmap_mode="r")]:
        form.flags.writeable = False
        np.testing.assert_allclose(classifier(max_iter=2).fit(form, LABELS).predict_proba(form), expected, atol=1e-6)
        np.testing.assert_array_equal(form, whole)


def test_untidy_sparse_matrices_work_and_broken_ones_are_refused():
    columns = np.tile([3, 2, 1, 0, 0], 300)
    data = np.column_stack([X[:, :0:-1], X[:, 0] / 2, X[:, 0] / 2]).ravel()
    untidy = sparse.csr_array((data, columns, np.arange(301) * 5), (300, 4))
    untidy.indices, untidy.indptr = columns.astype(np.int64), untidy.indptr.astype(np.int64)
    model = classifier().fit(untidy, LABELS)
    np.testing.assert_allclose(model.predict_proba(X), clone(model).fit(sparse.csr_array(X), LABELS).predict_proba(X))
    np.testing.assert_array_equal(untidy.indices, columns)
    untidy.indices[7] = 4
    for call in (lambda: model.predict(untidy), lambda: model.fit(untidy, LABELS)):
        with pytest.raises(ValueError, match=r"indices|index"):
            call()


def test_a_sparse_matrix_of_more_than_two_billion_cells():
    n = 50_000
    y = np.arange(n) % 2
    wide = sparse.csr_array((np.ones(n), np.where(y, n - 1, 0), np.arange(n + 1)), (n, n))
    assert classifier(max_iter=1, batch_size=1000, early_stopping=True).fit(wide, y).score(wide, y) == 1


def test_float32_input_is_not_copied():
    large = np.random.default_rng(0).random((40_000, 500), np.float32)
    tracemalloc.start()
    try:
        classifier(max_iter=1, early_stopping=True).fit(large, large[:, 0] > 0.5).predict(large)
        assert tracemalloc.get_traced_memory()[1] < 0.6 * large.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("marks", [["code"], [1], np.array([False, True])])
def test_numeric_columns_can_be_marked_as_categories(marks):
    table = pd.DataFrame({"size": X[:, 0], "code": np.arange(300) % 6})
    model = classifier(hidden_layer_sizes=(), categorical_features=marks).fit(table, table.code % 2)
    assert model.encoder_.column_kinds == {"size": "number", "code": "category"}
    assert model.score(table[["code", "size"]], table.code % 2) == 1
    assert model.predict(table.assign(code=99)).shape == (300,)


def test_feature_names_and_hidden_activations():
    model = regressor(dropout=0.3, rescale=False, standardize=False).set_output(transform="pandas")
    hidden = model.fit_transform(FRAME[100:], VALUES[100:])
    assert model.feature_names_in_.tolist() == list("abcd")
    assert (list(hidden)[:2], hidden.index[0]) == (["auxmlpregressor0", "auxmlpregressor1"], 100)
    np.testing.assert_allclose(hidden, np.maximum(X[100:] @ model.coefs_[0] + model.intercepts_[0], 0), atol=1e-5)
    np.testing.assert_allclose((hidden @ model.coefs_[1] + model.intercepts_[1])[0], model.predict(X[100:]), atol=1e-5)
    assert not hasattr(model.fit(pd.DataFrame(X), VALUES), "feature_names_in_")
    assert regressor(hidden_layer_sizes=()).fit_transform(X, VALUES).shape == (300, 4)


def test_grid_search_over_a_pipeline_and_pickling():
    grid = {"auxmlpclassifier__learning_rate_init": [1e-9, 0.02]}
    search = GridSearchCV(make_pipeline(StandardScaler(), classifier()), grid, cv=2, n_jobs=-1).fit(FRAME, LABELS)
    assert search.best_index_ == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(FRAME), search.predict_proba(FRAME))


def test_weights_and_validation_rows_are_routed_through_a_pipeline():
    weights = 1 + LABELS[:200]
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        model = classifier().set_fit_request(sample_weight=True, X_val=True, y_val=True)
        pipeline = Pipeline([("scale", scaler), ("net", model)], transform_input=["X_val"])
        pipeline.fit(X[:200] + 9, LABELS[:200], sample_weight=weights, X_val=X[200:] + 9, y_val=LABELS[200:])
    scaled = scaler.transform(X + 9)
    direct = classifier().fit(scaled[:200], LABELS[:200], weights, scaled[200:], LABELS[200:])
    assert (model.loss_curve_, model.validation_scores_) == (direct.loss_curve_, direct.validation_scores_)


@pytest.mark.parametrize("y", [LABELS, LABELS == 1, 2.0 * LABELS, LABELS[:, None], (X > 0).astype(int), X > 0])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_score_takes_numbers_and_booleans_held_as_objects(y):
    model = AuxMLPClassifier(**PLAIN).fit(X, y.astype(object))
    assert model.score(X, y.astype(object), X[:, 2] ** 2) == model.score(X, y, X[:, 2] ** 2) > 0.7


@pytest.mark.parametrize("dtype", ["M8[ns]", "M8[s]", "m8[ns]", "int8", "float32", "bool"])
def test_categorical_labels_keep_their_type(dtype):
    y = LABELS.astype(dtype)
    categories = pd.Series(y).astype("category")
    model = classifier().fit(X, categories)
    np.testing.assert_array_equal(model.classes_, np.unique(y), strict=True)
    assert model.score(X, categories) == classifier().fit(X, y).score(X, y)


@pytest.mark.parametrize("dtype", ["M8[ns]", "int8", "Int64", "bool", "boolean", "str"])
def test_a_missing_categorical_label_is_refused_in_any_block(monkeypatch, dtype):
    monkeypatch.setattr("auxcore._rows.BLOCK_ROWS", 50)
    y = pd.Series(LABELS).astype(dtype).astype("category")
    y[299] = np.nan
    with pytest.raises(ValueError, match="missing label"):
        classifier().fit(X, y)


@pytest.mark.parametrize(
    ("make", "scoring", "y", "form"),
    [
        (regressor, "r2", X[:, :2], sparse.csr_array),
        (regressor, "r2", X[:, :1], sparse.coo_matrix),
        (classifier, "roc_auc", (X[:, :3] > 0).astype(int), sparse.csr_array),
        (classifier, "accuracy", X[:, :2] > 0, lambda y: y.astype(object)),
        (classifier, "accuracy", LABELS, lambda y: pd.Series(y, dtype=object)),
    ],
)
def test_metrics_take_any_targets_that_fit_does(make, scoring, y, form):
    found, expected = (make(scoring=scoring, early_stopping=True).fit(X, targets) for targets in (form(y), y))
    assert found.validation_scores_ == pytest.approx(expected.validation_scores_)
    assert found.score(X, form(y)) == pytest.approx(expected.score(X, y))
