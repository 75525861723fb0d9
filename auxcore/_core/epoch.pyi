import numpy as np
from numpy.typing import NDArray

from auxcore._core.matrix import Matrix
from auxcore._core.model import Model
from auxcore._core.targets import Targets

class EpochRunner:
    steps_taken: int
    def __init__(
        self,
        model: Model,
        X: Matrix,
        targets: Targets,
        sample_weight: NDArray[np.float32] | None,
        batch_size: int,
        seed: int,
        steps_taken: int,
        update: tuple[int, float, float, float, bool, float],
        state: NDArray[np.float32],
        marginalize: bool = False,
        max_norm: float = 0,
        average: NDArray[np.float32] | None = None,
        average_decay: float = 0,
    ) -> None: ...
    @property
    def split(self) -> str: ...
    @property
    def groups(self) -> list[tuple[int, int]]: ...
    def run(
        self, order: NDArray[np.int64], rates: NDArray[np.float64], levels: NDArray[np.float32], n_threads: int | None
    ) -> float: ...
