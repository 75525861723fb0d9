"""Spells text and arrays as C constants. Nothing of a model's reaches the source except through these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore.export.description import checked_texts

_BYTES_PER_LINE = 1000
_C_TYPES = {"float32": "float", "float64": "double", "int32": "int32_t"}
# Octal escapes end after three digits, whatever follows. A question mark could begin a trigraph.
_ESCAPES = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)]


def _quoted(data: bytes) -> str:
    return f'"{data.decode("latin-1").translate(_ESCAPES)}"'


def string_list(texts: Iterable[str], what: str) -> str:
    """An initialiser of UTF-8 strings that ends with NULL."""
    return "{\n" + "".join(f"  {_quoted(text.encode())},\n" for text in checked_texts(texts, what)) + "  NULL}"


def array(name: str, values: NDArray[Any]) -> Iterator[str]:
    """Defines ``name.values`` by its bytes, which is exact, and far quicker to compile than a list of numbers."""
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).tobytes()
    members = f"char bytes[{len(data) + 1}]; {_C_TYPES[values.dtype.name]} values[{values.size}];"
    yield f"static const _Alignas(64) union {{ {members} }} {name} = {{\n"
    for start in range(0, len(data), _BYTES_PER_LINE):
        yield _quoted(data[start : start + _BYTES_PER_LINE]) + "\n"
    yield "};\n"
