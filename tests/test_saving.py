"""Model files: what they keep, what they refuse, and that old ones still open."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from safetensors import safe_open
from sklearn.exceptions import NotFittedError

import auxcore
from auxcore import AuxiliaryNeuron, Dropout, Gaussian, Layer, ModelFileError, Network, Trainer
from auxcore.saving import read_metadata

FIXTURES = Path(__file__).parent / "model_files"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3))
TABLE = pd.DataFrame(
    {
        "size": np.where(np.arange(60) % 9, X[:, 0], np.nan),
        "städte": np.array(["Köln", "東京", 'a "b"'])[np.arange(60) % 3],
        "when": pd.date_range("2020-01-01", periods=60, freq="37h"),
    }
)
LABELS = np.array(["no", "yés"])[(X[:, 0] > 0).astype(int)]
SMALL = {"hidden_layer_sizes": (9, 5), "max_iter": 3, "random_state": 0}
CASES = {
    "classifier": ("AuxMLPClassifier", {"class_weight": {"no": 2}, "early_stopping": True}, TABLE, LABELS),
    "multi-label": ("AuxMLPClassifier", {"solver": "adadelta", "dropout": [0.1, np.linspace(0, 0.5, 5)]}, X, X > 0),
    "regressor": ("AuxMLPRegressor", {"dropout": 0.2, "marginalize": True, "average_weights": 0.9}, TABLE, X[:, :2]),
    "poisson": ("AuxMLPRegressor", {"solver": "sgd", "loss": "poisson", "max_norm": 1.0}, X, X[:, 0] ** 2),
    "autoencoder": ("DenoisingAutoencoder", {}, TABLE, None),
    "hasher": ("SemanticHasher", {"n_bits": 12}, X, None),
}


def fitted(case="classifier", **parameters):
    name, settings, inputs, y = CASES[case]
    return getattr(auxcore, name)(**SMALL | settings | parameters).fit(inputs, y), inputs, y


def outputs(model, inputs):
    methods = ("predict", "predict_proba", "predict_uncertainty", "transform", "reconstruction_error")
    return {name: getattr(model, name)(inputs) for name in methods if hasattr(model, name)}


def network():
    noise = [Gaussian(0.3, "linear"), Dropout(np.linspace(0, 0.6, 130), rescale=False)]
    layers = [Layer(130, "relu", noise), Layer(4, "tanh", AuxiliaryNeuron("uniform", 0.2)), Layer(3, "identity")]
    return Network(3, layers, Dropout(0.1), seed=2**64 - 1, transform=auxcore.ColumnTransform(3, scale=2, fill=0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def reloaded(model, path, **options):
    auxcore.save(model, path, **options)
    return auxcore.load(path)


@pytest.mark.parametrize("case", CASES)
def test_an_estimator_predicts_and_trains_on_with_the_same_bits(case, path):
    model, inputs, y = fitted(case)
    for copy in reloaded(model, path), pickle.loads(pickle.dumps(model)):
        original = fitted(case)[0]
        assert (repr(copy), vars(copy).keys()) == (repr(original), vars(original).keys())
        np.testing.assert_equal(outputs(copy, inputs), outputs(original, inputs))
        for each in copy, original:
            each.partial_fit(inputs, y).set_params(warm_start=True).fit(inputs, y)
        np.testing.assert_equal(outputs(copy, inputs), outputs(original, inputs))


def test_a_network_and_its_trainer_keep_their_noise(path):
    trainer = Trainer(network(), average_weights=True)
    trainer.fit(X, X, epochs=2)
    trainer.network.sample(X, 3)
    copy, alone = reloaded(trainer, path), reloaded(trainer.network, path)
    assert repr(alone) == repr(trainer.network)
    np.testing.assert_array_equal(alone.sample(X, 2), trainer.network.sample(X, 2))
    assert copy.fit(X, X, epochs=2).loss == trainer.fit(X, X, epochs=2).loss


def test_without_the_optimizers_state_the_file_is_smaller_and_predicts_the_same(path):
    model, inputs, y = fitted(hidden_layer_sizes=(100, 100))
    auxcore.save(model, path)
    full_size = path.stat().st_size
    copy = reloaded(model, path, optimizer_state=False)
    assert path.stat().st_size < 0.45 * full_size
    np.testing.assert_equal(outputs(copy, inputs), outputs(model, inputs))
    assert copy.partial_fit(inputs, y).n_iter_ == 1


@pytest.mark.parametrize(
    "classes",
    [[False, True], [-1.0, 2.0**70], ["", "\ud800"], [b"a", b"b"], np.array(["a", "b"], object)]
    + [np.array([0, 1], dtype) for dtype in ("M8[D]", ">i2", np.uint64)],
    ids=ascii,
)
def test_classes_keep_their_type(classes, path):
    classes = np.asarray(classes)
    copy = reloaded(auxcore.AuxMLPClassifier(**SMALL).fit(X, classes[np.arange(60) % 2]), path)
    assert (copy.classes_.tolist(), copy.classes_.dtype.kind) == (classes.tolist(), classes.dtype.kind)


def test_unusual_parameters_and_the_output_setting_are_kept(path):
    settings = {"random_state": np.random.RandomState(1), "n_iter_no_change": np.inf, "max_iter": np.int8(2)}
    model, inputs, _ = fitted(categorical_features=pd.Index(["städte"]), **settings)
    copy = reloaded(model.set_output(transform="pandas"), path)
    assert (copy.n_iter_no_change, type(copy.max_iter)) == (np.inf, np.int8)
    assert copy.random_state.rand() == model.random_state.rand()
    pd.testing.assert_frame_equal(copy.transform(inputs), model.transform(inputs))


def test_intervals_are_kept(path):
    model = fitted("regressor")[0].calibrate(TABLE, X[:, :2] + 0.1)
    np.testing.assert_equal(reloaded(model, path).predict_interval(TABLE), model.predict_interval(TABLE))


def test_a_pretrained_encoder_is_kept_apart_from_the_network_that_it_started(path):
    encoder = fitted("autoencoder")[0].pretrained_encoder()
    model, inputs, _ = fitted(pretrained=encoder)
    copy = reloaded(model, path)
    np.testing.assert_equal(copy.pretrained[1].get_weights(), encoder[1].get_weights())
    np.testing.assert_equal(outputs(copy, inputs), outputs(model, inputs))


def test_a_long_curve_is_a_tensor(path):
    model = fitted("poisson", max_iter=30)[0]
    assert reloaded(model, path).loss_curve_ == model.loss_curve_
    assert safetensors.numpy.load_file(path)["loss_curve_"].tolist() == model.loss_curve_


def test_functions_are_left_out_with_a_warning(path):
    model, inputs, y = fitted(schedule=lambda progress: 1.0, callbacks=[lambda _: None], scoring=lambda *_, **__: 1)
    with pytest.warns(UserWarning, match="without callbacks, schedule, scoring"):
        copy = reloaded(model, path)
    np.testing.assert_equal(outputs(copy, inputs), outputs(model, inputs))
    assert copy.fit(inputs, y).callbacks is None
    noisy = Network(3, [Layer(3, "identity")], Gaussian(1.0, lambda progress: 0.25))
    Trainer(noisy).fit(X, X)
    with pytest.warns(UserWarning, match="without schedule"):
        np.testing.assert_array_equal(reloaded(noisy, path).sample(X), noisy.sample(X))


def test_weights_are_plain_tensors_and_equal_models_give_equal_files(path):
    auxcore.save(model := network(), path, metadata={"note": ["é", 1]})
    tensors, contents = safetensors.numpy.load_file(path), path.read_bytes()
    np.testing.assert_equal([(tensors[f"weights.{n}"], tensors[f"biases.{n}"]) for n in range(3)], model.get_weights())
    assert read_metadata(path) == {"note": ["é", 1]}
    auxcore.save(auxcore.load(path), path, metadata=read_metadata(path))
    assert path.read_bytes() == contents


def test_a_network_loads_without_scikit_learn(path):
    auxcore.save(network(), path)
    code = "import sys, auxcore; auxcore.load(sys.argv[1]); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    class Subclass(auxcore.AuxMLPClassifier):
        pass

    path.write_bytes(b"old")
    odd = fitted()[0]
    odd.extra_ = object()
    monkeypatch.setattr(os, "fsync", full_disk)
    for model, metadata, error, message in [
        (network(), None, OSError, "No space"),
        (network(), {"a": "x" * 40_000_000}, ValueError, "characters"),
        (network(), {"a": {1}}, TypeError, "metadata"),
        (auxcore.AuxMLPRegressor(), None, NotFittedError, "not fitted"),
        (Subclass(), None, TypeError, "Pickle"),
        (odd, None, TypeError, "extra_"),
    ]:
        with pytest.raises(error, match=message):
            auxcore.save(model, path, metadata=metadata)
        assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_truncated_and_foreign_files(path):
    auxcore.save(network(), path)
    whole = path.read_bytes()
    huge = json.dumps({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}).encode()
    for contents in [
        *(whole[:length] for length in (0, 5, 8, 200, len(whole) // 2, len(whole) - 1)),
        (2**60).to_bytes(8, "little") + whole[8:],
        len(huge).to_bytes(8, "little") + huge,
        pickle.dumps(network()),
        b"a,b\n1,2\n" * 9,
        safetensors.numpy.save({"weights": X}),
    ]:
        path.write_bytes(contents)
        for read in auxcore.load, read_metadata:
            with pytest.raises(ModelFileError, match=r"model\.safetensors.* not an auxcore model"):
                read(path)
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(ModelFileError, match="checksum"):
        auxcore.load(path)
    with pytest.raises(ModelFileError, match="folder"):
        auxcore.load(path.parent)
    with pytest.raises(FileNotFoundError):
        auxcore.load(path.parent / "absent")


def contents_of(model, path):
    auxcore.save(model, path)
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["auxcore"]), safetensors.numpy.load_file(path)


def load_with(header, tensors, path):
    path.write_bytes(safetensors.numpy.save(tensors, {"auxcore": json.dumps(header)}))
    return auxcore.load(path)


NETWORK = "model.fields.network_.fields"


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("format_version", 2, "format version 2, which is newer.*upgrade"),
        ("format_version", "1", "damaged"),
        ("model.parameters.from_the_future", 1, "from_the_future.*upgrade"),
        ("model.type", "os.system", "the type 'os.system'"),
        ("model", [], "no model"),
        ("model.fields.predict", 1, "invalid name"),
        ("model.fields.classes_", None, "damaged"),
        ("model.fields.classes_.dtype", "<U100000000", "damaged"),
        ("model.fields.classes_.dtype", "O", "damaged"),
        ("model.fields.classes_.shape", [2**40], "damaged"),
        ("model.fields.encoder_.settings.n_features", 2**40, "damaged"),
        (f"{NETWORK}.n_inputs", 10**8, "lacks the weights"),
        (f"{NETWORK}.transform.fields.n_columns", 2**30, "damaged"),
        (f"{NETWORK}.noise_levels.name", "network_.weights.0", "lacks"),
    ],
)
def test_a_header_that_is_newer_or_wrong(place, value, message, path):
    header, tensors = contents_of(fitted()[0], path)
    *parents, last = place.split(".")
    node = header
    for name in parents:
        node = node[name]
    node[last] = value
    with pytest.raises(ModelFileError, match=message):
        load_with(header, tensors, path)


def test_a_file_from_before_a_parameter_or_attribute_was_added(path, monkeypatch):
    model, inputs, _ = fitted(time_limit=100)
    header, tensors = contents_of(model, path)
    del header["model"]["parameters"]["time_limit"], header["model"]["fields"]["recipe_"]["fields"]["max_norm"]
    monkeypatch.setattr(auxcore.AuxMLPClassifier, "_ADDED_ATTRIBUTES", {"later_": 1, "n_iter_": -1})
    copy = load_with(header, tensors, path)
    assert (copy.time_limit, copy.recipe_.max_norm, copy.later_, copy.n_iter_) == (None, None, 1, model.n_iter_)
    np.testing.assert_equal(outputs(copy, inputs), outputs(model, inputs))


@pytest.mark.parametrize("name", ["network", "classifier", "regressor", "autoencoder", "hasher"])
def test_version_1_files_still_predict_and_train(name, instruction_set):
    model = auxcore.load(FIXTURES / f"v1-{name}.safetensors")
    expected = json.loads((FIXTURES / f"v1-{name}.json").read_text())
    for method, values in expected["outputs"].items():
        actual = np.asarray(getattr(model, method)(expected["X"]))
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, values, rtol=1e-5, atol=1e-5)
        else:
            assert actual.tolist() == values
    if name != "network":
        assert len(model.partial_fit(expected["X"], expected["y"]).loss_curve_) > 1


@pytest.mark.parametrize("case", ["classifier", "regressor", "autoencoder", "hasher"])
def test_version_1_files_gain_every_attribute_added_since(case):
    old = auxcore.load(FIXTURES / f"v1-{case}.safetensors")
    missing = {name for name in vars(fitted(case)[0]) if not hasattr(old, name)}
    assert missing <= {"feature_names_in_"}, "Give new fitted attributes an entry in _ADDED_ATTRIBUTES."
