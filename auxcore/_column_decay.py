"""A group lasso on the first layer, which fades out the columns that training has found little use for."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from auxcore.network import Network

# The decay stops growing with an epoch's length here: the more rows, the less a useless column can be overfitted.
_MOST_STEPS = 12


def decay_columns(network: Network, parameters: NDArray[np.float32], decay: float, rates: NDArray[np.float64]) -> None:
    """Shrinks each column's weights, for an epoch of these learning ``rates``, in inverse proportion to their length.

    The inputs that are made from one column, such as its bins or one-hot codes, shrink together.
    """
    panels = [panel[:-1] for layer, _, panel in network._layout.panels(parameters) if layer == 0]
    squares = np.sum([np.einsum("ij,ij->i", panel, panel, dtype=np.float64) for panel in panels], axis=0)
    if network.transform is not None:
        squares = np.bincount(network.transform.source, squares)[network.transform.source]
    weakness = np.sqrt(squares.mean() / (squares + 1e-30))
    # No epoch takes more than nine tenths, so that a column can come back.
    factors = np.exp(-decay * rates.mean() * min(len(rates), _MOST_STEPS) * weakness).clip(0.1).astype(np.float32)
    for panel in panels:
        panel *= factors[:, None]
