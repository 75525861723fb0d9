"""The cuts between threads follow their speeds, and their copies the cores' distance. No result may follow either."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from auxcore import Adam, Dropout, Gaussian, Layer, Network, Trainer
from auxcore._core import runtime

# Inputs, widths, the batch's rows, and the share of inputs that are not zero.
SHAPES = {
    "panels and inputs": (70, [800, 770, 5], 120, 1),
    "a thin layer in groups of inputs": (70, [1100, 4], 9, 1),
    "a thin layer by inputs": (20, [210, 3], 9, 1),
    "groups of panels": (30, [20, 16_500], 9, 1),
    "postponed updates": (1100, [800, 70, 3], 5, 0.02),
    "postponed updates by inputs": (3000, [100, 3], 5, 0.01),
    "activations too large to copy": (8, [9, 9000, 600], 130, 1),
}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("activation", "noise"), [("relu", Dropout(0.5)), ("tanh", Gaussian(0.1))], ids=str)
@pytest.mark.parametrize("shape", SHAPES)
def test_cuts_that_move_at_every_step_change_no_bit(shape, activation, noise, form):
    inputs, (*hidden, outputs), batch_size, density = SHAPES[shape]
    random, rows = np.random.default_rng(0), 5 * batch_size + 2
    X = form(random.random((rows, inputs), np.float32) * (random.random((rows, inputs)) < density))

    def trained(threads):
        layers = [Layer(units, activation, noise) for units in hidden] + [Layer(outputs, "softmax")]
        network = Network(inputs, layers, seed=0)
        with runtime.override(threads=threads, make_up_timings=True):
            trainer = Trainer(network, Adam(weight_decay=0.1), batch_size=batch_size, average_weights=True)
            history = trainer.fit(X, np.arange(rows) % outputs, epochs=2)
        return np.concatenate([history.loss, *(array.ravel() for pair in network.get_weights() for array in pair)])

    alone = trained(1)
    for threads in (2, 3, 4):
        assert_array_equal(trained(threads), alone)
