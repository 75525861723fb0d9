import numpy as np
from numpy.typing import NDArray

def shuffle(order: NDArray[np.uint32 | np.int64], seed: int, epoch: int) -> None: ...
