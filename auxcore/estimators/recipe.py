"""What an estimator's parameters come to once every "auto" is settled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from auxcore._checks import one_of, whole_number
from auxcore.layers import Layer
from auxcore.noise import AuxiliaryNeuron, Dropout, Gaussian
from auxcore.optimizers import OPTIMIZERS, Adam, Optimizer
from auxcore.schedules import Schedule


@dataclass(frozen=True)
class Recipe:
    """The defaults here are the plain net. A field named like a parameter gives way to any value but "auto"."""

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    dropout: Any = 0.0
    noise_std: Any = 0.0
    input_dropout: Any = 0.0
    input_noise_std: Any = 0.0
    learning_rate_init: float | None = None
    batch_size: int = 128
    max_iter: int = 200
    early_stopping: bool = False
    n_iter_no_change: int | None = 10
    schedule: Schedule = None
    weight_decay: float = 0.0
    max_norm: float | None = None
    average_weights: bool | float = False
    label_smoothing: float = 0.0
    scoring: Any = None
    n_bins: int = 0
    column_decay: float = 0.0  # as a multiple of weight_decay, so that turning that off turns off both
    steady_rate: float | None = None  # takes the place of learning_rate_init where no schedule lowers it
    optimizer: Optimizer = Adam()  # noqa: RUF009 (it is frozen)

    @classmethod
    def plain(cls, solver: str) -> Recipe:
        return cls(optimizer=OPTIMIZERS[one_of("solver", solver, ["auto", *OPTIMIZERS])]())

    def overridden_by(self, parameters: dict[str, Any], partial: bool = False) -> Recipe:
        given = {field.name: parameters.get(field.name, "auto") for field in fields(self)}
        if self.steady_rate and is_auto(given["learning_rate_init"]):
            is_steady = partial or given["schedule"] in (None, "constant")
            given["learning_rate_init"] = self.steady_rate if is_steady else "auto"
        if given["early_stopping"] is True and is_auto(given["n_iter_no_change"]) and self.n_iter_no_change is None:
            given["n_iter_no_change"] = Recipe.n_iter_no_change  # Whoever asks for early stopping expects a stop.
        return replace(self, **{name: value for name, value in given.items() if not is_auto(value)})

    def build_optimizer(self) -> Optimizer:
        rate = self.optimizer.learning_rate if self.learning_rate_init is None else self.learning_rate_init
        return replace(self.optimizer, learning_rate=rate, weight_decay=self.weight_decay)

    def hidden_layers(self, rescale: bool) -> list[Layer]:
        sizes = listed_sizes(self.hidden_layer_sizes)
        stds, rates = _per_layer("noise_std", self.noise_std, sizes), _per_layer("dropout", self.dropout, sizes)
        return [
            Layer(whole_number("Each of hidden_layer_sizes", units), self.activation, noise_stack(std, rate, rescale))
            for units, std, rate in zip(sizes, stds, rates, strict=True)
        ]

    def input_noise(self, rescale: bool | None, column_of_input: Any, n_columns: int) -> list[AuxiliaryNeuron]:
        """A value given per column applies to every input that is made from that column."""
        std = _per_input("input_noise_std", self.input_noise_std, column_of_input, n_columns)
        rate = _per_input("input_dropout", self.input_dropout, column_of_input, n_columns)
        return noise_stack(std, rate, rescale)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def listed_sizes(sizes: Any) -> list[Any]:
    """``hidden_layer_sizes`` may be a single size. The entries are not checked."""
    return list(sizes) if np.iterable(sizes) and not isinstance(sizes, str) else [sizes]


def noise_stack(std: Any, rate: Any, rescale: bool | None) -> list[AuxiliaryNeuron]:
    """Gaussian noise, then dropout. A plain 0 is left out; an array is kept, so that its length is checked."""
    stack = [(Gaussian(std), std), (Dropout(rate, rescale), rate)]
    return [neuron for neuron, values in stack if np.ndim(values) or not neuron.is_silent]


def _per_input(name: str, values: Any, column_of_input: Any, n_columns: int) -> Any:
    shape = np.shape(values)
    if shape == (n_columns,):
        return np.asarray(values)[column_of_input]
    if shape not in ((), np.shape(column_of_input)):
        raise ValueError(f"{name} has shape {shape}. Give a number, or one for each of the {n_columns} columns.")
    return values


def _per_layer(name: str, values: Any, sizes: Sequence[int]) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        return [values] * len(sizes)
    entries = list(values)
    if len(entries) != len(sizes):
        raise ValueError(
            f"{name} has {len(entries)} entries for {len(sizes)} hidden layers. Give a number, or one entry for each "
            "hidden layer; an entry may be an array with a value for each unit."
        )
    return entries
