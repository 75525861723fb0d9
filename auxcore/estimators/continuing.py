"""Training on with `warm_start` or `partial_fit`: a changed parameter either takes effect or is refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from auxcore._rows import row_blocks
from auxcore._weights import weights_of
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.losses import loss_for
from auxcore.network import Network
from auxcore.noise import AuxiliaryNeuron
from auxcore.training import Trainer, average_decay


def refuse_changes(then: dict[str, Any], now: dict[str, Any], network: Network, layers: Sequence[Layer]) -> None:
    for name, value in (_structure(network.layers) | then).items():
        if (new := (_structure(layers) | now)[name]) != value:
            raise ValueError(
                f"{name} cannot change from {value!r} to {new!r} while training continues. "
                "Set it back, or start again with fit and warm_start=False."
            )


def _structure(layers: Sequence[Layer]) -> dict[str, Any]:
    return {
        "hidden_layer_sizes": tuple(layer.units for layer in layers[:-1]),
        "activation": tuple(layer.activation for layer in layers),
    }


def is_same(
    trainer: Trainer, layers: Sequence[Layer], input_noise: Sequence[AuxiliaryNeuron], settings: dict[str, Any]
) -> bool:
    """Whether the trainer and its network already have this noise and these settings."""
    settings = settings | {"loss": loss_for(layers[-1].activation, settings["loss"])}
    settings["average_weights"] = average_decay(settings["average_weights"])
    stacks = zip(trainer.network.noise_stacks, [input_noise, *(layer.noise for layer in layers)], strict=True)
    return all(getattr(trainer, name) == value for name, value in settings.items()) and all(
        len(old) == len(new) and all(map(_is_same_neuron, old, new)) for old, new in stacks
    )


def _is_same_neuron(old: AuxiliaryNeuron, new: AuxiliaryNeuron) -> bool:
    return all(np.array_equal(value, getattr(new, name)) for name, value in vars(old).items())


def weigh_against_earlier(examples: Examples, weight: Any, count: int, mean: float) -> tuple[int, float]:
    """Normalises weights over all the rows so far, not one call's, in which a lone row would always weigh 1.

    ``count`` and ``mean`` describe the earlier rows. Returns them with these rows included.
    """
    shares = ((weights_of(weight, rows) / examples.n_rows).sum() for rows in row_blocks(examples.row_numbers()))
    own_mean = 1.0 if weight is None else float(sum(shares))
    count += examples.n_rows
    mean += (own_mean - mean) * (examples.n_rows / count)
    if mean and (factor := np.float32(own_mean / mean)) != 1:
        if examples.sample_weight is None:
            examples.sample_weight = np.ones(examples.X.n_rows, np.float32)
        examples.sample_weight *= factor
    return count, mean


def carry_over(old: Trainer, new: Trainer) -> None:
    """The optimizer's state and the noise's counters. An average that is new starts from the present weights."""
    state, earlier = new.get_state(), old.get_state()
    new.set_state({name: earlier.get(name, array) for name, array in state.items()})
    new.network.samples_drawn = old.network.samples_drawn
