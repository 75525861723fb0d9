"""The library's own objects in a model file. Only the classes named here can be built from one.

Old files must keep opening. So a new parameter or field needs a default that behaves as before, a new fitted attribute
needs an entry in the estimator's ``_ADDED_ATTRIBUTES``, and any other change needs a new format version.
"""

from __future__ import annotations

import dataclasses
import inspect
import reprlib
from itertools import pairwise
from typing import Any

import numpy as np

import auxcore
from auxcore.columns import ColumnTransform
from auxcore.estimators.recipe import Recipe
from auxcore.layers import Layer
from auxcore.losses import Loss
from auxcore.network import Network
from auxcore.noise import AuxiliaryNeuron, Dropout, Gaussian
from auxcore.optimizers import SGD, Adadelta, Adam
from auxcore.saving.values import Node, Tensors, UnknownNameError, UnstorableError, ValueReader, ValueWriter, child
from auxcore.tables import TableEncoder, TargetScaler
from auxcore.training import Trainer

# By name, so that a file with a bare network loads without importing scikit-learn.
ESTIMATORS = ("AuxMLPClassifier", "AuxMLPRegressor", "DenoisingAutoencoder", "SemanticHasher")
MODELS = ("Network", "Trainer", *ESTIMATORS)
_DATACLASSES: dict[str, Any] = {cls.__name__: cls for cls in (Recipe, Loss, SGD, Adam, Adadelta)}
_WITH_STATE: dict[str, Any] = {cls.__name__: cls for cls in (TableEncoder, TargetScaler)}
_OUTPUT_CONFIG = "_sklearn_output_config"  # where set_output keeps its choice


def _attributes(value: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _built(cls: Any, arguments: dict[str, Any]) -> Any:
    if unknown := arguments.keys() - inspect.signature(cls).parameters.keys():
        raise UnknownNameError(f"the parameter {reprlib.repr(min(unknown))} of {cls.__name__}")
    return cls(**arguments)


class ObjectWriter(ValueWriter):
    """``left_out`` names the settings that could not be stored. Only training reads those."""

    def __init__(self, optimizer_state: bool) -> None:
        super().__init__()
        self.left_out: set[str] = set()
        self._optimizer_state = optimizer_state
        self._network_paths: dict[Network, str] = {}

    def write(self, value: Any, path: str) -> Any:
        kind = type(value).__name__
        if isinstance(value, Network):
            return self._network(value, path)
        if isinstance(value, Trainer):
            return self._trainer(value, path)
        if isinstance(value, AuxiliaryNeuron):
            fields = _attributes(value, "distribution", "u", "rate", "schedule", "rescale")
            return {"type": "AuxiliaryNeuron", "fields": self._settings(fields, path)}
        if isinstance(value, Layer):
            return self._plain(kind, _attributes(value, "units", "activation", "noise"), path)
        if isinstance(value, ColumnTransform):
            return self._plain(kind, {"n_columns": value.n_columns, **value.arrays()}, path)
        if isinstance(value, np.random.RandomState):
            return self._plain(kind, {"state": value.get_state(legacy=False)}, path)
        if _DATACLASSES.get(kind) is type(value):
            fields = _attributes(value, *(field.name for field in dataclasses.fields(_DATACLASSES[kind])))
            return {"type": kind, "fields": self._settings(fields, path)}
        if _WITH_STATE.get(kind) is type(value):
            settings, arrays = value.state()
            return {"type": kind, "settings": settings, "fields": self.write_fields(arrays, path)}
        if kind in ESTIMATORS:
            fitted = _attributes(value, *sorted(filter(_is_fitted_name, vars(value))))
            return {
                "type": kind,
                "fields": self.write_fields(fitted, path),
                "parameters": self._settings(value.get_params(deep=False), path),
                "output": getattr(value, _OUTPUT_CONFIG, None),
            }
        return super().write(value, path)

    def _plain(self, kind: str, fields: dict[str, Any], path: str) -> Node:
        return {"type": kind, "fields": self.write_fields(fields, path)}

    def _settings(self, settings: dict[str, Any], path: str) -> Node:
        nodes = {}
        for name, value in settings.items():
            try:
                nodes[name] = self.write(value, child(path, name))
            except UnstorableError:
                self.left_out.add(name)
        return nodes

    def _network(self, network: Network, path: str) -> Node:
        """An estimator and its trainer share one network, which is written once."""
        if network in self._network_paths:
            return {"type": "same_network", "id": self._network_paths[network]}
        self._network_paths[network] = path
        weights, biases = zip(*network.get_weights(), strict=True)
        fields = _attributes(network, *Network._STORED) | {"weights": list(weights), "biases": list(biases)}
        return self._plain("Network", fields, path) | {"id": path}

    def _trainer(self, trainer: Trainer, path: str) -> Node:
        node = self._plain("Trainer", _attributes(trainer, *Trainer._STORED), path)
        state = self.write_fields(trainer.get_state(), child(path, "state")) if self._optimizer_state else None
        return node | {"state": state}


class ObjectReader(ValueReader):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__(tensors)
        self._networks: dict[str, Network] = {}
        self._trained: list[Network] = []

    def _read_typed(self, kind: str, node: Node) -> Any:
        if kind == "same_network":
            return self._networks[node["id"]]
        if "fields" not in node:
            return super()._read_typed(kind, node)
        fields = self.read_fields(node["fields"])
        if kind in ESTIMATORS:
            return self._estimator(kind, node, fields)
        if kind in _WITH_STATE:
            return _WITH_STATE[kind].from_state(node["settings"], fields)
        if kind in _DATACLASSES:
            return _built(_DATACLASSES[kind], fields)
        match kind:
            case "Network":
                return self._networks.setdefault(node["id"], self._network(fields))
            case "Trainer":
                return self._trainer(fields, node["state"])
            case "AuxiliaryNeuron":
                return _neuron(fields)
            case "Layer":
                return _built(Layer, fields)
            case "ColumnTransform":
                if not isinstance(fields["source"], np.ndarray):
                    raise ValueError("a transform lacks its arrays")
                return _built(ColumnTransform, fields)
            case "RandomState":
                random = np.random.RandomState(0)
                if fields["state"]["bit_generator"] != "MT19937":
                    return None  # The network has the seed that was drawn from it.
                random.set_state(fields["state"])
                return random
        return super()._read_typed(kind, node)

    def _network(self, fields: dict[str, Any]) -> Network:
        weights, biases = fields.pop("weights"), fields.pop("biases")
        samples_drawn, levels = fields.pop("samples_drawn"), fields.pop("noise_levels")
        widths = [fields["n_inputs"], *(layer.units for layer in fields["layers"])]
        # Before anything is allocated for the sizes that the header claims.
        if [matrix.shape for matrix in weights] != list(pairwise(widths)):
            raise ValueError(f"it lacks the weights of a network of widths {reprlib.repr(widths)}")
        if type(samples_drawn) is not int or samples_drawn < 0 or not np.isfinite(levels).all():
            raise ValueError("the state of a network's noise is invalid")
        network: Network = _built(Network, fields | {"weights": list(zip(weights, biases, strict=True))})
        network.samples_drawn, network.noise_levels[:, : levels.shape[1]] = samples_drawn, levels
        return network

    def _trainer(self, fields: dict[str, Any], state: Node | None) -> Trainer:
        if fields["network"] in self._trained:
            raise ValueError("a network has two trainers")
        self._trained.append(fields["network"])
        trainer: Trainer = _built(Trainer, fields)
        if state is not None:
            trainer.set_state(self.read_fields(state))
        return trainer

    def _estimator(self, kind: str, node: Node, fitted: dict[str, Any]) -> Any:
        estimator = _built(getattr(auxcore, kind), self.read_fields(node["parameters"]))
        if not all(map(_is_fitted_name, fitted)):
            raise ValueError("a fitted attribute has an invalid name")
        vars(estimator).update(estimator._ADDED_ATTRIBUTES | fitted)
        estimator._check_loaded()
        return estimator.set_output(**node["output"]) if node["output"] else estimator


def _neuron(fields: dict[str, Any]) -> AuxiliaryNeuron:
    neuron: AuxiliaryNeuron = _built(AuxiliaryNeuron, fields)
    if neuron.is_dropout and neuron.rate is not None and not neuron.u.ndim:
        return Dropout(neuron.rate, neuron.rescale)
    return Gaussian(neuron.u, neuron.schedule) if neuron.distribution == "gaussian" else neuron
