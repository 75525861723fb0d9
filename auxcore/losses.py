"""Losses. Each is summed over a row's outputs and averaged over rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from auxcore._checks import number, one_of

# In the order of aux_loss_kind. The last three are computed from the raw scores of the output that they need.
LOSSES = ("squared", "huber", "quantile", "softmax_cross_entropy", "binary_cross_entropy", "poisson")
_OUTPUT_OF = {"softmax_cross_entropy": "softmax", "binary_cross_entropy": "sigmoid", "poisson": "exp"}
_TARGET_RANGE = {"softmax_cross_entropy": (0, np.inf), "binary_cross_entropy": (0, 1), "poisson": (0, np.inf)}


@dataclass(frozen=True)
class Loss:
    """A loss by name, with its options.

    - "squared": ``(y - t)**2``, with no factor of a half.
    - "huber": ``(y - t)**2 / 2`` up to an error of ``delta``, and linear beyond.
    - "quantile": the pinball loss at ``quantile``.
    - "softmax_cross_entropy": against class numbers, or non-negative rows that need not sum to 1.
    - "binary_cross_entropy": against targets from 0 to 1.
    - "poisson": half the deviance, for an "exp" output.

    ``delta`` and ``quantile`` are numbers, or tuples with one per output. ``label_smoothing`` is for cross-entropies.
    """

    name: str
    delta: float | tuple[float, ...] = 1.0
    quantile: float | tuple[float, ...] = 0.5
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        one_of("loss", self.name, LOSSES)
        number("label_smoothing", self.label_smoothing, below=1)
        if self.label_smoothing and not self.name.endswith("cross_entropy"):
            raise ValueError(f"label_smoothing is for cross-entropies, not the {self.name} loss.")
        for delta in np.ravel(self.delta).tolist():
            number("delta", delta, above_low=True)
        for quantile in np.ravel(self.quantile).tolist():
            number("quantile", quantile, below=1, above_low=True)

    @property
    def takes_raw_scores(self) -> bool:
        return self.name in _OUTPUT_OF

    @property
    def target_range(self) -> tuple[float, float]:
        return _TARGET_RANGE.get(self.name, (-np.inf, np.inf))

    @property
    def parameter(self) -> float | tuple[float, ...]:
        return self.delta if self.name == "huber" else self.quantile


def loss_for(activation: str, loss: Loss | str | None, marginalize: bool = False) -> Loss:
    """The loss that was asked for, if it suits the output's activation, or else the usual one for that output."""
    if loss is None:
        loss = next((name for name, output in _OUTPUT_OF.items() if output == activation), "squared")
    loss = loss if isinstance(loss, Loss) else Loss(loss)
    if _OUTPUT_OF.get(loss.name, activation) != activation:
        raise ValueError(
            f"The {loss.name} loss needs the output activation {_OUTPUT_OF[loss.name]!r}, not {activation!r}."
        )
    if activation == "softmax" and not loss.takes_raw_scores:
        raise ValueError(f"A softmax output is trained with softmax_cross_entropy, not the {loss.name} loss.")
    if marginalize and (loss.name, activation) != ("squared", "identity"):
        raise ValueError(
            "Dropout can be marginalized only out of the squared error of a linear output, where the mean and the "
            f"variance determine the expected loss; this is the {loss.name} loss of a {activation} output."
        )
    return loss
