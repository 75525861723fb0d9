"""Exported ONNX files, run by onnxruntime."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from exportable import QUICK, assert_agree, fitted, numbered_categories, numbers

import auxcore
from auxcore.export import to_onnx


@pytest.fixture
def run(tmp_path):
    def run(model, X, **options):
        """The outputs by name."""
        to_onnx(model, tmp_path / "model.onnx", **options)
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", settings)
        if isinstance(X, pd.DataFrame):
            feed = {name: (X[name] if X[name].dtype.kind == "f" else X[name].fillna("")).to_numpy() for name in X}
            assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == list(X)
        else:
            feed = {"X": X}
        return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))

    return run


@pytest.mark.parametrize("kind", ["network", "regressor", "poisson", "timestamps"])
def test_predictions_are_pythons(run, kind):
    model, X = fitted(kind)
    (actual,), expected = run(model, X).values(), model.predict(X)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_agree(actual - expected.mean(), expected - expected.mean())


@pytest.mark.parametrize("kind", ["classifier", "table classifier", "multilabel"])
def test_labels_come_first_and_then_probabilities(run, kind):
    model, X = fitted(kind)
    labels, probabilities = run(model, X).values()
    np.testing.assert_array_equal(labels, model.predict(X))
    assert_agree(probabilities, model.predict_proba(X))


def test_a_whole_number_finds_its_category_with_or_without_a_point(run):
    model, texts, X = numbered_categories()
    as_text = pd.DataFrame({"size": texts})
    assert_agree(run(model, as_text)["prediction"], model.predict(X))
    assert_agree(model.predict(as_text), model.predict(X))


@pytest.mark.parametrize("classes", [[False, True], [1.0, 3.0], np.array([1, 200], np.uint8), np.array([4, 5], object)])
def test_labels_keep_their_values(run, classes):
    X = numbers()
    model = auxcore.AuxMLPClassifier(**QUICK).fit(X, np.asarray(classes)[(X[:, 0] > 0).astype(int)])
    assert run(model, X.astype(float), dtype="float64")["prediction"].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("kind", ["autoencoder", "table autoencoder"])
def test_autoencoder(run, kind):
    model, X = fitted(kind)
    outputs, restored = run(model, X), model.reconstruct(X)
    if kind == "autoencoder":
        assert_agree(next(iter(outputs.values())), restored)
    else:
        columns = [outputs[f"reconstruction/{name}"] for name in X.columns[:4]]
        assert_agree(np.transpose(columns[::2]), restored[:, 0:4:2].astype(float))
        np.testing.assert_array_equal(np.transpose(columns[1::2]), restored[:, 1:4:2])
    errors = model.reconstruction_error(X)
    assert_agree(outputs["error"], errors)
    assert_agree(outputs["code"], model.transform(X))
    is_clear = ~np.isclose(errors, model.threshold_)  # The threshold is some row's own error.
    np.testing.assert_array_equal(outputs["is_anomaly"][is_clear], model.is_anomaly(X)[is_clear])


def test_hasher(run):
    model, X = fitted("hasher")
    hashes, codes = run(model, X).values()
    np.testing.assert_array_equal(hashes, model.transform(X), strict=True)
    assert_agree(codes, model.real_codes(X))


@pytest.mark.parametrize("kind", ["network", "classifier", "poisson", "autoencoder", "hasher"])
@pytest.mark.parametrize("rows", [0, 1])
def test_few_rows(run, kind, rows):
    model, X = fitted(kind)
    assert {len(output) for output in run(model, X[:rows]).values()} == {rows}


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh"])
@pytest.mark.parametrize("transform", [None, auxcore.ColumnTransform(5, low=-4, high=4)])
def test_a_row_that_python_refuses_gives_nan(run, activation, transform):
    network = auxcore.Network(
        5, [auxcore.Layer(32, activation), auxcore.Layer(2, "softmax")], transform=transform, seed=0
    )
    X = numbers()[:3]
    X[0, 1], X[2, 3] = np.nan, np.inf
    assert np.isnan(run(network, X)["prediction"]).all(axis=1).tolist() == [True, False, True]


def test_a_date_is_refused_by_name(tmp_path):
    X = pd.DataFrame({"size": numbers()[:, 0], "sold on": pd.date_range("2020-01-01", periods=len(numbers()))})
    with pytest.raises(ValueError, match="sold on"):
        to_onnx(auxcore.AuxMLPRegressor(**QUICK).fit(X, X["size"]), tmp_path / "model.onnx")
    assert not os.listdir(tmp_path)


def test_a_missing_extra_names_its_command(tmp_path):
    code = (
        "import sys; sys.modules['onnx'] = None; import auxcore, auxcore.export;"
        "auxcore.export.to_onnx(auxcore.Network(1, [auxcore.Layer(1)]), 'model.onnx')"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert 'pip install ".[onnx]"' in done.stderr.splitlines()[-1]
