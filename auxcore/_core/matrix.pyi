from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from auxcore.columns import ColumnTransform

class Transform:
    n_columns: int
    n_inputs: int
    def __init__(self, columns: ColumnTransform) -> None: ...

class Matrix:
    source: Any
    name: str
    first_row: int
    n_rows: int
    n_columns: int
    def __init__(self, X: Any, name: str = "X", first_row: int = 0) -> None: ...
    def check_cells(
        self,
        transform: Transform | None = None,
        rows: NDArray[np.int64] | None = None,
        low: float = ...,
        high: float = ...,
        allow_missing: bool = False,
    ) -> None: ...
    def transformed(
        self, transform: Transform | None = None, rows: NDArray[np.int64] | None = None
    ) -> NDArray[np.float32]: ...

def aligned_zeros(count: int, dtype: DTypeLike = ...) -> NDArray[Any]: ...
def as_floats(values: ArrayLike, name: str) -> NDArray[Any]: ...
def is_read_in_place(X: Any) -> bool: ...
def as_rows(rows: ArrayLike | None, n_rows: int) -> NDArray[np.int64] | None: ...
def check_compressed(X: Any, name: str, only_offsets: bool = False) -> None: ...
