"""A separate Cython extension, compiled against the installed package."""

import gc
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from exportable import assert_agree, fitted, numbers

import auxcore
from auxcore import AuxiliaryNeuron, Dropout, Gaussian, Layer, Network

SETUP = """
import auxcore
from Cython.Build import cythonize
from setuptools import Extension, setup

extension = Extension("user_module", ["user_module.pyx"], include_dirs=[auxcore.get_include()])
setup(ext_modules=cythonize(extension, include_path=[auxcore.__path__[0] + "/.."]))
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    shutil.copy(Path(__file__).parent / "embedding" / "user_module.pyx", folder)
    (folder / "setup.py").write_text(SETUP)
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, check=True, env=os.environ | {"CFLAGS": "-O0 -g0"})
    spec = importlib.util.spec_from_file_location("user_module", next(folder.glob("user_module*.so")))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("kind", ["network", "classifier", "regressor", "poisson"])
def test_predictions_and_samples_are_pythons(user, kind):
    model, X = fitted(kind)
    embedded = user.Embedded(pickle.loads(pickle.dumps(model)))
    gc.collect()  # Only the borrowed object keeps the copy's weights alive.
    expected = getattr(model, "predict_proba", model.predict)(X).reshape(len(X), -1)
    with ThreadPoolExecutor(4) as pool:
        for out, _ in pool.map(lambda dtype: embedded.run("predict", X.astype(dtype)), ["f4", "f8"] * 4):
            assert_agree(out, expected)
    samples = getattr(model, "network_", model).sample(X, 3, seed=7)
    if hasattr(model, "target_scaler_"):
        samples = model.target_scaler_.inverse_transform(samples)
    assert_agree(embedded.run("sample", X, 3, 7), samples)


def test_doubles_keep_timestamps(user):
    model, X = fitted("timestamps")
    assert_agree(user.Embedded(model).run("predict", X)[0, :, 0] - 1.7e9, model.predict(X) - 1.7e9)


def test_what_cannot_be_borrowed_is_named(user):
    with pytest.raises(ValueError, match="int main"):
        user.Embedded(fitted("table classifier")[0])
    with pytest.raises(ValueError, match="hasher"):
        user.Embedded(fitted("hasher")[0])
    with pytest.raises(ValueError, match="status 1"):
        user.Embedded(fitted("regressor")[0]).run("predict", np.full((1, 5), np.inf))


@pytest.mark.parametrize(
    "noise",
    [Dropout(0.3), AuxiliaryNeuron("bernoulli", 2, 0.4), Gaussian(0.5), AuxiliaryNeuron("uniform", 3)],
    ids=repr,
)
def test_noise_is_the_networks(user, noise):
    X = numbers(70)
    network = Network(70, [Layer(70, "identity")], noise, weights=[(np.eye(70), np.zeros(70))])
    kind, u, rate, _ = noise.for_units(70, "")
    values = X.copy()
    user.apply_noise(kind, u.astype("f4"), None if rate is None else rate.astype("f4"), values, 5, 1)
    assert_agree(values, network.sample(X, 2, seed=5)[1])
    assert (values != X).any()


def test_marginalized_loss_is_pythons(user):
    random = np.random.default_rng(0)
    arguments = [random.random(shape) for shape in [(30, 11), (11, 3), 3, (30, 3), 11]]
    gradients = [np.empty_like(argument) for argument in arguments[:3]]
    loss, *expected = auxcore.marginalized_loss_and_grad(*arguments)
    assert user.marginalized_loss(*arguments, None, None, None) == pytest.approx(loss, rel=1e-12)
    assert user.marginalized_loss(*arguments, *gradients) == pytest.approx(loss, rel=1e-12)
    for actual, wanted in zip(gradients, expected, strict=True):
        assert_agree(actual, wanted)
    with pytest.raises(ValueError, match="drop_rate"):
        user.marginalized_loss(*arguments[:4], arguments[4] + 1, *gradients)
