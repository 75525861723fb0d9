"""Decides how many levels each category of a table keeps."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from auxcore.tables.kinds import MANY_LEVELS, CategoryColumn, Column


def within_budget(columns: list[Column], max_levels: int, refit: Callable[[int, int], Column]) -> list[Column]:
    """Trims the largest categories to one size, so that the table has at most ``max_levels`` levels.

    None is trimmed below MANY_LEVELS. ``refit`` takes a column's position and the most levels that it may keep.
    """
    sizes = np.array([len(column.levels) if isinstance(column, CategoryColumn) else 0 for column in columns])
    caps = range(MANY_LEVELS + 1, sizes.max() + 1)
    cap = MANY_LEVELS + bisect_right(caps, max_levels, key=lambda cap: np.minimum(sizes, cap).sum())
    return [refit(index, cap) if sizes[index] > cap else column for index, column in enumerate(columns)]
