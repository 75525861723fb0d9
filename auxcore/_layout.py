"""Moves weights between plain matrices and the panels that the kernels read (see ``aux_layer`` in auxcore.h)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore._core.matrix import aligned_zeros
from auxcore._core.runtime import PAD, PANEL, THIN_UNITS, bias_row

Weights = list[tuple[NDArray[np.float32], NDArray[np.float32]]]
_PAGE_FLOATS, _THIRD_OF_A_PAGE = 1024, 352  # a whole number of pairs of cache lines


def _padded(units: int) -> int:
    return -(-units // PAD) * PAD


def _unit_weights(block: NDArray[np.float32], inputs: int, units: int) -> NDArray[np.float32]:
    return np.vstack([block[:-1].reshape(units, -1)[:, :inputs].T, block[-1, :units]])


class Layout:
    """The panels of all layers in one flat array. An optimizer's state has ``slots`` values for each weight."""

    def __init__(self, widths: Sequence[int], starts_network: bool = True) -> None:
        self.shapes = list(pairwise(widths))
        self.by_unit = [units <= THIN_UNITS for _, units in self.shapes]
        self.by_unit[0] &= not starts_network  # sparse input is read by rows of weights
        self._heights = [
            bias_row(*shape, by_unit) + 1 for shape, by_unit in zip(self.shapes, self.by_unit, strict=True)
        ]
        self.size = sum(height * _padded(units) for height, (_, units) in zip(self._heights, self.shapes, strict=True))

    def zeros(self, slots: int = 1, third: int = 0) -> NDArray[np.float32]:
        """Zeros that start in the given third of a page.

        An update walks up to three arrays in step. At the same place in their pages, they can evict each other from
        the first cache, which halves its speed.
        """
        room = aligned_zeros(slots * self.size + _PAGE_FLOATS)
        start = (third * _THIRD_OF_A_PAGE - room.ctypes.data // room.itemsize) % _PAGE_FLOATS
        return room[start : start + slots * self.size]

    def _blocks(self, flat: NDArray[np.float32], slot: int) -> Iterator[tuple[int, slice, NDArray[np.float32]]]:
        """Views of the panels as they are stored."""
        slots, start = flat.size // self.size, 0
        for layer, (height, (_, units)) in enumerate(zip(self._heights, self.shapes, strict=True)):
            for first in range(0, units, PANEL):
                count = min(PANEL, units - first)
                end = start + height * slots * _padded(count)
                yield layer, slice(first, first + count), flat[start:end].reshape(height, slots, -1)[:, slot]
                start = end

    def panels(self, flat: NDArray[np.float32], slot: int = 0) -> Iterator[tuple[int, slice, NDArray[np.float32]]]:
        """Yields each panel's layer, its units, and its weights, whose last row is the bias.

        They are a view, except in a layer that is stored by unit.
        """
        for layer, units, block in self._blocks(flat, slot):
            count = units.stop - units.start
            yield layer, units, _unit_weights(block, *self.shapes[layer]) if self.by_unit[layer] else block[:, :count]

    def unpack(self, flat: NDArray[np.float32], slot: int = 0) -> Weights:
        plain = [(np.empty(shape, np.float32), np.empty(shape[1], np.float32)) for shape in self.shapes]
        for layer, units, panel in self.panels(flat, slot):
            plain[layer][0][:, units], plain[layer][1][units] = panel[:-1], panel[-1]
        return plain

    def pack(self, plain: Sequence[tuple[Any, Any]], flat: NDArray[np.float32], slot: int = 0) -> None:
        """Checks everything before it writes anything."""
        if len(plain) != len(self.shapes):
            raise ValueError(f"Expected (weights, bias) for {len(self.shapes)} layers, but got {len(plain)}.")
        with np.errstate(over="ignore"):
            arrays = [(np.asarray(weights, np.float32), np.asarray(bias, np.float32)) for weights, bias in plain]
        for layer, ((weights, bias), shape) in enumerate(zip(arrays, self.shapes, strict=True), 1):
            if weights.shape != shape or bias.shape != shape[1:]:
                raise ValueError(
                    f"Layer {layer} needs weights of shape {shape} and a bias of shape {shape[1:]}, "
                    f"not {weights.shape} and {bias.shape}."
                )
            if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
                raise ValueError(f"The weights of layer {layer} contain NaN or infinity.")
        for layer, units, block in self._blocks(flat, slot):
            weights, bias = arrays[layer][0][:, units], arrays[layer][1][units]
            if self.by_unit[layer]:
                weights = np.pad(weights.T, [(0, 0), (0, -len(weights) % PAD)]).reshape(-1, PAD)
            block[:-1, : weights.shape[1]], block[-1, : len(bias)] = weights, bias
