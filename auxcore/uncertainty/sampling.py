"""What a network's own noise does to its outputs, summed block by block so that memory does not grow with samples.

All rows get the same fixed masks, so a row's answer does not depend on the rows around it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from auxcore._checks import whole_number
from auxcore._core.matrix import Matrix
from auxcore.network import Network

Floats = NDArray[np.float64]
N_SAMPLES = 64
TINY = 1e-300


class ClassUncertainty(NamedTuple):
    """Monte Carlo summaries of a classifier. Entropies are in nats, and a multi-label model has one for each label."""

    probabilities: Floats
    most_frequent_class: NDArray[Any]
    entropy: Floats
    mutual_information: Floats


def _has_linear_output(network: Network) -> bool:
    return network.layers[-1].activation == "identity"


def samples_needed(network: Network, n_samples: int = N_SAMPLES) -> int:
    """One, if there is no noise but the last hidden layer's dropout under a linear output, which has a closed form."""
    whole_number("n_samples", n_samples, low=2)
    closed_form_at = len(network.layers) - 1 if _has_linear_output(network) and len(network.layers) > 1 else None
    is_sampled = (
        not (neuron.is_silent or (neuron.is_dropout and position == closed_form_at))
        for position, stack in enumerate(network.noise_stacks)
        for neuron in stack
    )
    return n_samples if any(is_sampled) else 1


def _sum_in_order(samples: NDArray[Any]) -> Floats:
    """NumPy's own order of summing depends on the number of rows."""
    total = np.zeros(samples.shape[1:])
    for sample in samples:
        total += sample
    return total


def model_variance(network: Network, X: Matrix, near_mean: Floats, n_samples: int = N_SAMPLES) -> Floats:
    """Each output's variance under the network's noise. Sums are taken about ``near_mean``, against cancellation."""
    count, closed_form = samples_needed(network, n_samples), _has_linear_output(network)
    within, shifts, squares = np.zeros((3, *near_mean.shape))
    for rows, block in network.sample_blocks(X, count, seed=0, shared_masks=True, with_variance=closed_form):
        if closed_form:
            block, variances = block
            within[rows] += _sum_in_order(variances)
        deviations = block - near_mean[rows]
        shifts[rows] += _sum_in_order(deviations)
        squares[rows] += _sum_in_order(deviations**2)
    return np.asarray(within / count + np.maximum(squares - shifts**2 / count, 0) / max(count - 1, 1))


def class_uncertainty(network: Network, X: Matrix, n_samples: int = N_SAMPLES, seed: int = 0) -> ClassUncertainty:
    """For softmax or sigmoid outputs. Classes are numbers; a tie in votes goes to the likelier class."""
    count, outputs = samples_needed(network, n_samples), network.layers[-1].units
    exclusive = network.layers[-1].activation == "softmax"

    def entropy(p: Floats) -> Floats:
        terms = -p * np.log(np.maximum(p, TINY))
        return np.asarray(terms.sum(axis=-1) if exclusive else terms - (1 - p) * np.log(np.maximum(1 - p, TINY)))

    probabilities, votes = np.zeros((X.n_rows, outputs)), np.zeros((X.n_rows, outputs))
    mean_entropy = np.zeros(X.n_rows if exclusive else probabilities.shape)
    for rows, block in network.sample_blocks(X, count, seed=seed, shared_masks=True):
        probabilities[rows] += _sum_in_order(block)
        mean_entropy[rows] += _sum_in_order(entropy(block.astype(np.float64)))
        winners = block.argmax(axis=2, keepdims=True) == np.arange(outputs) if exclusive else block > 0.5
        votes[rows] += winners.sum(axis=0)
    probabilities /= count
    votes += probabilities / 2
    total = entropy(probabilities)
    return ClassUncertainty(
        probabilities,
        votes.argmax(axis=1) if exclusive else (votes > count / 2 + 0.25).astype(np.int64),
        total,
        np.maximum(total - mean_entropy / count, 0),
    )
