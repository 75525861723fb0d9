from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore._core.matrix import Transform

class Model:
    transform: Transform | None
    parameters: NDArray[np.float32]
    levels: NDArray[np.float32]
    n_outputs: int
    def __init__(
        self,
        layers: Sequence[tuple[int, int, int, Sequence[Any], bool]],
        input_noises: Sequence[Any],
        parameters: NDArray[np.float32],
        levels: NDArray[np.float32],
        transform: Transform | None,
        variance_ratio: NDArray[Any] | None,
    ) -> None: ...
    def predict(
        self, X: Any, n_threads: int | None, rows: NDArray[np.int64] | None = None, raw: bool = False
    ) -> NDArray[np.float32]: ...
    def sample(
        self,
        X: Any,
        n_threads: int | None,
        rows: NDArray[np.int64] | None,
        count: int,
        seed: int,
        first_sample: int,
        first_row: int = 0,
        shared_masks: bool = False,
        with_variance: bool = False,
    ) -> Any: ...
