"""Lays out the network's inputs: the scaled quantities in order, then missing flags, one-hot codes, tails and bins."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore.columns import ColumnTransform
from auxcore.tables.kinds import Column, NumberColumn
from auxcore.tables.scaling import LARGEST, SMALLEST, SortedColumns, dense_scaling, robust_spreads, sparse_spreads

CLIP = 4.0  # In spreads from the median.
MIN_TAIL_ROWS = 5  # Fewer rows past the clip could not train an input of their own.
_DEFAULTS = {"shift": 0.0, "scale": 1.0, "low": -np.inf, "high": np.inf, "fill": 0.0, "indicator": False}


@dataclass(frozen=True)
class Options:
    """See `TableEncoder.fit`."""

    standardize: bool
    clip: bool
    n_bins: int
    max_inputs: int
    partial: bool

    @property
    def limit(self) -> float:
        return CLIP if self.clip else np.inf


class _Inputs:
    """Collects groups of inputs."""

    def __init__(self) -> None:
        self.groups: list[dict[str, NDArray[Any]]] = []
        self.count = 0  # One-hot codes have a budget of their own, so that they do not crowd out the bins.

    def add(self, source: NDArray[np.intp], **fields: Any) -> None:
        fields = {"source": source, **_DEFAULTS, **fields}
        self.groups.append({name: np.broadcast_to(value, source.shape) for name, value in fields.items()})
        self.count += 0 if fields["indicator"] else len(source)

    def add_ramps(self, source: NDArray[np.intp], start: NDArray[Any], end: NDArray[Any], height: float) -> None:
        """Inputs that are 0 up to ``start`` and reach ``height`` at ``end``, or ``-height`` if ``end`` is lower."""
        with np.errstate(over="ignore"):
            scale = height / np.abs(end - start).clip(SMALLEST, LARGEST)
        self.add(source, shift=start, scale=scale, low=-height * (end < start), high=height * (end > start))

    def transform(self, n_columns: int) -> ColumnTransform:
        fields = {name: np.concatenate([group[name] for group in self.groups]) for name in self.groups[0]}
        return ColumnTransform(n_columns, **fields)


def sparse_inputs(sample: Any, options: Options) -> ColumnTransform:
    """One input per column and no shift, so that rows stay sparse."""
    scale = 1 / sparse_spreads(sample)
    return ColumnTransform(sample.shape[1], scale=scale, low=-options.limit, high=options.limit, fill=0.0)


def _add_tails(
    inputs: _Inputs, source: NDArray[np.intp], columns: SortedColumns, edges: NDArray[Any], max_inputs: int
) -> None:
    """Gives what the clip cuts from a long tail an input of its own, so that clipping loses nothing learnable."""
    counts = np.stack([(columns.values < edges[0, :, None]).sum(1), (columns.values > edges[1, :, None]).sum(1)])
    sides, chosen = np.nonzero(counts >= np.maximum(MIN_TAIL_ROWS, columns.counts / 1000))
    fullest = np.argsort(-counts[sides, chosen], kind="stable")[: max(max_inputs - inputs.count, 0)]
    sides, chosen = sides[fullest], chosen[fullest]
    inputs.add_ramps(source[chosen], edges[sides, chosen], columns.quantiles([0, 1])[sides, chosen], CLIP)


def _add_bins(
    inputs: _Inputs, source: NDArray[np.intp], columns: SortedColumns, wanted: NDArray[np.bool_], options: Options
) -> None:
    """Adds a ramp across each quantile bin. They run outward from the median, so a typical row gives zeros."""
    least, median, most = columns.quantiles([0, 0.5, 1])
    wanted = wanted & ((columns.values > least[:, None]) & (columns.values < most[:, None])).any(axis=1)
    n_bins = min(options.n_bins, (options.max_inputs - inputs.count) // max(int(wanted.sum()), 1))
    if n_bins < 2:
        return
    edges = columns.quantiles(np.linspace(0.005, 0.995, n_bins + 1)).T  # The ends stop short of outliers.
    is_bin = wanted[:, None] & (edges[:, 1:] > edges[:, :-1])
    chosen, lower, upper = np.nonzero(is_bin)[0], edges[:, :-1][is_bin], edges[:, 1:][is_bin]
    is_below = upper <= median[chosen]
    height = n_bins**-0.5  # Together a column's bins then weigh as much as the column, however many there are.
    inputs.add_ramps(source[chosen], np.where(is_below, upper, lower), np.where(is_below, lower, upper), height)


def _condensed(blocks: Iterable[NDArray[Any]], usual: float) -> NDArray[Any]:
    """The values other than ``usual``, and only so many copies of it as keep the quartiles where they were."""
    others, n_usual = [], 0
    for block in blocks:
        is_usual = block == usual
        n_usual += int(np.count_nonzero(is_usual))
        others.append(block[~(is_usual | np.isnan(block))])
    return np.concatenate([*others, np.full(min(n_usual, 8 * sum(map(len, others))), usual)])


def dense_inputs(
    sample: NDArray[Any],
    columns: list[Column] | None,
    whole_column: Callable[[int], Iterable[NDArray[Any]]],
    options: Options,
) -> ColumnTransform:
    """The inputs for an encoded sample. ``columns`` is None for a plain matrix.

    ``whole_column`` gives a matrix column's training rows in blocks; it is asked only where the sample looks constant.
    """
    n_columns = sample.shape[1]
    columns = columns or [NumberColumn("")] * n_columns
    layout = [(column, part, n_codes) for column in columns for part, n_codes in enumerate(column.n_codes)]
    source = np.flatnonzero([n_codes is None for _, _, n_codes in layout])
    is_given = np.array([column.kind == "number" for column, _, _ in layout])
    is_raw = is_given & (not options.standardize)
    raw = is_raw[source]

    quantities = SortedColumns(sample[:, source])
    shifts, spreads, keeps_zeros = dense_scaling(quantities, is_given[source])
    for index in np.flatnonzero((spreads == 0) & ~raw):
        values = _condensed(whole_column(source[index]), shifts[index])
        if len(values):
            (shifts[index],), (spreads[index],) = robust_spreads(SortedColumns(values[:, None]))
    # A constant's weights are never trained, so it is muted, unless its changing is what the model is to notice.
    is_muted = (spreads == 0) & options.clip & (not options.partial)
    spreads = np.where(spreads > 0, spreads, np.abs(shifts).clip(1, LARGEST))
    limits = np.where(raw, np.inf, options.limit)

    inputs = _Inputs()
    inputs.add(
        source,
        shift=np.where(raw, 0, shifts),
        scale=np.where(raw, 1, ~is_muted / spreads),
        low=-limits,
        high=limits,
        fill=np.where(raw, np.nan, 0),
    )
    is_missing = np.isnan(sample)
    is_first_part = np.array([part == 0 for _, part, _ in layout])
    has_gaps = is_missing.any(axis=0) & ~is_missing.all(axis=0)
    inputs.add(np.flatnonzero(has_gaps & is_first_part & ~is_raw), scale=0.0, fill=1.0)
    for position, (_, _, n_codes) in enumerate(layout):
        if n_codes:
            inputs.add(np.full(n_codes, position), shift=np.arange(n_codes), indicator=True)
    is_centred = ~(raw | keeps_zeros | is_muted)
    if options.clip:
        with np.errstate(over="ignore"):
            edges = shifts + np.outer([-CLIP, CLIP], np.where(is_centred, spreads, np.inf))
        _add_tails(inputs, source, quantities, edges, options.max_inputs)
    if options.n_bins:
        _add_bins(inputs, source, quantities, is_centred & is_first_part[source], options)
    return inputs.transform(n_columns)
