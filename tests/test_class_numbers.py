"""However class numbers are stored, they train the same network."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from auxcore import Adam, AuxMLPClassifier, Layer, Network, Trainer

SETTINGS = {"hidden_layer_sizes": (4,), "solver": "adam", "max_iter": 2, "random_state": 0}
X = np.random.default_rng(0).standard_normal((1200, 3), np.float32)
FORMS = {
    **{name: lambda y, name=name: y.astype(name) for name in ["i2", "u2", "i4", "u4", "u8", ">i4", ">u8", "f4", "O"]},
    "column": lambda y: np.stack([y, y[::-1]], axis=1)[:, 0],
    "reversed": lambda y: y[::-1].copy()[::-1],
    "unaligned": lambda y: np.frombuffer(b"\0" + y.tobytes(), y.dtype, offset=1),
}


def numbers(classes):
    return np.random.default_rng(1).permutation(len(X)) % classes


def by_estimator(y):
    model = AuxMLPClassifier(**SETTINGS, class_weight="balanced", early_stopping=True)
    return model.fit(X, y).predict_proba(X[:20])


def by_network(y, classes):
    net = Network(3, [Layer(4, "relu"), Layer(classes, "softmax")], seed=0)
    Trainer(net, Adam()).fit(X, y, epochs=2)
    return net.predict(X[:20])


@pytest.mark.parametrize("classes", [3, 256, 257])
@pytest.mark.parametrize("form", FORMS)
def test_the_storage_of_class_numbers_changes_nothing(form, classes):
    y = numbers(classes)
    assert_array_equal(by_estimator(FORMS[form](y)), by_estimator(y))
    assert_array_equal(by_network(FORMS[form](y), classes), by_network(y, classes))


@pytest.mark.parametrize("classes", [3, 256, 257])
def test_encoded_labels_train_as_their_numbers_do(classes):
    y = numbers(classes)
    for labels in (y - 7, np.array([f"{number:03}" for number in y], object)):
        assert_array_equal(by_estimator(labels), by_estimator(y))


def test_any_byte_but_zero_is_true():
    y = numbers(3).astype(np.uint8) * 127
    assert_array_equal(by_estimator(y.view(bool)), by_estimator((y > 0).astype(int)))


def test_a_few_of_many_classes_keep_their_numbers():
    y = np.where(X[:, 0] > 0, 299, 0)
    model = AuxMLPClassifier(**SETTINGS, learning_rate_init=0.05)
    for _ in range(10):
        model.partial_fit(X, y, classes=np.arange(300))
    assert model.score(X, y) > 0.9
