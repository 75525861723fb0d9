"""The description of one layer."""

from __future__ import annotations

from auxcore._checks import one_of, whole_number
from auxcore.noise import Noise, as_stack

ACTIVATIONS = ("identity", "relu", "sigmoid", "tanh", "silu", "exp", "softmax")  # in the order of aux_activation
HIDDEN_ACTIVATIONS = ACTIVATIONS[:5]
MAX_UNITS = 2**27


class Layer:
    """``units`` fully connected units. Additive noise comes first, then the activation, then dropout.

    ``activation`` is "identity", "relu", "sigmoid" (or "logistic"), "tanh" or "silu"; the output layer may also be
    "softmax" or "exp". ``noise`` is an auxiliary neuron or a list of them.
    """

    def __init__(self, units: int, activation: str = "relu", noise: Noise = None) -> None:
        self.units = whole_number("A layer's number of units", units, high=MAX_UNITS)
        self.activation = one_of("activation", "sigmoid" if activation == "logistic" else activation, ACTIVATIONS)
        self.noise = as_stack(noise)

    def __repr__(self) -> str:
        noise = f", noise={list(self.noise)}" if self.noise else ""
        return f"Layer({self.units}, {self.activation!r}{noise})"
