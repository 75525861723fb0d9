"""Which values a sweep tries."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from auxcore._checks import one_of

Point = tuple[float, ...]

# The standard deviations are the paper's: variances from 1e-5 to 1.
DEFAULT_BOUNDS = {"dropout": (0.0, 0.9), "noise_std": (10**-2.5, 1.0)}


@dataclass(frozen=True)
class Space:
    """One value of the parameter ``over`` for each hidden layer, after one for the input if that is included."""

    over: str
    hidden_layer_sizes: tuple[int, ...]
    include_input: bool

    def __post_init__(self) -> None:
        one_of("over", self.over, DEFAULT_BOUNDS)
        if not self.names:
            raise ValueError("There is no hidden layer to sweep. Add one, or include the input.")

    @property
    def names(self) -> list[str]:
        hidden = [f"{self.over}_{layer + 1}" for layer in range(len(self.hidden_layer_sizes))]
        return [f"input_{self.over}"] * self.include_input + hidden

    def parameters(self, point: Point) -> dict[str, Any]:
        """A point as arguments of the estimator, with the layers that it is meant for."""
        values = {f"input_{self.over}": point[0], self.over: point[1:]} if self.include_input else {self.over: point}
        return {"hidden_layer_sizes": self.hidden_layer_sizes, **values}

    def draw(self, n_trials: int, bounds: Any, seed: int, rescale: bool) -> list[Point]:
        """Uniform rates, or log-uniform noise levels. A longer sweep starts with the points of a shorter one."""
        limits = self._checked("bounds", DEFAULT_BOUNDS[self.over] if bounds is None else bounds, rescale)
        if limits.shape != (2,) or not limits[0] < limits[1]:
            raise ValueError(f"bounds must be a low value and a higher one, not {bounds!r}.")
        low, high = limits
        if self.over == "noise_std" and low == 0:
            raise ValueError("Noise levels are drawn on a log scale, so their bounds must be above 0.")
        shares = np.random.default_rng(seed).random((n_trials, len(self.names)))
        values = low + (high - low) * shares if self.over == "dropout" else low * (high / low) ** shares
        # Six digits read well, and hide the last bit of a power, which may differ between machines.
        return [tuple(float(f"{value:.6g}") for value in row) for row in values]

    def given(self, points: Any, rescale: bool) -> list[Point]:
        values = self._checked("points", points, rescale)
        if values.ndim != 2 or not len(values) or values.shape[1] != len(self.names):
            raise ValueError(f"points must be a list of trials, each with a value for {', '.join(self.names)}.")
        return [tuple(row) for row in values.tolist()]

    def _checked(self, name: str, given: Any, rescale: bool) -> Any:
        try:
            values = np.array(given, np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must hold numbers, in rows of one length, not {given!r}.") from None
        valid, rule = np.isfinite(values) & (values >= 0), "finite standard deviations of at least 0"
        if self.over == "dropout":
            valid &= values < 1 if rescale else values <= 1
            rule = "rates from 0 to 1" + " (1 itself needs rescale=False)" * rescale
        if not valid.all():
            raise ValueError(f"{name} must hold {rule}, not {values[~valid][0]}.")
        return values
