"""Moves weights between a Network and a PyTorch Sequential. Nothing is shared: both directions copy."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auxcore._plain import plain_layers
from auxcore.export.description import describe
from auxcore.layers import Layer
from auxcore.network import Network
from auxcore.noise import AuxiliaryNeuron, Dropout

_MODULE_OF = {"relu": "ReLU", "sigmoid": "Sigmoid", "tanh": "Tanh", "silu": "SiLU"}


def _torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise ImportError("This needs PyTorch. Install it with: pip install torch") from error
    return torch


@dataclass
class _Draft:
    """A layer that later modules may still add to."""

    weights: NDArray[np.float64]
    bias: NDArray[np.float64]
    activation: str = "identity"
    noise: list[AuxiliaryNeuron] = field(default_factory=list)


def from_torch(module: Any) -> Network:
    """A Network that predicts as the Sequential does in eval mode, and samples its dropout.

    It takes Linear, each followed by BatchNorm1d, an activation (ReLU, Sigmoid, Tanh, SiLU; at the end also Softmax)
    and Dropout, all optional; also Identity, Flatten and nested Sequentials. Any other module is refused by name.
    """
    nn = _torch().nn
    activations = {getattr(nn, name): ours for ours, name in _MODULE_OF.items()} | {nn.Softmax: "softmax"}
    drafts: list[_Draft] = []
    input_noise: list[AuxiliaryNeuron] = []
    for place, part in _flattened(module, "model"):
        kind, last = type(part), drafts[-1] if drafts else None
        if kind is nn.Linear:
            if last and part.in_features != len(last.bias):
                raise ValueError(f"{place} takes {part.in_features} inputs, but is given {len(last.bias)}.")
            bias = np.zeros(part.out_features) if part.bias is None else _array(part.bias)
            drafts.append(_Draft(_array(part.weight).T, bias))
        elif kind is nn.Dropout:
            (last.noise if last else input_noise).append(Dropout(part.p))
        elif last and last.activation == "identity" and kind in activations and (kind is nn.ReLU or not last.noise):
            if kind is nn.Softmax and part.dim not in (None, 1, -1):
                raise ValueError(f"from_torch cannot carry {place}, {part}: it mixes rows.")
            last.activation = activations[kind]
        elif last and last.activation == "identity" and not last.noise and kind is nn.BatchNorm1d:
            _fold_batch_norm(last, part, place)
        elif not (kind is nn.Identity or (kind is nn.Flatten and (part.start_dim, part.end_dim) == (1, -1))):
            raise ValueError(
                f"from_torch cannot carry {place}, a {kind.__name__}, there. A layer is a Linear and then, if any, "
                "BatchNorm1d, one of ReLU, Sigmoid, Tanh, SiLU and Softmax, and Dropout."
            )
    if not drafts:
        raise ValueError("The model has no Linear layer.")
    layers = [Layer(len(draft.bias), draft.activation, draft.noise) for draft in drafts]
    weights = [(draft.weights, draft.bias) for draft in drafts]
    return Network(len(drafts[0].weights), layers, input_noise, weights=weights)


def _flattened(module: Any, place: str) -> Iterator[tuple[str, Any]]:
    nn = _torch().nn
    if not isinstance(module, nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Sequential, not {type(module).__name__}.")
    if module._forward_hooks or module._forward_pre_hooks:
        raise ValueError(f"from_torch cannot carry the forward hooks of {place}, such as pruning adds. Remove them.")
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        for index, child in enumerate(module):
            yield from _flattened(child, f"{place}[{index}]")
    else:
        yield place, module


def _array(tensor: Any) -> NDArray[np.float64]:
    return np.array(tensor.detach().cpu().double().numpy())


def _fold_batch_norm(draft: _Draft, norm: Any, place: str) -> None:
    if norm.running_var is None:
        raise ValueError(f"from_torch cannot carry {place}, a BatchNorm1d that keeps no running statistics.")
    gain = (_array(norm.weight) if norm.affine else 1) / np.sqrt(_array(norm.running_var) + norm.eps)
    draft.weights = draft.weights * gain
    draft.bias = (draft.bias - _array(norm.running_mean)) * gain + (0 if norm.bias is None else _array(norm.bias))


def to_torch(model: Any) -> Any:
    """A Sequential in eval mode that predicts as a Network or a regressor does, or gives a classifier's probabilities.

    The scaling of inputs and targets, where there is one, becomes a first and a last module. Dropout with one rate for
    a layer becomes nn.Dropout; other noise is left out with a warning, since it affects training and sampling only.
    """
    description = describe(model)
    description.refuse_all_but_numbers("to_torch")
    torch, network = _torch(), description.network
    from auxcore.interop.torch_modules import Exp, InputScaling, OutputScaling

    nn = torch.nn
    modules: list[Any] = [] if description.transform.is_identity else [InputScaling(description.transform)]
    others = {"softmax": [nn.Softmax(dim=-1)], "exp": [Exp()], "identity": []}
    for number, (layer, noise) in enumerate(zip(plain_layers(network), network.noise_stacks, strict=False), 1):
        if layer.kicks:
            raise ValueError(
                f"PyTorch cannot carry the Bernoulli kicks of layer {number}, which change its prediction."
            )
        for neuron in noise:
            if neuron.is_dropout and neuron.rate is not None and neuron.rescale is not None and not np.ptp(neuron.rate):
                modules.append(nn.Dropout(float(neuron.rate.max())))
            elif not neuron.is_silent:
                warnings.warn(f"The PyTorch model will train without the noise {neuron!r}.", stacklevel=2)
        linear = nn.utils.skip_init(nn.Linear, *layer.weights.shape, dtype=torch.float32)
        linear.load_state_dict({"weight": torch.tensor(layer.weights.T), "bias": torch.tensor(layer.bias)})
        name = _MODULE_OF.get(layer.activation)
        modules += [linear, *([getattr(nn, name)()] if name else others[layer.activation])]
    scale, shift = description.output_scale, description.output_shift
    if scale is not None and shift is not None and ((scale != 1) | (shift != 0)).any():
        modules.append(OutputScaling(scale, shift))
    return nn.Sequential(*modules).eval()
