from typing import Any

from numpy.typing import NDArray

def evaluate(
    hidden: NDArray[Any],
    weights: NDArray[Any],
    bias: NDArray[Any],
    target: NDArray[Any],
    drop_rate: NDArray[Any],
    row_weight: NDArray[Any],
    rescale: bool,
    gradients: tuple[NDArray[Any], ...] | None,
    n_threads: int | None,
) -> float | None: ...
