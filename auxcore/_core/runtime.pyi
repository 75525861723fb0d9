from collections.abc import Sequence
from contextlib import AbstractContextManager

PAD: int
PANEL: int
THIN_UNITS: int
MAX_STACK: int
MAX_THREADS: int
OPENMP: bool

def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def override(
    instruction_set: str | None = None, tiles: str = "auto", threads: int | None = None
) -> AbstractContextManager[None]: ...
def thread_limit(n_threads: int | None = None) -> int: ...
def philox(counter: Sequence[int], key: int) -> tuple[int, int, int, int]: ...
