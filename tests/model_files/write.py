"""Writes small model files of the present format version, each with its expected outputs. Existing ones stay.

Run it when the format gets a new version: python tests/model_files/write.py
"""

import json
from pathlib import Path

import numpy as np

import auxcore
from auxcore import AuxiliaryNeuron, ColumnTransform, Dropout, Gaussian, Layer, Network
from auxcore.saving import FORMAT_VERSION

X = np.random.default_rng(0).normal(size=(200, 3)).round(2)
TABLE = {
    "size": [None if row % 9 == 0 else value for row, value in enumerate(X[:, 0].tolist())],
    "city": [["Köln", "東京", "Lima"][row % 3] for row in range(len(X))],
    "day": (np.datetime64("2020-01-01") + 11 * np.arange(len(X))).astype(str).tolist(),
}
SMALL = {"hidden_layer_sizes": (6, 4), "max_iter": 20, "batch_size": 16, "random_state": 0}
N_ROWS = 6


def models():
    """Yields a name, a fitted model, its X and y, and the methods whose outputs are recorded."""
    hidden = Layer(6, "tanh", [Gaussian(0.3), AuxiliaryNeuron("bernoulli", 0.5, 0.3), Dropout(0.4, rescale=False)])
    transform = ColumnTransform(3, shift=1, scale=2, high=1)
    network = Network(3, [hidden, Layer(2, "softmax")], Dropout(0.1), seed=0, transform=transform)
    yield "network", network, X, None, ["predict"]
    y = np.where(X[:, 0] > 0, "yes", "no")
    classifier = auxcore.AuxMLPClassifier(class_weight={"no": 2}, early_stopping=True, **SMALL)
    yield "classifier", classifier.fit(TABLE, y), TABLE, y, ["predict", "predict_proba", "transform"]
    y = 1000 + 50 * X[:, :2]
    regressor = auxcore.AuxMLPRegressor(dropout=[0, 0.2], average_weights=0.9, early_stopping=True, **SMALL)
    regressor.set_params(max_iter=3000, n_iter_no_change=None).fit(TABLE, y)  # long enough to learn the noise's shape
    yield "regressor", regressor, TABLE, y, ["predict", "predict_interval"]
    autoencoder = auxcore.DenoisingAutoencoder(solver="adadelta", input_dropout=0.2, early_stopping=True, **SMALL)
    yield "autoencoder", autoencoder.fit(X), X, None, ["transform", "reconstruct", "reconstruction_error", "is_anomaly"]
    yield (
        "hasher",
        auxcore.SemanticHasher(solver="sgd", n_bits=10, **SMALL).fit(X),
        X,
        None,
        ["transform", "real_codes"],
    )


def main():
    for name, model, inputs, y, methods in models():
        path = Path(__file__).with_name(f"v{FORMAT_VERSION}-{name}.safetensors")
        if path.exists():
            continue
        rows = {key: cells[:N_ROWS] for key, cells in inputs.items()} if inputs is TABLE else inputs[:N_ROWS].tolist()
        outputs = {method: np.asarray(getattr(model, method)(rows)).tolist() for method in methods}
        auxcore.save(model, path)
        expected = {"X": rows, "y": None if y is None else y[:N_ROWS].tolist(), "outputs": outputs}
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
