"""Cho's auxiliary stochastic neuron: unit j gets ``r_j * u_j`` added before its activation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._checks import one_of
from auxcore._core.runtime import MAX_STACK
from auxcore.schedules import Schedule, check_schedule

KINDS = ("dropout", "bernoulli", "gaussian", "uniform")  # in the order of aux_noise_kind


class UnitNoise(NamedTuple):
    """The fields of ``aux_noise``, each with an entry per unit."""

    kind: int
    weight: NDArray[np.float64]
    rate: NDArray[np.float64] | None
    mean_gain: NDArray[np.float64] | None


def _per_unit(name: str, values: ArrayLike) -> NDArray[np.float64]:
    try:
        array = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number or a list with one number per unit, not {values!r}.") from None
    array.flags.writeable = False
    return array


class AuxiliaryNeuron:
    """Noise ``r * u``, with ``r`` drawn afresh for each row, unit and pass.

    Parameters
    ----------
    distribution : {"bernoulli", "gaussian", "uniform"}
        ``r`` is 1 with probability ``rate`` and otherwise 0; standard normal; or uniform on (-1, 1).
    u : number, or one per unit
        The fixed weight. ``-inf`` with a Bernoulli ``r`` is dropout: the unit is exactly 0, whatever its activation.
    rate : number, or one per unit
        For a Bernoulli ``r`` only.
    schedule : name or function, optional
        A factor on a finite ``u``, given the progress of training from 0 to 1.
    rescale : bool or None
        For dropout only; see `Dropout`.

    Values are checked when a `Network` takes the noise, so that the error can name the layer.
    """

    def __init__(
        self,
        distribution: str,
        u: ArrayLike,
        rate: ArrayLike | None = None,
        *,
        schedule: Schedule = None,
        rescale: bool | None = True,
    ) -> None:
        self.distribution = one_of("distribution", distribution, KINDS[1:])
        if (rate is None) == (distribution == "bernoulli"):
            raise ValueError("A Bernoulli auxiliary neuron needs a rate, and no other kind takes one.")
        self.u = _per_unit("u", u)
        self.rate = None if rate is None else _per_unit("rate", rate)
        self.schedule = check_schedule(schedule)
        self.rescale = None if rescale is None else bool(rescale)
        if self.is_dropout and schedule is not None:
            raise ValueError("Dropout's u is -inf, which a schedule cannot scale.")

    @property
    def is_dropout(self) -> bool:
        return self.distribution == "bernoulli" and bool(np.isneginf(self.u).all())

    @property
    def is_silent(self) -> bool:
        """Whether the noise changes nothing."""
        return not self.u.any() or (self.rate is not None and not self.rate.any())

    def for_units(self, units: int, where: str) -> UnitNoise:
        """Checks the values against a layer, named by ``where``, and spreads them over its units."""
        for name, values in (("u", self.u), ("rate", self.rate)):
            if values is not None and values.shape not in ((), (units,)):
                raise ValueError(f"The noise on {where} has a {name} of shape {values.shape}, for {units} units.")
        rate = None if self.rate is None else np.broadcast_to(self.rate, units)
        if rate is not None and not (valid := (rate >= 0) & (rate <= 1)).all():
            raise ValueError(f"The rate on {where} must lie from 0 to 1, not {rate[~valid][0]}.")
        if rate is not None and self.is_dropout:
            if not self.rescale:
                return UnitNoise(0, np.ones(units), rate, None if self.rescale is None else 1 - rate)
            if (rate.astype(np.float32) == 1).any():
                raise ValueError(f"A dropout rate of 1 on {where} needs rescale=False: kept units cannot be scaled up.")
            return UnitNoise(0, 1 / (1 - rate), rate, None)
        if not (np.abs(self.u) <= np.finfo(np.float32).max).all():
            raise ValueError(f"The noise on {where} needs a finite u (or -inf for every unit, which is dropout).")
        if rate is None and (self.u < 0).any():
            raise ValueError(f"The noise on {where} has a negative standard deviation or width, {self.u.min()}.")
        return UnitNoise(KINDS.index(self.distribution), np.broadcast_to(self.u, units), rate, None)

    def __repr__(self) -> str:
        def show(values: Any) -> str:
            return np.array2string(values, threshold=6, separator=", ")

        if self.is_dropout:
            return f"Dropout({show(self.rate)}{'' if self.rescale else f', rescale={self.rescale}'})"
        rate = "" if self.rate is None else f", rate={show(self.rate)}"
        schedule = "" if self.schedule is None else f", schedule={self.schedule!r}"
        return f"AuxiliaryNeuron({self.distribution!r}, {show(self.u)}{rate}{schedule})"


class Dropout(AuxiliaryNeuron):
    """Sets each unit to 0 with probability ``rate``, a number or one per unit.

    With ``rescale=True``, kept units are divided by ``1 - rate`` in training. ``rescale=False`` is the paper's rule:
    nothing is scaled in training, and units are multiplied by ``1 - rate`` at prediction. ``rescale=None`` scales at
    neither time: that is masking, for a network whose inputs will arrive with parts blanked out.
    """

    def __init__(self, rate: ArrayLike, rescale: bool | None = True) -> None:
        super().__init__("bernoulli", -np.inf, rate, rescale=rescale)


class Gaussian(AuxiliaryNeuron):
    """Adds Gaussian noise of standard deviation ``std``, a number or one per unit, before the activation."""

    def __init__(self, std: ArrayLike, schedule: Schedule = None) -> None:
        super().__init__("gaussian", std, schedule=schedule)


Noise = AuxiliaryNeuron | Sequence[AuxiliaryNeuron] | None


def as_stack(noise: Noise) -> tuple[AuxiliaryNeuron, ...]:
    stack = () if noise is None else tuple(noise) if isinstance(noise, Sequence) else (noise,)
    if not all(isinstance(neuron, AuxiliaryNeuron) for neuron in stack):
        raise TypeError(f"noise must be Dropout, Gaussian, an AuxiliaryNeuron or a list of them, not {noise!r}.")
    if len(stack) > MAX_STACK:
        raise ValueError(f"At most {MAX_STACK} noises can be stacked on one layer, not {len(stack)}.")
    return stack
