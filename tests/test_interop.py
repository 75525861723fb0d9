"""Weights in from scikit-learn and PyTorch, and out to PyTorch."""

import numpy as np
import pandas as pd
import pytest
from exportable import assert_agree, fitted, numbers
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import auxcore
from auxcore import Dropout, Gaussian, Layer, Network
from auxcore.interop import from_sklearn, from_torch, to_torch

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = numbers()
QUICK = {"max_iter": 5, "learning_rate_init": 0.02, "random_state": 0}


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.mark.parametrize(
    ("y", "activation", "hidden"),
    [
        (np.where(X[:, 0] > 0, "up", "down"), "relu", (9, 7)),
        (X[:, :3].argmax(axis=1) * 5, "logistic", (9,)),
        ((X[:, :3] > 0).astype(int), "tanh", 6),
        (X[:, 0] > 0, "identity", ()),
    ],
)
def test_sklearn_classifiers(y, activation, hidden):
    theirs = MLPClassifier(hidden, activation, **QUICK).fit(X, y)
    ours = from_sklearn(theirs)
    assert_agree(ours.predict_proba(X), theirs.predict_proba(X))
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(("y", "options"), [(X[:, 0], {}), (X[:, :2], {}), (np.exp(X[:, 0]), {"loss": "poisson"})])
def test_sklearn_regressors(y, options):
    if not set(options) <= set(MLPRegressor().get_params()):
        pytest.skip("This scikit-learn has no Poisson loss.")
    theirs = MLPRegressor(hidden_layer_sizes=(9, 7), **QUICK, **options).fit(X, y)
    assert_agree(from_sklearn(theirs).predict(X), theirs.predict(X))


@pytest.mark.parametrize("options", [{}, {"with_std": False}])
def test_a_pipeline_keeps_its_scaling_and_names_and_can_be_saved_and_trained(tmp_path, options):
    frame = pd.DataFrame(3 * X + np.array([1.7e9, 5, 0, 0, 0]), columns=list("abcde"))
    theirs = make_pipeline(StandardScaler(**options), MLPRegressor(**QUICK)).fit(frame, X[:, 0])
    auxcore.save(from_sklearn(theirs), tmp_path / "model.safetensors")
    ours = auxcore.load(tmp_path / "model.safetensors")
    assert_agree(ours.predict(frame[list("edcba")]), theirs.predict(frame))
    assert ours.partial_fit(frame, X[:, 0]).score(frame, X[:, 0]) > 0.8


def test_sklearn_refusals():
    with pytest.raises(ValueError, match="PCA"):
        from_sklearn(make_pipeline(PCA(), MLPRegressor(**QUICK)).fit(X, X[:, 0]))
    with pytest.raises(TypeError, match="PCA"):
        from_sklearn(PCA())
    with pytest.raises(NotFittedError):
        from_sklearn(MLPClassifier())


def test_from_torch(torch):
    nn = torch.nn
    theirs = nn.Sequential(
        *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(5, 9), nn.BatchNorm1d(9), nn.Dropout(0.2), nn.ReLU()),
        nn.Sequential(nn.Linear(9, 8, bias=False), nn.SiLU(), nn.Identity(), nn.Dropout(0.3)),
        *(nn.Linear(8, 8), nn.Linear(8, 7), nn.Tanh(), nn.Linear(7, 6), nn.Sigmoid(), nn.Linear(6, 3), nn.Softmax(1)),
    )
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.normal_()
        theirs(torch.tensor(2 * X + 1))  # moves the running statistics
        ours = from_torch(theirs)
        assert_agree(ours.predict(X), theirs.eval()(torch.tensor(X)))
    assert [float(stack[0].rate) for stack in ours.noise_stacks if stack] == [0.1, 0.2, 0.3]


def test_torch_refusals(torch):
    nn = torch.nn

    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked = nn.Linear(2, 2)
    hooked.register_forward_hook(lambda *_: None)
    for modules, cause in [
        ([nn.GELU()], r"model\[1\], a GELU"),
        ([nn.ReLU(), nn.Tanh()], "Tanh"),
        ([nn.Softmax(0)], "mixes rows"),
        ([nn.ReLU(), nn.BatchNorm1d(2)], "BatchNorm1d"),
        ([Doubled(2, 2)], "Doubled"),
        ([hooked], "hooks"),
        ([nn.Linear(3, 1)], "takes 3 inputs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            from_torch(nn.Sequential(nn.Linear(2, 2), *modules))
    for kind, cause in ("network", "kicks"), ("table classifier", "int main"), ("hasher", "hasher"):
        with pytest.raises(ValueError, match=cause):
            to_torch(fitted(kind)[0])


@pytest.mark.filterwarnings("ignore:The PyTorch model will train without")
@pytest.mark.parametrize("kind", ["classifier", "multilabel", "regressor", "poisson", "timestamps"])
def test_estimators_to_torch(torch, kind):
    model, rows = fitted(kind)
    expected = getattr(model, "predict_proba", model.predict)(rows).reshape(len(rows), -1)
    assert_agree(to_torch(model)(torch.tensor(rows)).detach().numpy() - expected.mean(), expected - expected.mean())


def test_a_network_comes_back_from_torch(torch):
    layers = [Layer(9, "silu", [Gaussian(0.1), Dropout(0.4, rescale=False)]), Layer(3, "softmax")]
    network = Network(5, layers, Dropout(0.2), seed=0)
    with pytest.warns(UserWarning, match="gaussian"):
        module = to_torch(network)
    assert [type(part).__name__ for part in module] == ["Dropout", "Linear", "SiLU", "Dropout", "Linear", "Softmax"]
    assert_agree(from_torch(module).predict(X), network.predict(X))
