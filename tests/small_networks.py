"""Small networks and data for the tests of the engine's behaviour."""

import numpy as np

from auxcore import Dropout, Gaussian, Layer, Network


def labelled(rows=60, columns=6, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) * (random.random((rows, columns)) < 0.6)
    return X.astype(np.float32), X[:, :3].argmax(axis=1)


def classifier(columns=6, **options):
    layers = [Layer(20, noise=Dropout(0.5)), Layer(9, "tanh", [Gaussian(0.1), Dropout(0.2)]), Layer(3, "softmax")]
    return Network(columns, layers, Dropout(0.1), seed=0, **options)


def copying(units, input_noise=None, noises=(), activation="identity"):
    """Every layer copies its input, so the output shows the noise."""
    layers = [*(Layer(units, activation, noise) for noise in noises), Layer(units, "identity")]
    return Network(units, layers, input_noise, seed=0, weights=[(np.eye(units), np.zeros(units))] * len(layers))


def weights_of(network):
    return np.concatenate([part.ravel() for layer in network.get_weights() for part in layer])
