"""Each kernel's time on one thread, through the smallest network that it dominates: pytest bench/test_kernels.py"""

import numpy as np
import pytest
from scipy import sparse

from auxcore import AuxiliaryNeuron, ColumnTransform, Dropout, Examples, Gaussian, Layer, Network, Trainer
from auxcore._core import runtime

ROWS, UNITS, STEPS = 128, 1024, 16
NOISES = {"none": None, "dropout": Dropout(0.5), "gaussian": Gaussian(1), "uniform": AuxiliaryNeuron("uniform", 1)}

pytestmark = pytest.mark.benchmark(max_time=0.2)


@pytest.fixture(autouse=True)
def one_thread_and_a_table_per_test(request, benchmark):
    benchmark.group = request.node.originalname
    with runtime.override(threads=1):
        yield


def cells(rows, columns, density=1.0):
    random = np.random.default_rng(0)
    return random.random((rows, columns), np.float32) * (random.random((rows, columns)) < density)


def wide_layer(activation="identity", noise=None):
    """So few inputs and outputs that the hidden layer's epilogue is most of the work."""
    return Network(1, [Layer(4 * UNITS, activation, noise), Layer(1, "identity")], seed=0)


def time_steps(benchmark, optimizer="adam", density=1.0, **options):
    """The second layer passes its gradient back, and dropout sets its input's density."""
    layers = [Layer(UNITS, "tanh", Dropout(1 - density)), Layer(UNITS, "tanh"), Layer(10, "softmax")]
    trainer = Trainer(Network(16, layers, seed=0), optimizer, **({"batch_size": ROWS} | options))
    rows = STEPS * trainer.batch_size
    benchmark(trainer.fit, Examples(cells(rows, 16), np.arange(rows) % 10))


@pytest.mark.parametrize("instruction_set", runtime.instruction_sets())
def test_dense_tile(benchmark, instruction_set):
    with runtime.override(instruction_set, "dense", threads=1):
        benchmark(Network(UNITS, [Layer(UNITS)], seed=0).predict, cells(ROWS, UNITS))


@pytest.mark.parametrize("tiles", ["dense", "sparse", "auto"])
@pytest.mark.parametrize("density", [0.05, 0.2, 0.5])
def test_forward(benchmark, tiles, density):
    with runtime.override(tiles=tiles, threads=1):
        benchmark(Network(UNITS, [Layer(UNITS)], seed=0).predict, cells(ROWS, UNITS, density))


@pytest.mark.parametrize("tiles", ["dense", "sparse", "auto"])
@pytest.mark.parametrize("density", [0.05, 0.2, 0.5])
def test_training_steps(benchmark, tiles, density):
    with runtime.override(tiles=tiles, threads=1):
        time_steps(benchmark, density=density)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adadelta"])
def test_update(benchmark, optimizer):
    time_steps(benchmark, optimizer, batch_size=4)


@pytest.mark.parametrize("options", [{}, {"max_norm": 0.5}, {"average_weights": True}], ids=str)
def test_after_the_update(benchmark, options):
    time_steps(benchmark, batch_size=4, **options)


@pytest.mark.parametrize("noise", NOISES)
def test_noise(benchmark, noise):
    benchmark(wide_layer(noise=NOISES[noise]).sample, cells(ROWS, 1), 1)


@pytest.mark.parametrize("activation", ["identity", "relu", "sigmoid", "tanh", "silu"])
def test_activation(benchmark, activation):
    benchmark(wide_layer(activation).predict, cells(ROWS, 1))


@pytest.mark.parametrize("output", ["identity", "softmax", "sigmoid", "exp"])
def test_loss(benchmark, output):
    trainer = Trainer(Network(1, [Layer(UNITS, output)], seed=0))
    benchmark(trainer.evaluate, Examples(cells(ROWS, 1), cells(ROWS, UNITS)))


@pytest.mark.parametrize("layout", [np.float32, np.float64, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("scaled", [False, True])
def test_gather(benchmark, layout, scaled):
    transform = ColumnTransform(UNITS, scale=2) if scaled else None
    network = Network(UNITS, [Layer(1)], seed=0, transform=transform)
    benchmark(network.predict, layout(cells(8 * ROWS, UNITS, 0.1)))
