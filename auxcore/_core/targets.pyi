from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._core.matrix import Matrix, Transform

class Targets:
    n_rows: int
    def __init__(
        self,
        values: Matrix | NDArray[np.integer[Any]],
        transform: Transform | None,
        outputs: int,
        kind: int,
        parameter: ArrayLike,
        smoothing: float,
    ) -> None: ...
    def row_losses(self, scores: NDArray[np.float32], rows: NDArray[np.int64]) -> NDArray[np.float64]: ...
