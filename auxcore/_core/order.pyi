import numpy as np
from numpy.typing import NDArray

def shuffled(rows: NDArray[np.int64], seed: int, epoch: int) -> NDArray[np.int64]: ...
