"""Marginalized dropout against the enumeration of every mask."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from auxcore import Dropout, Layer, Network, marginalized_loss, marginalized_loss_and_grad
from auxcore._core import runtime


def enumerated(hidden, weights, bias, target, rate, sample_weight, rescale):
    """The ordinary loss and backpropagation under each of the 2^N masks, weighted by its probability."""
    masks = np.array(list(itertools.product([0.0, 1.0], repeat=len(rate))))
    chances = np.where(masks, 1 - rate, rate).prod(axis=1)
    gains = masks / (1 - rate) if rescale else masks
    kept = hidden * gains[:, None]
    errors = kept @ weights + bias - target
    slopes = 2 * errors * chances[:, None, None] * (sample_weight / sample_weight.sum())[:, None]
    return (
        (slopes * errors).sum() / 2,
        (slopes @ weights.T * gains[:, None]).sum(axis=0),
        np.einsum("mri,mrk->ik", kept, slopes),
        slopes.sum(axis=(0, 1)),
    )


def closed_form(hidden, weights, bias, target, rate):
    """For sizes that cannot be enumerated."""
    mean, spread = (1 - rate)[:, None] * weights, (rate * (1 - rate))[:, None] * weights
    errors, share = hidden @ mean + bias - target, 2 / len(hidden)
    return (
        (errors**2 + hidden**2 @ (spread * weights)).sum() / len(hidden),
        share * (errors @ mean.T + hidden * (spread * weights).sum(axis=1)),
        share * ((1 - rate)[:, None] * (hidden.T @ errors) + spread * (hidden**2).sum(axis=0)[:, None]),
        share * errors.sum(axis=0),
    )


def problem(rows, units, outputs):
    normal = np.random.default_rng(units).normal
    rate = np.random.default_rng(rows).uniform(0.05, 0.9, units)
    return (
        normal(size=(rows, units)),
        normal(size=(units, outputs)),
        2 + normal(size=outputs),
        normal(size=(rows, outputs)),
        rate,
    )


def rates_to_try(kind, rate, rescale):
    ends = np.where(np.arange(len(rate)) % 3 == 0, 0.0, rate)
    ends[-1] = ends[-1] if rescale else 1
    return {"per unit": rate, "ends": ends, "zero": 0 * rate, "highest": 0 * rate + (0.99 if rescale else 1)}[kind]


def assert_all_close(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        assert np.shape(got) == np.shape(wanted)
        assert_allclose(got, wanted, rtol=0, atol=tolerance * max(1, np.abs(wanted).max()))


@pytest.mark.parametrize(
    ("bias", "target", "keep", "exact"), [(0, 1, 0.5, 1.375), (1, 1, 0.5, 2.875), (1, 1, 1, 6.25), (2, 3, 0.25, 1.125)]
)
def test_known_values(bias, target, keep, exact):
    weights = np.array([1, 2, -0.5])
    assert marginalized_loss([[1, 1, 1]], weights, bias, [target], 1 - keep) == exact
    layers = [Layer(3, "identity", Dropout(1 - keep, rescale=False)), Layer(1, "identity")]
    network = Network(1, layers, weights=[(np.ones((1, 3)), np.zeros(3)), (weights[:, None], [bias])])
    assert network.loss_and_gradient([[1.0]], [target], marginalize=True)[0] == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("rescale", [False, True])
@pytest.mark.parametrize("kind", ["per unit", "ends", "zero", "highest"])
@pytest.mark.parametrize(("units", "outputs"), [(1, 1), (5, 3), (12, 2)])
def test_plain_arrays_equal_the_enumeration(units, outputs, kind, rescale):
    *arrays, rate = problem(6, units, outputs)
    rate, weight = rates_to_try(kind, rate, rescale), np.arange(6.0)
    result = marginalized_loss_and_grad(*arrays, rate, sample_weight=weight, rescale=rescale)
    assert_all_close(result, enumerated(*arrays, rate, weight, rescale), 1e-12)
    assert marginalized_loss(*arrays, rate, sample_weight=weight, rescale=rescale) == result[0]


@pytest.mark.parametrize("rescale", [False, True])
@pytest.mark.parametrize("kind", ["per unit", "ends", "zero", "highest"])
@pytest.mark.parametrize(("activation", "units", "outputs"), [("sigmoid", 12, 1), ("relu", 9, 3), ("tanh", 4, 6)])
def test_network_equals_the_enumeration(activation, units, outputs, kind, rescale, instruction_set):
    _, weights, bias, target, rate = problem(6, units, outputs)
    X, below, offset, _, _ = problem(6, 3, units)
    rate, weight, scores = rates_to_try(kind, rate, rescale), np.arange(6.0), X @ below + offset - 2
    hidden = {"sigmoid": 1 / (1 + np.exp(-scores)), "relu": np.maximum(scores, 0), "tanh": np.tanh(scores)}[activation]
    slope = {"sigmoid": hidden * (1 - hidden), "relu": scores > 0, "tanh": 1 - hidden**2}[activation]
    loss, d_hidden, d_weights, d_bias = enumerated(hidden, weights, bias, target, rate, weight, rescale)
    layers = [Layer(units, activation, Dropout(rate, rescale)), Layer(outputs, "identity")]
    network = Network(3, layers, weights=[(below, offset - 2), (weights, bias)])
    value, (first, second) = network.loss_and_gradient(X, target, weight, marginalize=True)
    d_scores = d_hidden * slope
    assert_all_close((value, *first, *second), (loss, X.T @ d_scores, d_scores.sum(axis=0), d_weights, d_bias), 3e-5)


@pytest.mark.parametrize("rescale", [False, True])
@pytest.mark.parametrize("depth", [1, 2])
def test_the_sampled_path_converges_to_the_marginalized_one(depth, rescale):
    X, _, _, target, _ = problem(4, 3, 2)
    hidden = Layer(10, "tanh", Dropout(np.linspace(0.1, 0.7, 10), rescale))
    network = Network(3, [*[hidden] * depth, Layer(2, "identity")], seed=0)
    network.set_weights([(3 * weights, bias + 0.5) for weights, bias in network.get_weights()])

    def mean_of(copies, marginalize, step=0):
        batch = np.tile(X, (copies, 1)), np.tile(target, (copies, 1))
        loss, gradient = network.loss_and_gradient(*batch, marginalize=marginalize, step=step)
        return np.concatenate([[loss], *(part.ravel() for layer in gradient for part in layer)])

    exact = mean_of(20_000, True, step=9)
    few, many = (np.linalg.norm(mean_of(copies, False) - exact) / np.linalg.norm(exact) for copies in (10, 20_000))
    assert many < min(0.02, few / 8)


@pytest.mark.parametrize("shape", [(1, 40_003, 1), (3, 1500, 2), (64, 17, 1), (5001, 33, 3), (333, 1100, 2)])
def test_large_shapes_on_any_thread_count(shape):
    arrays = problem(*shape)
    alone = marginalized_loss_and_grad(*arrays, n_threads=1)
    assert_all_close(alone, closed_form(*arrays), 1e-12)
    for threads in (2, 7):
        with runtime.override(threads=threads):
            for got, wanted in zip(marginalized_loss_and_grad(*arrays), alone, strict=True):
                assert_array_equal(got, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "layout", [np.asfortranarray, lambda a: np.flip(np.flip(a).copy()), lambda a: a.repeat(2, -1)[..., ::2]]
)
def test_any_layout_is_read_in_double_precision(dtype, layout):
    arrays = [layout(array.astype(dtype)) for array in problem(70, 600, 2)]
    for array in arrays:
        array.flags.writeable = False
    loss, *gradients = marginalized_loss_and_grad(*arrays)
    wanted_loss, *wanted = closed_form(*(array.astype(np.float64) for array in arrays))
    assert loss == pytest.approx(wanted_loss, rel=1e-13)
    assert {gradient.dtype for gradient in gradients} == {np.dtype(dtype)}
    assert_all_close(gradients, wanted, 1e-7)


def test_gradients_are_shaped_like_their_arguments():
    hidden, weights, _, target, _ = problem(5, 4, 2)
    flat = marginalized_loss_and_grad(hidden, weights[:, 0], 1.5, target[:, 0], 0.25)
    assert [np.shape(part) for part in flat] == [(), (5, 4), (4,), ()]
    shared = marginalized_loss_and_grad(hidden, weights, 1.5, target, 0.25)[3]
    assert shared == pytest.approx(closed_form(hidden, weights, 1.5, target, np.full(4, 0.25))[3].sum())


def test_a_large_offset_cancels_nothing():
    hidden, weights = np.full((1, 3), 1e-4), [1, 2, -0.5]
    assert marginalized_loss(hidden, weights, 1e12, [1e12], 0.5) == pytest.approx(2.875e-8, rel=1e-14)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": np.ones(3)}, "hidden must have shape"),
        ({"hidden": np.ones((0, 3))}, "hidden must have shape"),
        ({"hidden": np.full((2, 3), np.nan)}, "hidden contains NaN"),
        ({"hidden": np.full((2, 3), 1j)}, "real numbers"),
        ({"hidden": np.full((2, 3), 1e30, np.float32), "weights": np.full(3, 1e30)}, "overflows"),
        ({"weights": np.ones(4)}, "weights must have shape"),
        ({"weights": np.ones((3, 2))}, "target must have shape"),
        ({"bias": [0, 0]}, "bias must have shape"),
        ({"target": [0, np.inf]}, "target contains NaN or infinity"),
        ({"drop_rate": [0.5, 0.5]}, "drop_rate must have shape"),
        *[({"drop_rate": rate}, "from 0 to 1") for rate in (-0.1, 1.1, np.nan)],
        ({"drop_rate": 1, "rescale": True}, "needs rescale=False"),
        *[({"sample_weight": weight}, "sample_weight must") for weight in ([0, 0], [1, -1], [1, np.nan], [1])],
        ({"n_threads": 0}, "n_threads"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"hidden": np.ones((2, 3)), "weights": np.ones(3), "bias": 0, "target": np.ones(2), "drop_rate": 0.5}
    with pytest.raises(ValueError, match=message):
        marginalized_loss_and_grad(**arguments | change)


def test_only_numpy_is_imported():
    code = "import sys, auxcore; auxcore.marginalized_loss([[1]], [1], 0, [1], 0.5); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in modules
    assert not {"sklearn", "scipy", "pandas"} & set(modules)
