"""Fast noise-regularised multi-layer perceptrons on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from auxcore._checkpoint import DivergenceError
from auxcore._sources import get_include
from auxcore.columns import ColumnTransform
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.losses import Loss
from auxcore.marginalized import marginalized_loss, marginalized_loss_and_grad
from auxcore.network import Network
from auxcore.noise import AuxiliaryNeuron, Dropout, Gaussian
from auxcore.optimizers import SGD, Adadelta, Adam
from auxcore.training import History, Trainer

if TYPE_CHECKING:
    from auxcore.estimators.autoencoder import DenoisingAutoencoder
    from auxcore.estimators.classifier import AuxMLPClassifier
    from auxcore.estimators.hasher import SemanticHasher
    from auxcore.estimators.regressor import AuxMLPRegressor
    from auxcore.saving import ModelFileError, load, save

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "Adadelta",
    "Adam",
    "AuxMLPClassifier",
    "AuxMLPRegressor",
    "AuxiliaryNeuron",
    "ColumnTransform",
    "DenoisingAutoencoder",
    "DivergenceError",
    "Dropout",
    "Examples",
    "Gaussian",
    "History",
    "Layer",
    "Loss",
    "ModelFileError",
    "Network",
    "SemanticHasher",
    "Trainer",
    "get_include",
    "load",
    "marginalized_loss",
    "marginalized_loss_and_grad",
    "save",
]

# These import scikit-learn or other heavy libraries, so they load on first use.
_LAZY = {
    "ModelFileError": "auxcore.saving",
    "load": "auxcore.saving",
    "save": "auxcore.saving",
    "AuxMLPClassifier": "auxcore.estimators.classifier",
    "AuxMLPRegressor": "auxcore.estimators.regressor",
    "DenoisingAutoencoder": "auxcore.estimators.autoencoder",
    "SemanticHasher": "auxcore.estimators.hasher",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'auxcore' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
