"""Small fitted models of every kind, with rows to try their exports on."""

from functools import cache

import numpy as np
import pandas as pd

import auxcore
from auxcore import AuxiliaryNeuron, ColumnTransform, Dropout, Gaussian, Layer, Network

ROWS = 230  # more than two chunks
AWKWARD = ['say "hi"\n#error leaked', "*/ int main; /*", "back\\", "??/ é1 %s $name 猫\r"]
QUICK = {"hidden_layer_sizes": (20, 17), "max_iter": 3, "random_state": 0}


def numbers(columns=5):
    return np.random.default_rng(0).normal(size=(ROWS, columns)).astype(np.float32)


def with_gaps(X):
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.float32(np.nan), X)


def table():
    random = np.random.default_rng(2)
    columns = {
        AWKWARD[0]: with_gaps(numbers())[:, 0],
        AWKWARD[1]: random.choice(np.array([*AWKWARD, None]), ROWS),
        "prediction": np.exp(2 * numbers()[:, 1]),
        AWKWARD[3]: random.choice(["yes", "no"], ROWS),
        "id": [f"row {row}" for row in range(ROWS)],
    }
    return pd.DataFrame(columns)


def numbered_categories():
    """A model, cells as text, and the categories that they mean."""
    X = pd.DataFrame({"size": pd.Categorical([-2.0, 1.5, 3.0, 30.0, "4.0", "5", "5.0"] * 30)})
    meanings = {"-2.0": "-2", "3.0": "3", "3": "3", "30.0": "30", "4": "4.0", "5": "5", "5.0": "5.0", "1.5": "1.5"}
    meanings |= dict.fromkeys(["1.5.0", "3.01", ".0", "1"], "unseen")
    model = auxcore.AuxMLPRegressor(**QUICK).fit(X, X["size"].cat.codes)
    return model, list(meanings), pd.DataFrame({"size": meanings.values()})


def noisy_network():
    """Every activation and every noise, with scheduled levels, over more than one panel."""

    def kick(u, rate):
        return AuxiliaryNeuron("bernoulli", u, rate)

    layers = [
        Layer(140, "relu", [kick(0.7, 0.3), Gaussian(0.1), kick(np.linspace(-1, 1, 140), 0.6), Dropout(0.2, False)]),
        Layer(9, "silu", Dropout(0.3)),
        Layer(8, "sigmoid", kick(2, 0.5)),
        Layer(7, "identity"),
        Layer(19, "tanh", Dropout(np.linspace(0, 0.8, 19), rescale=False)),
        Layer(3, "identity"),
    ]
    noise = [Dropout(0.1, rescale=False), kick(1.5, 0.4), Dropout(0.25, rescale=False), kick(-1, 0.2)]
    transform = ColumnTransform(5, source=[4, 0, 0, 2], shift=[1, 0, -1, 2], scale=2, low=-3, high=2, fill=0.5)
    network = Network(4, layers, noise, seed=0, transform=transform)
    network.set_weights([(3 * weights, bias) for weights, bias in network.get_weights()])
    network.noise_levels[:] = np.random.default_rng(0).uniform(0.2, 0.9, network.noise_levels.shape)
    return network


@cache
def fitted(kind):
    """A model, and rows that it takes."""
    X, gaps, frame = numbers(), with_gaps(numbers()), table()
    unseen = frame.copy()
    unseen.loc[:9, AWKWARD[1]] = "never seen"
    labels = np.array(AWKWARD)[X[:, :4].argmax(axis=1)]
    if kind == "network":
        return noisy_network(), gaps
    if kind == "classifier":
        return auxcore.AuxMLPClassifier(**QUICK).fit(gaps, X[:, :3].argmax(axis=1) * 10 - 3), 3 * gaps
    if kind == "table classifier":
        return auxcore.AuxMLPClassifier(**QUICK).fit(frame, labels), unseen
    if kind == "multilabel":
        return auxcore.AuxMLPClassifier(**QUICK).fit(X, (X[:, :3] > 0).astype(int)), X
    if kind == "regressor":
        return auxcore.AuxMLPRegressor(**QUICK, dropout=0.2).fit(X, X[:, :2] * [3, 0.1] + [2, -1]), X
    if kind == "poisson":
        return auxcore.AuxMLPRegressor(**QUICK, loss="poisson").fit(X, np.exp(X[:, 0])), X
    if kind == "timestamps":
        times = X + np.array([1.7e9, 0, 0, 0, 0])
        return auxcore.AuxMLPRegressor(**QUICK).fit(times, times[:, 0] + X[:, 1]), times
    if kind == "autoencoder":
        return auxcore.DenoisingAutoencoder(**QUICK).fit(2 * gaps + 1), 3 * gaps
    if kind == "table autoencoder":
        return auxcore.DenoisingAutoencoder(**QUICK).fit(frame), unseen
    assert kind == "hasher"
    return auxcore.SemanticHasher(**QUICK, n_bits=13).fit(X), X


def assert_agree(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
