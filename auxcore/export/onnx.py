"""Exports a model as an ONNX file: the columns' encoding, the layers, and results in the user's terms."""

from __future__ import annotations

import json
import os
import re
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from auxcore._atomic import atomic_write
from auxcore._plain import PlainLayer, plain_layers
from auxcore.columns import ColumnTransform
from auxcore.export.description import Description, checked_texts, describe, number_type, own_inputs

if TYPE_CHECKING:
    from auxcore.export.onnx_graph import Graph

MAX_WEIGHTS = 500_000_000  # Protocol buffers end at 2 GiB.
_OPERATORS = {"identity": "Identity", "relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "exp": "Exp"}
_RARE = -1.0  # the code of a category that sets no input
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(\.0)?")
_ALONG_ROW = np.array([1])


def to_onnx(model: Any, path: str | os.PathLike[str], *, dtype: Any = "auto") -> None:
    """Writes a Network or a fitted estimator as an ONNX file, whose first output is the prediction.

    A numeric model takes one matrix, "X". A model with categories takes one vector per column, named as the column.
    ``dtype`` is the type of the numbers going in: "float32", "float64", or "auto" for float32 unless that would
    blur a column.
    """
    description = describe(model)
    description.refuse_dates("ONNX")
    if description.network._layout.size > MAX_WEIGHTS:
        raise ValueError(f"An ONNX file can carry {MAX_WEIGHTS:,} weights, not {description.network._layout.size:,}.")
    from auxcore.export.onnx_graph import Graph

    graph = Graph()
    columns = _columns(graph, description, number_type(dtype, description.inputs_need_float64))
    values = [_transformed(graph, description.transform, columns)]
    for layer in plain_layers(description.network)[: description.code_depth if description.kind == "hasher" else None]:
        values.append(_layer(graph, layer, values[-1]))
    if description.kind == "autoencoder":
        _reconstruction(graph, description, values[-1])
        _anomaly_scores(graph, description, columns, values[0], values[-1])
    else:
        _prediction(graph, description, values[-1])
    if depth := description.code_depth:
        graph.output("code", values[depth], np.float32, description.network.widths[depth])
    labels = None if description.labels is None else list(map(str, description.labels))
    texts = {"columns": description.names, "labels": labels}
    contents = graph.serialise(description.kind, {key: json.dumps(text) for key, text in texts.items() if text})
    with atomic_write(path) as file:
        file.write(contents)


def _columns(graph: Graph, model: Description, real: type) -> str:
    """The matrix that `TableEncoder.encode` would give."""
    if not model.levels:
        return graph.input("X", real, model.transform.n_columns)
    names = checked_texts(model.names or (), "column name")
    vectors = [graph.input(name, object if at in model.levels else real) for at, name in enumerate(names)]
    for at, levels in model.levels.items():
        exact = {level: float(code) for code, level in enumerate(checked_texts(levels, "category"))}
        whole = {found[1]: code for level, code in exact.items() if (found := _WHOLE_NUMBER.fullmatch(level))}
        with_point = {f"{digits}.0": code for digits, code in whole.items()}
        codes = whole | with_point | exact | {"": np.nan if levels else _RARE}
        vectors[at] = graph.cast(graph.look_up(vectors[at], [*codes], [*codes.values()], _RARE), real)
    return graph.apply("Concat", *(graph.apply("Unsqueeze", vector, _ALONG_ROW) for vector in vectors), axis=1)


def _read_by_inputs(graph: Graph, transform: ColumnTransform, columns: str) -> str:
    return columns if transform.is_columnwise else graph.apply("Gather", columns, transform.source, axis=1)


def _transformed(graph: Graph, transform: ColumnTransform, columns: str) -> str:
    """A graph cannot raise an error. So infinity becomes NaN, which no clip or activation hides."""
    if transform.is_identity:
        y = graph.cast(columns, np.float32)
        return graph.apply("Add", y, graph.apply("Sub", y, y))
    x = graph.cast(_read_by_inputs(graph, transform, columns), np.float64)
    y = graph.cast(graph.apply("Mul", graph.apply("Sub", x, transform.shift), transform.scale), np.float32)
    y = graph.apply("Min", graph.apply("Max", y, transform.low), transform.high)
    if transform.indicator.any():
        matches = graph.cast(graph.apply("Equal", x, transform.shift), np.float32)
        y = graph.apply("Where", transform.indicator, matches, y)
    y = graph.apply("Add", y, graph.cast(graph.apply("Sub", x, x), np.float32))
    return graph.apply("Where", graph.apply("Equal", x, x), y, transform.fill)


def _activation(graph: Graph, name: str, scores: str) -> str:
    if name == "softmax":
        return graph.apply("Softmax", scores, axis=-1)
    if name == "silu":
        return graph.apply("Mul", scores, graph.apply("Sigmoid", scores))
    return graph.apply(_OPERATORS[name], scores)


def _layer(graph: Graph, layer: PlainLayer, inputs: str) -> str:
    scores = graph.apply("Gemm", inputs, layer.weights, layer.bias)
    if not layer.kicks:
        return _activation(graph, layer.activation, scores)
    fires = np.array(list(product((False, True), repeat=len(layer.kicks))))[:, :, None]  # (outcomes, kicks, 1)
    u, rates = (np.array(field) for field in zip(*layer.kicks, strict=True))
    kicked = graph.apply("Add", graph.apply("Unsqueeze", scores, _ALONG_ROW), (fires * u).sum(axis=1))
    chances = np.where(fires, rates, 1 - rates).prod(axis=1)
    weighted = graph.apply("Mul", _activation(graph, layer.activation, kicked), chances)
    return graph.apply("ReduceSum", weighted, _ALONG_ROW, keepdims=0)


def _label_array(labels: NDArray[Any]) -> NDArray[Any]:
    if all(isinstance(label, str) for label in labels):
        return np.array(checked_texts(map(str, labels), "label"), object)
    values = np.array(labels.tolist()) if labels.dtype == object else labels
    if values.dtype.kind not in "biuf":
        raise ValueError(f"ONNX cannot carry labels of type {type(labels[0]).__name__}; train with text or numbers.")
    return values


def _prediction(graph: Graph, model: Description, outputs: str) -> None:
    width = model.network.widths[-1]
    if model.kind == "hasher":
        n_bits = model.network.widths[model.code_depth]
        n_bytes = -(-n_bits // 8)
        bits = graph.cast(graph.apply("Greater", outputs, np.float32(0.5)), np.float32)
        bits = graph.apply("Pad", bits, np.array([0, 0, 0, -n_bits % 8]))
        by_byte = graph.apply("Reshape", bits, np.array([0, n_bytes, 8]))
        worth = graph.apply("Mul", by_byte, 2 ** np.arange(8, dtype=np.float32))
        packed = graph.cast(graph.apply("ReduceSum", worth, np.array([2]), keepdims=0), np.uint8)
        graph.output("hash", packed, np.uint8, n_bytes)
    elif model.kind == "regressor":
        values = graph.apply("Mul", graph.cast(outputs, np.float64), model.output_scale)
        values = graph.apply("Add", values, model.output_shift)
        if model.is_flat:
            graph.output("prediction", graph.apply("Squeeze", values, _ALONG_ROW), np.float64)
        else:
            graph.output("prediction", values, np.float64, width)
    elif model.labels is None:
        graph.output("prediction", outputs, np.float32, width)
    else:
        if model.kind == "multilabel":
            chosen = graph.cast(graph.apply("Greater", outputs, np.float32(0.5)), np.int64)
            graph.output("prediction", chosen, np.int64, width)
        else:
            labels = _label_array(model.labels)
            graph.output("prediction", _likeliest(graph, labels, outputs), labels.dtype)
        graph.output("probabilities", outputs, np.float32, width)


def _likeliest(graph: Graph, choices: NDArray[Any], scores: str) -> str:
    return graph.apply("Gather", choices, graph.apply("ArgMax", scores, axis=1, keepdims=0))


def _reconstruction(graph: Graph, model: Description, outputs: str) -> None:
    """Laid out like the inputs: one matrix, or a vector for each column that the network reads."""
    transform = model.transform
    spreads = np.divide(1, transform.scale, out=np.zeros(transform.n_inputs), where=transform.scale != 0)
    numbers = graph.apply("Add", graph.apply("Mul", graph.cast(outputs, np.float64), spreads), transform.shift)
    if not model.levels or model.names is None:
        graph.output("reconstruction", numbers, np.float64, transform.n_columns)
        return
    for column, first in zip(*own_inputs(transform), strict=True):
        name = f"reconstruction/{model.names[column]}"
        if column in model.levels:
            scores = graph.apply("Gather", outputs, np.flatnonzero(transform.source == column), axis=1)
            graph.output(name, _likeliest(graph, np.array(model.levels[column], object), scores), object)
        else:
            graph.output(name, graph.apply("Gather", numbers, first, axis=1), np.float64)


def _anomaly_scores(graph: Graph, model: Description, columns: str, inputs: str, outputs: str) -> None:
    def row_sums(values: str) -> str:
        return graph.apply("ReduceSum", values, _ALONG_ROW, keepdims=0)

    is_given = graph.cast(graph.apply("Equal", columns, columns), np.float64)
    differences = graph.cast(graph.apply("Sub", outputs, inputs), np.float64)
    weights = graph.apply("Mul", _read_by_inputs(graph, model.transform, is_given), model.error_weights)
    squares = graph.apply("Mul", graph.apply("Mul", differences, differences), weights)
    errors = graph.apply("Div", row_sums(squares), graph.apply("Max", row_sums(is_given), np.float64(1)))
    graph.output("error", errors, np.float64)
    if model.threshold is not None:
        graph.output("is_anomaly", graph.apply("Greater", errors, np.float64(model.threshold)), np.bool_)
