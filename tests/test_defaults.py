import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression

from auxcore import AuxMLPClassifier, AuxMLPRegressor, Layer, Network
from auxcore._column_decay import decay_columns
from auxcore.columns import ColumnTransform
from auxcore.estimators.tuned import tuned_recipe


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def recipe_for(X, **parameters):
    return tuned_recipe(X, np.zeros(X.shape[0]), AuxMLPRegressor(**parameters))


def test_a_small_noisy_table_is_not_overfitted(rng):
    X = rng.normal(size=(2300, 20))
    y = X @ rng.normal(0, 0.2, 20) + rng.normal(size=2300)
    errors = [
        rmse(m.fit(X[:300], y[:300]), X[300:], y[300:]) for m in (AuxMLPRegressor(random_state=0), LinearRegression())
    ]
    assert errors[0] < 1.06 * errors[1]


def test_a_step_in_one_column_is_learned_sharply(rng):
    X = rng.normal(size=(2000, 3))
    y = np.floor(2 * X[:, 0]).clip(-2, 2) % 2
    assert rmse(AuxMLPRegressor(random_state=0).fit(X[:1000], y[:1000]), X[1000:], y[1000:]) < 0.2


def test_column_decay_helps_among_irrelevant_columns(monkeypatch):
    X, y = make_friedman1(2600, 40, noise=1, random_state=0)
    with_decay = rmse(AuxMLPRegressor(random_state=0).fit(X[:600], y[:600]), X[600:], y[600:])
    monkeypatch.setattr("auxcore.training.decay_columns", lambda *_: None)
    assert with_decay < 0.8 * rmse(AuxMLPRegressor(random_state=0).fit(X[:600], y[:600]), X[600:], y[600:])


def test_column_decay_shrinks_a_columns_inputs_together_and_nothing_else():
    first = np.outer([3, 4, 1], np.ones(200))  # wider than one panel
    weights = [(first, np.ones(200)), (np.ones((200, 1)), np.ones(1))]
    network = Network(
        3, [Layer(200), Layer(1, "identity")], transform=ColumnTransform(2, source=[0, 0, 1]), weights=weights
    )
    decay_columns(network, network._parameters, 2.0, np.full(5, 0.01))
    (shrunk, bias), (second, _) = network.get_weights()
    assert_allclose(shrunk, first * np.exp(-0.1 * np.sqrt(17) / np.array([[5], [5], [1]])), rtol=1e-6)
    assert_array_equal(np.r_[bias, second[:, 0]], 1)


def test_hundreds_of_levels_are_learned(rng):
    shops, x = rng.integers(400, size=9000), rng.normal(size=9000)
    X, y = pd.DataFrame({"shop": pd.Categorical(shops), "x": x}), rng.normal(size=400)[shops] + x
    assert AuxMLPRegressor(max_iter=20, random_state=0).fit(X[:8000], y[:8000]).score(X[8000:], y[8000:]) > 0.97


@pytest.mark.parametrize("rare", [0, 1])
def test_five_rows_of_a_class_do_not_make_the_model_overconfident(rng, rare):
    X = rng.normal(size=(9000, 6))
    score = 4 * X[:, 0] + 3 * X[:, 1] + rng.logistic(size=9000)
    is_rare = score > np.quantile(score, 1 - 5 / 295)
    y, losses = np.where(is_rare, rare, 1 - rare), []
    for seed in range(5):
        rows = np.r_[np.flatnonzero(is_rare)[5 * seed :][:5], np.flatnonzero(~is_rare)[290 * seed :][:290]]
        probabilities = AuxMLPClassifier(random_state=seed).fit(X[rows], y[rows]).predict_proba(X[4000:])[:, rare]
        losses.append(-np.log(probabilities[is_rare[4000:]]).mean())
    assert np.mean(losses) < -np.log(is_rare.mean())  # New rare rows surprise it less than they would a constant guess.


@pytest.mark.parametrize(("n_rare", "n_held"), [(1, 0), (2, 1), (5, 1)])
def test_a_rare_class_gets_a_validation_row_if_it_can_spare_one(rng, n_rare, n_held):
    seen = []
    model = AuxMLPClassifier(4, max_iter=1, scoring=lambda model, X, y: seen.append(y) or 0)
    model.fit(rng.normal(size=(300, 2)), np.arange(300) >= n_rare)
    assert np.sum(~seen[0]) == n_held


def test_a_rare_class_keeps_a_small_probability(rng):
    X = rng.normal(size=(1500, 3))
    y = X[:, 0] > 2.2
    probabilities = AuxMLPClassifier(random_state=0).fit(X, y).predict_proba(X)[:, 1]
    assert np.median(probabilities) < 0.002
    assert probabilities[y].mean() > 0.6


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_images_get_one_recipe_in_any_container(rng, wrap):
    pixels = rng.random((300, 400)) * (rng.random((300, 400)) < 0.2)
    recipe = recipe_for(wrap(pixels))
    assert recipe.activation == "relu"
    assert recipe.input_dropout == 0.2
    assert recipe_for(wrap(pixels + 1)).input_dropout == 0


def test_one_hot_codes_are_a_table_not_text():
    recipe = recipe_for(sparse.hstack([sparse.eye_array(50)] * 10, format="csr"))
    assert (recipe.activation, recipe.input_dropout) == ("silu", 0)


def test_a_million_sparse_columns_get_a_narrow_layer_and_keep_their_few_entries():
    recipe = recipe_for(sparse.eye_array(1000, 2**20, format="csr"))
    assert recipe.hidden_layer_sizes[0] * 2**20 <= 2**25
    assert recipe.input_dropout <= 0.01


def test_work_grows_more_slowly_than_the_rows():
    passes = [n * recipe_for(np.broadcast_to(1.0, (n, 10))).max_iter for n in (5000, 50_000, 500_000)]
    assert passes[0] < passes[1] < passes[2] < 20 * passes[0]


def test_the_rate_and_epochs_suit_the_users_layers_and_batch():
    X = np.ones((1000, 10))
    assert recipe_for(X, hidden_layer_sizes=(2000, 2000)).learning_rate_init <= 1e-3
    assert recipe_for(X, batch_size=1000).max_iter > 3 * recipe_for(X).max_iter


def test_partial_fit_after_a_fit_keeps_what_was_learned():
    X, y = make_friedman1(1500, 5, noise=0.3, random_state=0)
    model = AuxMLPRegressor(random_state=0).fit(X[:500], y[:500])
    before = rmse(model, X[1000:], y[1000:])
    for rows in np.split(np.arange(500, 1000), 50):
        model.partial_fit(X[rows], y[rows])
    assert rmse(model, X[1000:], y[1000:]) < 1.2 * before


def test_a_stream_of_small_batches_is_learned():
    X, y = make_friedman1(17_000, 5, random_state=0)
    model = AuxMLPRegressor(random_state=0)
    for rows in np.split(np.arange(16_000), 500):
        model.partial_fit(X[rows], y[rows])
    assert rmse(model, X[16_000:], y[16_000:]) < 0.3 * y.std()


def test_a_default_regressor_gives_intervals_that_cover():
    X, y = make_friedman1(3000, 5, noise=1, random_state=0)
    low, high = AuxMLPRegressor(random_state=0).fit(X[:1000], y[:1000]).predict_interval(X[1000:])
    assert 0.83 < np.mean((low <= y[1000:]) & (y[1000:] <= high)) < 0.97
