"""Validation, stopping, and training on: warm_start, partial_fit, failures and Ctrl-C."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, mean_absolute_error
from sklearn.neural_network import MLPClassifier
from test_estimators import FRAME, LABELS, VALUES, X, classifier, regressor

from auxcore import AuxMLPClassifier, AuxMLPRegressor, DivergenceError

NOISY = np.where(np.arange(300) % 5, LABELS, 1 - LABELS)


def assert_same_weights(first, second):
    for ours, theirs in zip(first.coefs_ + first.intercepts_, second.coefs_ + second.intercepts_, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def with_own_validation(model, y):
    return model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])


@pytest.mark.parametrize(
    ("model", "y", "score"),
    [
        (classifier(), NOISY, lambda model, X, y: model.score(X, y)),
        (classifier(scoring="loss"), NOISY, lambda model, X, y: -log_loss(y, model.predict_proba(X))),
        (classifier(scoring="neg_log_loss"), NOISY, lambda model, X, y: -log_loss(y, model.predict_proba(X))),
        (regressor(), VALUES, lambda model, X, y: model.score(X, y)),
        (regressor(), X[:, :2] * [1, 50], lambda model, X, y: model.score(X, y)),
        (
            regressor(scoring="neg_mean_absolute_error"),
            VALUES,
            lambda model, X, y: -mean_absolute_error(y, model.predict(X)),
        ),
    ],
)
def test_validation_scores_are_the_metric_and_the_best_epoch_is_kept(model, y, score):
    with_own_validation(model, y)
    assert len(model.validation_scores_) == len(model.loss_curve_) == model.n_iter_ == 20
    assert model.best_validation_score_ == max(model.validation_scores_)
    assert model.best_validation_score_ == model.validation_scores_[model.best_epoch_ - 1]
    assert model.best_validation_score_ == pytest.approx(score(model, X[200:], y[200:]), rel=1e-4)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_validation_rows_are_weighted(scoring):
    weights = np.arange(100.0)
    model = classifier(scoring=scoring, class_weight={1: 3}).fit(
        X[:200], NOISY[:200], None, X[200:], NOISY[200:], weights
    )
    expected = model.score(X[200:], NOISY[200:], weights * (1 + 2 * NOISY[200:]))
    assert model.best_validation_score_ == pytest.approx(expected)


def test_of_equally_accurate_epochs_the_one_with_the_least_loss_is_kept():
    model = classifier().fit(X, LABELS, X_val=[[2, 2, 0, 0], [-1, -1, 0, 0]], y_val=[1, 0])
    assert model.validation_scores_.index(1.0) < 5 < model.best_epoch_


@pytest.mark.parametrize(("max_iter", "epochs"), [(40, 40), (100, 43)])
def test_the_best_epoch_is_kept_however_training_ends(max_iter, epochs):
    weights = []

    def peak_at_37(model, X, y):
        weights.append(model.coefs_[0])
        return -abs(len(weights) - 37)

    model = classifier(max_iter=max_iter, early_stopping=True, n_iter_no_change=5, scoring=peak_at_37).fit(X, LABELS)
    assert (model.n_iter_, model.best_epoch_) == (epochs, 37)
    np.testing.assert_array_equal(model.coefs_[0], weights[36])


@pytest.mark.filterwarnings("ignore", category=ConvergenceWarning)
@pytest.mark.parametrize("settings", [{"early_stopping": True, "n_iter_no_change": 3}, {"max_iter": 3}])
def test_epochs_are_counted_as_in_scikit_learn(settings):
    settings = settings | {"solver": "adam", "learning_rate_init": 1e-12, "random_state": 0}
    ours, theirs = AuxMLPClassifier(**settings).fit(X, LABELS), MLPClassifier(**settings).fit(X, LABELS)
    if "max_iter" in settings:
        ours.set_params(warm_start=True).fit(X, LABELS), theirs.set_params(warm_start=True).fit(X, LABELS)
    assert (ours.n_iter_, len(ours.loss_curve_)) == (theirs.n_iter_, len(theirs.loss_curve_))
    assert (ours.validation_scores_ is None) == (theirs.validation_scores_ is None)


@pytest.mark.parametrize(("early_stopping", "epochs"), [(False, 30), ("auto", 4), (True, 4)])
@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_only_early_stopping_cuts_a_fit_short(solver, early_stopping, epochs):
    model = classifier(solver=solver, max_iter=30, early_stopping=early_stopping, n_iter_no_change=2)
    assert with_own_validation(model.set_params(scoring=lambda *_: 0), LABELS).n_iter_ == epochs


def test_asking_for_early_stopping_is_enough_to_get_it():
    assert AuxMLPRegressor(4, early_stopping=True, max_iter=99, scoring=lambda *_: 0).fit(X, VALUES).n_iter_ == 12


@pytest.mark.parametrize("table", [FRAME, dict(FRAME.items()), sparse.coo_array(X), X.tolist()])
def test_a_scorer_gets_a_stratified_share_of_the_users_own_rows(table):
    y, seen = np.array(["common"] * 279 + ["rare"] * 20 + ["single"]), []
    model = classifier(max_iter=1, early_stopping=True, validation_fraction=0.2)
    model.set_params(scoring=lambda model, X, y: seen.append((model.predict(X), y)) or 0).fit(table, y)
    predictions, labels = seen[0]
    assert pd.Series(labels).value_counts().to_dict() == {"common": 55, "rare": 4}
    assert len(predictions) == 59


def test_the_log_loss_needs_no_validation_row_of_a_rare_class():
    assert classifier(scoring="neg_log_loss", early_stopping=True).fit(X, [*LABELS[:-1], 2]).best_epoch_ > 1


def test_validation_rows_do_not_shape_the_scaling():
    model = regressor().fit(X, VALUES, X_val=X + 100, y_val=VALUES + 100)
    assert model.loss_curve_ == regressor().fit(X, VALUES).loss_curve_


@pytest.mark.parametrize(
    ("X_val", "y_val"), [(X[:, :3], LABELS), (X, LABELS[:5]), (X, LABELS + 1), (X * np.inf, LABELS), (X[:0], [])]
)
def test_bad_validation_rows_are_named_as_such(X_val, y_val):
    with pytest.raises(ValueError, match="validation set"):
        classifier().fit(X, LABELS, X_val=X_val, y_val=y_val)


def test_callbacks_and_the_time_limit_stop_a_fit():
    assert classifier(callbacks=[lambda history: history.epoch == 3]).fit(X, LABELS).n_iter_ == 3
    assert classifier(time_limit=1e-9, max_iter=10**9).fit(X, LABELS).n_iter_ <= 2


@pytest.mark.parametrize("make", [classifier, regressor])
@pytest.mark.parametrize("average_weights", [False, 0.9])
def test_training_in_pieces_equals_training_at_once(make, average_weights):
    settings = {"dropout": 0.2, "input_noise_std": 0.1, "average_weights": average_weights}
    weights = 1.0 + np.arange(300) % 7
    whole = make(max_iter=6, **settings).fit(X, LABELS, weights)
    warm = make(max_iter=3, warm_start=True, **settings).fit(X, LABELS, weights).fit(X, LABELS, weights)
    partial = make(**settings)
    for _ in range(6):
        partial = pickle.loads(pickle.dumps(partial)).partial_fit(X, LABELS, sample_weight=weights)
    for model in (warm, partial):
        assert_same_weights(model, whole)
        assert model.loss_curve_ == whole.loss_curve_


@pytest.mark.parametrize("make", [AuxMLPClassifier, AuxMLPRegressor])
def test_partial_fit_after_early_stopping(make):
    model = make(early_stopping=True, max_iter=5, random_state=0).fit(X, LABELS)
    before, epochs = model.coefs_[0], len(model.loss_curve_)
    model.partial_fit(X, LABELS)
    assert len(model.loss_curve_) == epochs + 1
    assert (model.coefs_[0] != before).any()


def test_partial_fit_learns_classes_that_come_later():
    model = classifier().partial_fit(X[LABELS == 0], ["b"] * (LABELS == 0).sum(), ["c", "b", "a"])
    y = np.array(["b", "c"])[LABELS]
    for _ in range(20):
        model.partial_fit(X, y, ["a", "b", "c"])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.score(X, y) > 0.95
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, y, ["b", "c"])
    with pytest.raises(ValueError, match="classes="):
        model.partial_fit(X[:1], ["d"])
    with pytest.raises(ValueError, match="balanced"):
        classifier(class_weight="balanced").partial_fit(X, y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "change",
    [
        {"learning_rate_init": "auto"},
        {"batch_size": 32},
        {"weight_decay": 0.5},
        {"max_norm": 0.1},
        {"average_weights": True},
        {"dropout": 0.5},
        {"noise_std": 0.5},
        {"input_dropout": [0.5, 0, 0, 0]},
        {"input_noise_std": 0.5},
        {"rescale": False},
        {"label_smoothing": 0.2},
        {"class_weight": {0: 5}},
    ],
    ids=str,
)
def test_a_changed_parameter_takes_effect_when_training_continues(method, change):
    changed, unchanged = (classifier(max_iter=2, warm_start=True, dropout=0.1).fit(X, LABELS) for _ in range(2))
    steps = changed.trainer_.steps_taken
    getattr(changed.set_params(**change), method)(X, LABELS), getattr(unchanged, method)(X, LABELS)
    assert (changed.coefs_[0] != unchanged.coefs_[0]).any()
    assert changed.trainer_.steps_taken > steps


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "change",
    [
        {"hidden_layer_sizes": (17,)},
        {"activation": "tanh"},
        {"solver": "sgd"},
        {"standardize": False},
        {"categorical_features": [0]},
        {"random_state": 1},
        {"loss": "huber"},
    ],
    ids=str,
)
def test_a_change_that_cannot_take_effect_is_refused(method, change):
    model = regressor(max_iter=1, warm_start=True).fit(X, VALUES).set_params(**change)
    with pytest.raises(ValueError, match=f"{next(iter(change))} cannot change"):
        getattr(model, method)(X, VALUES)


@pytest.mark.parametrize(("method", "warm_start"), [("fit", False), ("fit", True), ("partial_fit", False)])
def test_a_refused_call_changes_nothing(method, warm_start):
    model = classifier(max_iter=2, warm_start=warm_start, dropout=0.1).fit(FRAME, LABELS)
    twin, spoiled = pickle.loads(pickle.dumps(model)), X.copy()
    spoiled[-1, -1] = np.inf
    for arguments in [(spoiled, LABELS), (X, LABELS + 0.5), (X[:5], LABELS), (X[:, :0], LABELS)]:
        with pytest.raises(ValueError):
            getattr(model, method)(*arguments)
    assert vars(model).keys() == vars(twin).keys()
    assert_same_weights(model.partial_fit(FRAME, LABELS), twin.partial_fit(FRAME, LABELS))
    assert model.loss_curve_ == twin.loss_curve_


@pytest.mark.parametrize(("method", "warm_start"), [("fit", False), ("fit", True), ("partial_fit", False)])
def test_divergence_leaves_the_earlier_model(method, warm_start):
    model, twin = (regressor(max_iter=2, warm_start=warm_start).fit(X, VALUES) for _ in range(2))
    with pytest.raises(DivergenceError):
        getattr(model.set_params(learning_rate_init=1e6), method)(X, VALUES)
    model.set_params(learning_rate_init=twin.learning_rate_init)
    assert_same_weights(model.partial_fit(X, VALUES), twin.partial_fit(X, VALUES))


@pytest.mark.parametrize("make", [classifier, regressor])
def test_ctrl_c_leaves_the_best_model_so_far(make):
    def interrupt(history):
        if history.epoch == 8:
            raise KeyboardInterrupt

    model = make(early_stopping=True, dropout=0.1, callbacks=[interrupt])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, LABELS)
    assert model.n_iter_ == 8
    assert_same_weights(model, make(early_stopping=True, dropout=0.1, max_iter=8).fit(X, LABELS))
    if make is regressor:
        assert (model.predict(X, return_std=True)[1] > 0).all()
    assert len(model.partial_fit(X, LABELS).loss_curve_) == 9
