"""Which rows a fit trains on, and which it holds out."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore._checks import number
from auxcore._class_numbers import ClassNumbers
from auxcore._rows import RowNumbers, Rows, all_rows, row_blocks, rows_where, shuffled_places, spans
from auxcore._weights import RowWeights

Strata = ClassNumbers | None


def weighted_rows(n_rows: int, weight: RowWeights | None) -> Rows:
    """A row of weight zero takes no part, in the scaling and the validation split either."""
    if weight is None:
        return all_rows(n_rows)
    rows = rows_where(np.concatenate([weight[span] != 0 for span in spans(n_rows)]))
    if not len(rows):
        raise ValueError("The weight is zero for every row; at least one sample_weight must be above zero.")
    return rows


def split(rows: Rows, strata: Strata, fraction: float, seed: int) -> tuple[Rows, RowNumbers | None]:
    """The sorted ``rows`` to train on, and those held out, if any. ``strata`` has a class number for every row of X."""
    fraction = number("validation_fraction", fraction, below=1, above_low=True)
    held = np.concatenate(_held_out(rows, strata, fraction, seed))
    if not len(held):
        return rows, None
    held.sort()
    is_kept = np.zeros(rows[-1:][0] + 1, bool)
    for block in row_blocks(rows):
        is_kept[block] = True
    is_kept[held] = False
    return rows_where(is_kept), held


def _held_out(rows: Rows, strata: Strata, fraction: float, seed: int) -> list[RowNumbers]:
    """A systematic sample of the shuffled rows, sorted by stratum. Every stratum keeps a row to train on.

    They are never really sorted: the strata's sizes tell what rank each row would get.
    """

    def held_before(ranks: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.floor(fraction * ranks + 1e-9))

    def is_held(ranks: NDArray[Any]) -> NDArray[np.bool_]:
        return held_before(ranks + 1) > held_before(ranks)

    order = shuffled_places(len(rows), seed)
    if strata is None:
        return [rows[order[span][is_held(np.arange(span.start, span.stop))]] for span in spans(len(order))]

    count = int(strata.max()) + 1
    sizes = np.asarray(sum(np.bincount(strata[block], minlength=count) for block in row_blocks(rows)))
    firsts = np.cumsum(sizes) - sizes
    n_held = held_before(firsts + sizes) - held_before(firsts)
    is_first_held = is_held(firsts) & (n_held < sizes)
    is_shown = n_held - (n_held == sizes) > 0
    sizes_of_absent = sizes * ~is_shown
    if is_shown.sum() == 1 and sizes_of_absent.max() > 1:  # One class alone would reward ignoring the others.
        is_first_held[sizes_of_absent.argmax()] = True

    held, next_ranks = [], firsts.copy()
    for span in spans(len(order)):
        block = rows[order[span]]
        block = block[np.argsort(strata[block], kind="stable")]
        own = strata[block]
        counts = np.bincount(own, minlength=count)
        next_ranks += counts
        ranks = np.arange(len(block)) + (next_ranks - np.cumsum(counts))[own]
        held.append(block[np.where(ranks == firsts[own], is_first_held[own], is_held(ranks))])
    return held
