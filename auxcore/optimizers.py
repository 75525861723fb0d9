"""The optimizers' settings. Their arithmetic is fused into the backward pass and follows PyTorch's definitions.

``weight_decay`` is decoupled in all three: each step multiplies the weights, not the biases, by
``1 - learning_rate * weight_decay``.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from auxcore._checks import number

# aux_optimizer, beta1, beta2, epsilon, nesterov, weight decay
Update = tuple[int, float, float, float, bool, float]
STORE_GRADIENT: Update = (0, 0.0, 0.0, 0.0, False, 0.0)
_SMALLEST_EPSILON = 1e-18  # its square must be a normal float32


def _check(optimizer: Optimizer, *fractions: str) -> None:
    number("The learning rate", optimizer.learning_rate, above_low=True)
    number("weight_decay", optimizer.weight_decay)
    number("epsilon", getattr(optimizer, "epsilon", 1), _SMALLEST_EPSILON)
    for name in fractions:
        number(name, getattr(optimizer, name), below=1 - 2**-24)


@dataclass(frozen=True)
class SGD:
    learning_rate: float = 0.01
    momentum: float = 0.9
    nesterov: bool = True
    weight_decay: float = 0.0
    slots: ClassVar[int] = 1

    def __post_init__(self) -> None:
        _check(self, "momentum")

    def update(self) -> Update:
        return 1, self.momentum, 0.0, 0.0, self.nesterov, self.weight_decay


@dataclass(frozen=True)
class Adam:
    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    slots: ClassVar[int] = 2

    def __post_init__(self) -> None:
        _check(self, "beta1", "beta2")

    def update(self) -> Update:
        return 2, self.beta1, self.beta2, self.epsilon, False, self.weight_decay


@dataclass(frozen=True)
class Adadelta:
    learning_rate: float = 1.0
    rho: float = 0.95
    epsilon: float = 1e-6
    weight_decay: float = 0.0
    slots: ClassVar[int] = 2

    def __post_init__(self) -> None:
        _check(self, "rho")

    def update(self) -> Update:
        return 3, self.rho, 0.0, self.epsilon, False, self.weight_decay


Optimizer = SGD | Adam | Adadelta
OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "adam": Adam, "adadelta": Adadelta}
