"""Turns plain values into JSON and named tensors, and back. Each JSON object has a "type" that says what it is."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]
Node = dict[str, Any]
_SHORT_LIST = 16  # longer curves go into tensors, since the header has a limit
_NUMBER_KINDS = "biuf"
_PACKED_KINDS = "USMm"  # text and times, which safetensors has no type for


class UnstorableError(TypeError):
    """A value that a model file cannot hold."""


class UnknownNameError(Exception):
    """A type, parameter or version that a later release must have added."""


def child(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


class ValueWriter:
    """Collects arrays in ``tensors``, each named by its ``path`` from the top of the model."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}

    def write(self, value: Any, path: str) -> Any:
        if isinstance(value, np.generic):  # its type can decide the precision of a result
            return {"type": "scalar", "array": self._write_array(np.asarray(value), path)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list) and len(value) > _SHORT_LIST and all(type(item) is float for item in value):
            return {"type": "list", "array": self._write_array(np.array(value), path)}
        if isinstance(value, list | tuple | range | set | frozenset):
            ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            items = [self.write(item, child(path, index)) for index, item in enumerate(ordered)]
            return {"type": "tuple", "items": items} if isinstance(value, tuple) else items
        if isinstance(value, Mapping):
            return {"type": "dict", "items": self.write([list(pair) for pair in value.items()], path)}
        if hasattr(value, "__array__"):
            return self._write_array(np.asarray(value), path)
        raise UnstorableError(f"A model file cannot hold {path}, which is a {type(value).__name__}.")

    def write_fields(self, fields: Mapping[str, Any], path: str) -> Node:
        return {name: self.write(value, child(path, name)) for name, value in fields.items()}

    def _write_array(self, array: NDArray[Any], path: str) -> Node:
        if array.dtype.kind in "OT":
            return {"type": "objects", "shape": list(array.shape), "items": self.write(array.ravel().tolist(), path)}
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        if array.dtype.kind in _NUMBER_KINDS and array.itemsize <= 8:
            self.tensors[path] = array
            return {"type": "tensor", "name": path}
        if array.dtype.kind in _PACKED_KINDS:
            self.tensors[path] = array.reshape(-1).view(np.uint8)
            return {"type": "packed", "name": path, "dtype": array.dtype.str, "shape": list(array.shape)}
        raise UnstorableError(f"A model file cannot hold {path}, which is an array of {array.dtype}.")


class ValueReader:
    """Hands out each tensor once, so that a small file cannot describe a large model."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors

    def read(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.read(item) for item in node]
        return self._read_typed(node["type"], node) if isinstance(node, dict) else node

    def read_fields(self, fields: Node) -> dict[str, Any]:
        return {name: self.read(node) for name, node in fields.items()}

    def _read_typed(self, kind: str, node: Node) -> Any:
        match kind:
            case "float":
                return float(node["value"])
            case "tuple":
                return tuple(self.read(node["items"]))
            case "dict":
                return dict(self.read(node["items"]))
            case "list":
                return self.read(node["array"]).ravel().tolist()
            case "scalar":
                return self.read(node["array"])[()]
            case "tensor":
                return self._tensors.pop(node["name"])
            case "packed":
                if (dtype := np.dtype(str(node["dtype"]))).kind not in _PACKED_KINDS:
                    raise ValueError(f"a packed array has the type {dtype}")
                return self._tensors.pop(node["name"]).view(dtype).reshape(node["shape"])
            case "objects":
                return np.fromiter(self.read(node["items"]), object).reshape(node["shape"])
        raise UnknownNameError(f"the type {reprlib.repr(kind)}")
