"""A network's prediction as plain layers, with all the noise folded in that can be. Exports start from these."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from auxcore.network import Network
from auxcore.noise import KINDS

KICK = KINDS.index("bernoulli")


class Kick(NamedTuple):
    """Adds ``u`` to a unit's score with probability ``rate``. A prediction averages the activation over both cases."""

    u: NDArray[np.float32]
    rate: NDArray[np.float32]


class PlainLayer(NamedTuple):
    weights: NDArray[np.float32]
    bias: NDArray[np.float32]
    activation: str
    kicks: list[Kick]


def plain_layers(network: Network) -> list[PlainLayer]:
    """Layers that turn ``network.inputs(X)`` into ``network.predict(X)``."""
    stacks = network.unit_noises()
    kicks = [
        [
            Kick((noise.weight * level).astype(np.float32), noise.rate.astype(np.float32))
            for noise, level in zip(stack, levels, strict=False)
            if noise.kind == KICK and noise.rate is not None
        ]
        for stack, levels in zip(stacks, network.noise_levels, strict=True)
    ]
    weights = network.get_weights(expected=True)
    if kicks[0]:  # The input has no activation, so its kicks have a mean, which later dropout scales.
        offset, remaining = np.zeros(network.n_inputs), iter(kicks[0])
        for noise in stacks[0]:
            if noise.kind == KICK:
                offset += np.prod(next(remaining), axis=0, dtype=np.float64)
            elif noise.mean_gain is not None:
                offset *= noise.mean_gain
        matrix, bias = network.get_weights()[0]
        weights[0] = weights[0][0], (bias + offset @ matrix).astype(np.float32)
    return [
        PlainLayer(matrix, bias, layer.activation, layer_kicks)
        for (matrix, bias), layer, layer_kicks in zip(weights, network.layers, kicks[1:], strict=True)
    ]
