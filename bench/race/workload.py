"""What is raced: a description of the work, its data, and what a contender hands back."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

Weights = list[tuple[np.ndarray, np.ndarray]]  # per layer: the (inputs, units) matrix and the bias

MOMENTUM = 0.9
ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8
ADADELTA_RHO, ADADELTA_EPSILON = 0.95, 1e-6
STATES_PER_WEIGHT = {"sgd": 1, "adam": 2, "adadelta": 2}


class HiddenLayer(NamedTuple):
    """Gaussian noise, then the activation, then dropout that rescales the kept units."""

    activation: str
    noise_std: float
    dropout: float


@dataclass(frozen=True)
class Workload:
    """A network and what to do with it.

    The task sets the loss: softmax over classes, squared error, binary cross-entropy against the input (autoencoder),
    or softmax over the input's words (hasher, whose last hidden layer is the sigmoid code).
    """

    name: str
    sizes: tuple[int, ...]  # input, hidden layers, output
    task: Literal["classifier", "regressor", "autoencoder", "hasher"] = "classifier"
    action: Literal["fit", "predict", "sample"] = "fit"
    activation: str = "relu"
    dropout: float = 0.0
    noise_std: float = 0.0
    input_dropout: float = 0.0
    code_noise_std: float = 0.0
    marginalize: bool = False
    solver: str = "adam"
    learning_rate: float = 1e-3
    batch_size: int = 128  # rows in a step or a call
    n_samples: int = 1
    rounds: int = 3  # timed passes over the rows, after one that is not timed

    @property
    def hidden_layers(self) -> list[HiddenLayer]:
        layers = [HiddenLayer(self.activation, self.noise_std, self.dropout)] * (len(self.sizes) - 2)
        if self.task == "hasher":
            layers[-1] = HiddenLayer("sigmoid", self.code_noise_std, 0.0)
        if self.marginalize:
            layers[-1] = layers[-1]._replace(dropout=0.0)  # the loss accounts for it
        return layers

    @property
    def noiseless_layers(self) -> list[HiddenLayer]:
        return [HiddenLayer(layer.activation, 0.0, 0.0) for layer in self.hidden_layers]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return list(zip(self.sizes, self.sizes[1:], strict=False))

    @property
    def n_weights(self) -> int:
        return sum(inputs * units for inputs, units in self.shapes)

    def describe(self) -> str:
        net = f"{self.task} {'-'.join(map(str, self.sizes))} {self.activation}"
        if self.action != "fit":
            samples = f", {self.n_samples} samples" if self.action == "sample" else ""
            return f"trained {net}, batch {self.batch_size}{samples}"
        noises = ("dropout", "noise_std", "input_dropout", "code_noise_std", "marginalize")
        settings = [f"{name}={value}" for name in noises if (value := getattr(self, name))]
        return ", ".join([net, *settings, self.solver, f"batch {self.batch_size}"])


@dataclass
class Problem:
    """A workload with its rows, a whole number of batches, in the form a user would hold them."""

    workload: Workload
    X: Any  # array, DataFrame or CSR matrix
    y: Any = None  # labels from 0, or (rows, outputs) targets
    weights: Weights = field(default_factory=list)  # trained ones, to predict with
    pickled_network: bytes = b""  # the same weights as auxcore holds them

    @property
    def steps(self) -> int:
        return int(self.X.shape[0]) // self.workload.batch_size

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.X, "indptr")

    def describe_input(self) -> str:
        values = self.X.data if self.is_sparse else np.asarray(self.X)
        form = "CSR" if self.is_sparse else type(self.X).__name__
        density = np.count_nonzero(values) / np.prod(self.X.shape)
        return f"{self.X.shape[0]} rows, {values.dtype} {form}, {density:.1%} non-zero"


@dataclass(frozen=True)
class Variant:
    """One way for a contender to do the work. Each runs in its own process, and the fastest counts."""

    threads: int
    form: str = ""  # what becomes of CSR input: "sparse" or "densified"
    generator: str = ""  # of random numbers, where the contender has a choice
    compiled: bool = False
    give_up_above: float = float("inf")  # seconds a step, past which it has clearly lost to another variant


@dataclass
class Timing:
    """What one variant measured."""

    seconds: float  # median time of a step or call
    first_round_seconds: float  # with set-up and compilation; not part of `seconds`
    quality: float  # mean training loss of the last epoch, or error rate of the predictions
    densities: list[float] = field(default_factory=list)  # auxcore only: non-zero share of each layer's input
    peak_bytes: int = 0
    variant: str = ""
    runs: list[float] = field(default_factory=list)  # each process's time; `seconds` is then their median
