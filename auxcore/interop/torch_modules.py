"""The parts of a model that torch.nn has no module for."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from auxcore.columns import ColumnTransform


class InputScaling(nn.Module):
    """A `ColumnTransform`."""

    source: Tensor
    shift: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    fill: Tensor
    indicator: Tensor

    def __init__(self, transform: ColumnTransform) -> None:
        super().__init__()
        self.n_columns = transform.n_columns
        for name, values in transform.arrays().items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, columns: Tensor) -> Tensor:
        if columns.shape[-1] != self.n_columns:
            raise ValueError(f"Expected {self.n_columns} columns, not {columns.shape[-1]}.")
        x = columns.index_select(-1, self.source).to(self.shift.dtype)
        y = ((x - self.shift) * self.scale).to(self.fill.dtype).clamp(self.low, self.high)
        y = torch.where(self.indicator, (x == self.shift).to(y.dtype), y)
        return torch.where(x.isnan(), self.fill, y)


class OutputScaling(nn.Module):
    """Brings a regressor's outputs to the targets' units, in float64."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: NDArray[np.float64], shift: NDArray[np.float64]) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale))
        self.register_buffer("shift", torch.tensor(shift))

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale + self.shift


class Exp(nn.Module):
    def forward(self, scores: Tensor) -> Tensor:
        return scores.exp()
