"""A model's numbers and texts as the C structs of auxcore.h."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore._core.runtime import PAD
from auxcore._layout import Layout
from auxcore._plain import plain_layers
from auxcore.export.c_literals import array, string_list
from auxcore.export.description import Description


def constants(model: Description, name: str) -> Iterator[str]:
    """Defines ``model``, ``levels`` and the public arrays of text."""
    depth = model.code_depth if model.kind == "hasher" else len(model.network.layers)
    yield from _layers(model, depth)
    transform = model.transform
    fields = {"n_columns": transform.n_columns, "n_layers": depth, "layers": "layers"}
    if not transform.is_identity or model.kind == "autoencoder":
        yield from _transform(model)
        fields["transform"] = "&transform"
    if model.code_depth:
        yield f"static const aux_model encoder = {_struct(fields | {'n_layers': model.code_depth})};\n"
    ratio = None if model.code_depth else model.network.variance_ratio()
    optional = {
        "variance_ratio": None if ratio is None else _padded(ratio),
        "output_scale": model.output_scale,
        "output_shift": model.output_shift,
    }
    for field, values in optional.items():
        if values is not None:
            yield from array(field, values)
            fields[field] = f"{field}.values"
    yield f"static const aux_model model = {_struct(fields)};\n"
    if model.error_weights is not None:
        yield from array("error_weights", np.asarray(model.error_weights, np.float64))
    if model.threshold is not None:
        yield f"const double {name}_threshold = {float(model.threshold).hex()};\n"
    yield from _texts(model, name)


def _struct(fields: dict[str, Any]) -> str:
    return "{" + ", ".join(f".{field} = {value}" for field, value in fields.items()) + "}"


def _padded(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.pad(values.astype(np.float32), (0, -len(values) % PAD))


def _layers(model: Description, depth: int) -> Iterator[str]:
    structs = []
    for number, layer in enumerate(plain_layers(model.network)[:depth]):
        layout = Layout(layer.weights.shape, starts_network=number == 0)
        panels = layout.zeros()
        layout.pack([(layer.weights, layer.bias)], panels)
        yield from array(f"weights{number}", panels)
        inputs, units = layer.weights.shape
        fields = {"inputs": inputs, "units": units, "activation": f"AUX_{layer.activation.upper()}"}
        fields |= {"weights": f"weights{number}.values", "by_unit": int(layout.by_unit[0])}
        kicks = [f"kick{number}_{place}" for place in range(len(layer.kicks))]
        for stem, kick in zip(kicks, layer.kicks, strict=True):
            yield from array(f"{stem}_u", _padded(kick.u))
            yield from array(f"{stem}_rate", _padded(kick.rate))
        if kicks:
            noises = ", ".join(f"{{AUX_KICK, {stem}_u.values, {stem}_rate.values, NULL}}" for stem in kicks)
            yield f"static const aux_noise kicks{number}[] = {{{noises}}};\n"
            fields["noise"] = f"{{{len(kicks)}, kicks{number}}}"
        structs.append(f"  {_struct(fields)},\n")
    yield f"static const aux_layer layers[] = {{\n{''.join(structs)}}};\n"


def _transform(model: Description) -> Iterator[str]:
    arrays = model.transform.arrays() | {"indicator": model.transform.indicator.astype(np.int32)}
    if model.transform.is_columnwise:
        del arrays["source"]
    for field, values in arrays.items():
        yield from array(f"input_{field}", values)
    yield f"static const aux_transform transform = {_struct({field: f'input_{field}.values' for field in arrays})};\n"


def _texts(model: Description, name: str) -> Iterator[str]:
    if model.names is not None:
        yield f"const char *const {name}_column_names[] = {string_list(model.names, 'column name')};\n"
    if model.labels is not None:
        yield f"const char *const {name}_labels[] = {string_list(map(str, model.labels), 'label')};\n"
    for column, levels in model.levels.items():
        yield f"static const char *const levels{column}[] = {string_list(levels, 'category')};\n"
    if model.levels:
        entries = ", ".join(f"[{column}] = levels{column}" for column in model.levels)
        yield f"const char *const *const {name}_levels[{name}_COLUMNS] = {{{entries}}};\n"
