"""Checks of scalar arguments, with messages that name the argument."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def whole_number(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, low: float = 0, below: float = math.inf, *, above_low: bool = False) -> float:
    if not isinstance(value, Real) or not low <= float(value) < below or (above_low and value == low):
        bounds = f"{'above' if above_low else 'of at least'} {low:g}" + (f" and below {below:g}" * (below < math.inf))
        raise ValueError(f"{name} must be a finite number {bounds}, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
