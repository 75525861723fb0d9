"""A small builder of ONNX graphs: the only code here that touches the onnx package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from auxcore import __version__

try:
    from onnx import helper, numpy_helper
except ModuleNotFoundError as error:
    raise ImportError('ONNX export needs the onnx package. In auxcore\'s folder, run: pip install ".[onnx]"') from error

_OPSETS = {"": 17, "ai.onnx.ml": 2}
_IR_VERSION = 8  # the one that came with opset 17, so that older runtimes load the file


def tensor_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Values are their names. Shapes leave out the first dimension, which is the number of rows."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._taken = {""}
        self._numbers = count()

    def _claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: Any, *shape: int) -> str:
        name = self._claim(name)
        self._inputs.append(helper.make_tensor_value_info(name, tensor_type(dtype), ["rows", *shape]))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        name = self._claim(name)
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, tensor_type(dtype), ["rows", *shape]))

    def constant(self, values: Any) -> str:
        name = self._claim(f"constant{next(self._numbers)}")
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """An operand that is not a value's name becomes a constant."""
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        name = self._claim(f"{operator}{next(self._numbers)}")
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self.apply("Cast", value, to=tensor_type(dtype))

    def look_up(self, texts: str, keys: Sequence[str], values: Sequence[float], default: float) -> str:
        table = {"keys_strings": keys, "values_floats": values, "default_float": default}
        return self.apply("LabelEncoder", texts, domain="ai.onnx.ml", **table)

    def serialise(self, name: str, metadata: Mapping[str, str]) -> bytes:
        domains = sorted({node.domain for node in self._nodes})
        model = helper.make_model(
            helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            ir_version=_IR_VERSION,
            producer_name="auxcore",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())
