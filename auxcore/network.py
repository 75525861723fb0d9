"""A multi-layer perceptron with auxiliary stochastic neurons: its weights and its predictions."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._checks import one_of, whole_number
from auxcore._core.epoch import EpochRunner
from auxcore._core.matrix import Matrix, Transform, as_rows
from auxcore._core.model import Model
from auxcore._core.runtime import MAX_STACK, MAX_THREADS
from auxcore._layout import Layout, Weights
from auxcore.columns import ColumnTransform
from auxcore.examples import as_examples
from auxcore.layers import ACTIVATIONS, HIDDEN_ACTIVATIONS, MAX_UNITS, Layer
from auxcore.losses import Loss, loss_for
from auxcore.noise import AuxiliaryNeuron, Noise, UnitNoise, as_stack
from auxcore.optimizers import STORE_GRADIENT

MAX_LAYERS = 1000
MAX_PARAMETERS = 2**32
_CELLS_PER_BLOCK = 2**20  # bounds the memory of Monte Carlo summaries
_SAMPLES_PER_BLOCK = 64
_sample_counter_lock = threading.Lock()


class Network:
    """A network of ``n_inputs`` inputs and the given layers, the last of which is the output.

    Parameters
    ----------
    input_noise : auxiliary neuron or list, optional
        Applied to the inputs in the order given.
    seed : int, optional
        Fixes the initial weights (uniform within ``1 / sqrt(inputs)``), the order of rows and all noise.
    transform : ColumnTransform, optional
        Makes the inputs from the columns of X, before the noise.
    weights : list of (weights, bias), optional
        In place of random ones.
    n_threads : int, optional
        The most threads to use. None follows OpenMP, threadpoolctl and the CPU quota. No result depends on it.
    """

    # What pickles and model files hold beside the weights.
    _STORED = ("n_inputs", "layers", "input_noise", "seed", "transform", "n_threads", "samples_drawn", "noise_levels")

    def __init__(
        self,
        n_inputs: int,
        layers: Sequence[Layer],
        input_noise: Noise = None,
        seed: int | None = None,
        *,
        transform: ColumnTransform | None = None,
        weights: Sequence[tuple[ArrayLike, ArrayLike]] | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_inputs = whole_number("n_inputs", n_inputs, high=MAX_UNITS)
        self.layers = _checked_layers(layers)
        self.input_noise = as_stack(input_noise)
        self.seed = secrets.randbits(63) if seed is None else _checked_seed(seed)
        if transform is not None and transform.n_inputs != n_inputs:
            raise ValueError(f"The transform makes {transform.n_inputs} inputs, but the network takes {n_inputs}.")
        self.transform = transform
        self.n_threads = n_threads
        self.samples_drawn = 0
        self._layout = Layout(self.widths)
        if self._layout.size > MAX_PARAMETERS:
            raise ValueError(f"A network may have {MAX_PARAMETERS:,} weights at most, not {self._layout.size:,}.")
        self._parameters = self._layout.zeros()
        self._revision = 0  # tells a trainer that something else has changed the weights
        # Factors on each noise's u, by position and place in `noise_stacks`; training leaves a schedule's last value.
        self.noise_levels = np.ones((len(self.layers) + 1, MAX_STACK), np.float32)
        self._model = self._build_model(self._parameters)
        self._partial_models: dict[int, Model] = {}
        self.set_weights(self._random_weights() if weights is None else weights)

    @property
    def n_threads(self) -> int | None:
        return self._n_threads

    @n_threads.setter
    def n_threads(self, count: int | None) -> None:
        self._n_threads = None if count is None else whole_number("n_threads", count, high=MAX_THREADS)

    @property
    def widths(self) -> list[int]:
        return [self.n_inputs, *(layer.units for layer in self.layers)]

    @property
    def noise_stacks(self) -> list[tuple[AuxiliaryNeuron, ...]]:
        """The noise at each position: the input, then each layer."""
        return [self.input_noise, *(layer.noise for layer in self.layers)]

    def unit_noises(self) -> list[list[UnitNoise]]:
        """The noise at each position, checked and spread over its units."""
        names = ["the input", *(f"hidden layer {number}" for number in range(1, len(self.layers) + 1))]
        return [
            [neuron.for_units(units, name) for neuron in stack]
            for stack, units, name in zip(self.noise_stacks, self.widths, names, strict=True)
        ]

    def variance_ratio(self) -> NDArray[np.float64] | None:
        """Variance over squared mean for each unit of the last hidden layer under its dropout.

        None if it has no dropout, or has masking (``rescale=None``), whose prediction is not its mean.
        """
        stack = self.layers[-2].noise if len(self.layers) > 1 else ()
        rates = [neuron.rate for neuron in stack if neuron.is_dropout and neuron.rate is not None]
        if not rates or any(neuron.is_dropout and neuron.rescale is None for neuron in stack):
            return None
        keep = np.prod([np.broadcast_to(1 - rate, self.layers[-2].units) for rate in rates], axis=0)
        return np.divide(1 - keep, keep, out=np.zeros_like(keep), where=keep > 0)

    def _build_model(self, parameters: NDArray[np.float32], depth: int | None = None) -> Model:
        """With ``depth``, a model that stops at that hidden layer's activations, before its dropout."""
        noises = self.unit_noises()
        if depth is not None:
            noises[depth] = [noise._replace(mean_gain=None) for noise in noises[depth]]
        layers = [
            (inputs, layer.units, ACTIVATIONS.index(layer.activation), stack, by_unit)
            for inputs, layer, stack, by_unit in zip(
                self.widths, self.layers[:depth], noises[1:], self._layout.by_unit, strict=False
            )
        ]
        transform = None if self.transform is None else Transform(self.transform)
        ratio = self.variance_ratio() if depth is None else None
        return Model(layers, noises[0], parameters, self.noise_levels, transform, ratio)

    def _random_weights(self) -> Weights:
        random = np.random.default_rng(self.seed)

        def uniform(bound: float, *shape: int) -> NDArray[np.float32]:
            values = random.random(shape, np.float32)
            values -= 0.5
            values *= 2 * bound
            return values

        return [(uniform(m**-0.5, m, n), uniform(m**-0.5, n)) for m, n in self._layout.shapes]

    def get_weights(self, expected: bool = False) -> Weights:
        """Copies of each layer's (weights of shape (inputs, units), bias).

        With ``expected=True`` dropout's scaling is folded in, so that a plain MLP with them predicts as this one does.
        The transform and finite Bernoulli kicks are not folded in.
        """
        weights = self._layout.unpack(self._parameters)
        for (matrix, _), stack in zip(weights, self.unit_noises() if expected else (), strict=False):
            for noise in stack:
                if noise.mean_gain is not None:
                    matrix *= noise.mean_gain[:, None].astype(np.float32)
        return weights

    def set_weights(self, weights: Sequence[tuple[ArrayLike, ArrayLike]]) -> None:
        self._layout.pack(weights, self._parameters)
        self._revision += 1

    def predict(self, X: Any, rows: ArrayLike | None = None, raw: bool = False) -> NDArray[np.float32]:
        """Expected activations of the outputs in one pass, as (rows, outputs).

        ``rows`` picks rows without copying them. ``raw=True`` gives the scores before the output's activation.
        """
        if rows is None:
            return self._model.predict(X, self._n_threads, None, raw)
        X = _as_matrix(X)
        return self._model.predict(X, self._n_threads, as_rows(rows, X.n_rows), raw)

    def activations(self, X: Any, layer: int = -2, rows: ArrayLike | None = None) -> NDArray[np.float32]:
        """Expected activations of ``layers[layer]``, by default the last hidden one, before its dropout."""
        count = len(self.layers)
        depth = whole_number("layer", layer, -count, count - 1) % count + 1
        if depth not in self._partial_models:
            self._partial_models[depth] = self._build_model(self._parameters, depth)
        X = _as_matrix(X)
        return self._partial_models[depth].predict(X, self._n_threads, as_rows(rows, X.n_rows))

    def inputs(self, X: Any, rows: ArrayLike | None = None) -> NDArray[np.float32]:
        """X after the transform, dense."""
        X = _as_matrix(X)
        self._model.predict(X, 1, np.empty(0, np.int64))  # checks the number of columns
        return X.transformed(self._model.transform, as_rows(rows, X.n_rows))

    def _sample_stream(self, n_samples: int, seed: int | None) -> tuple[int, int]:
        """The key and the number of the first sample. Without a seed, each call gets samples not drawn before."""
        n_samples = whole_number("n_samples", n_samples, high=2**31 - 1)
        if seed is not None:
            return _checked_seed(seed), 0
        with _sample_counter_lock:
            self.samples_drawn += n_samples
            return self.seed, self.samples_drawn - n_samples

    def sample(
        self, X: Any, n_samples: int = 50, *, seed: int | None = None, shared_masks: bool = False
    ) -> NDArray[np.float32]:
        """Outputs with all noise drawn, as (n_samples, rows, outputs).

        With ``shared_masks`` every row gets the same noise, so a row's samples do not depend on its place in X.
        """
        key, first = self._sample_stream(n_samples, seed)
        samples: NDArray[np.float32] = self._model.sample(
            X, self._n_threads, None, n_samples, key, first, 0, shared_masks
        )
        return samples

    def sample_blocks(
        self,
        X: Any,
        n_samples: int,
        *,
        seed: int | None = None,
        shared_masks: bool = False,
        with_variance: bool = False,
    ) -> Iterator[tuple[slice, Any]]:
        """What `sample` returns, in pieces of bounded size: yields a slice of rows and some of their samples.

        With ``with_variance`` the last hidden layer's dropout is integrated out, not drawn, and each piece is a pair:
        outputs, and the variance of their scores under that dropout.
        """
        X = _as_matrix(X)
        key, first = self._sample_stream(n_samples, seed)
        step = max(1, _CELLS_PER_BLOCK // (min(n_samples, _SAMPLES_PER_BLOCK) * self.layers[-1].units))
        for start in range(0, max(X.n_rows, 1), step):
            rows = np.arange(start, min(start + step, X.n_rows), dtype=np.int64)
            for done in range(0, n_samples, _SAMPLES_PER_BLOCK):
                count = min(_SAMPLES_PER_BLOCK, n_samples - done)
                yield (
                    slice(start, start + len(rows)),
                    self._model.sample(
                        X, self._n_threads, rows, count, key, first + done, start, shared_masks, with_variance
                    ),
                )

    def predict_monte_carlo(
        self, X: Any, n_samples: int = 50, *, statistic: str = "mean", seed: int | None = None
    ) -> NDArray[Any]:
        """The "mean" of the sampled outputs, or the "mode": the number of the class that wins most often.

        A single output stands for class 1 where it is above a half.
        """
        voting = one_of("statistic", statistic, ("mean", "mode")) == "mode"
        X, outputs = _as_matrix(X), self.layers[-1].units
        result = np.empty(X.n_rows, np.intp) if voting else np.empty((X.n_rows, outputs), np.float32)
        for rows, pieces in groupby(self.sample_blocks(X, n_samples, seed=seed), lambda piece: piece[0]):
            total = np.zeros((rows.stop - rows.start, max(outputs, 2) if voting else outputs))
            for _, samples in pieces:
                if voting:
                    winners = samples.argmax(axis=2, keepdims=True) if outputs > 1 else samples > 0.5
                    samples = winners == np.arange(total.shape[1])
                total += samples.sum(axis=0, dtype=np.float64)
            result[rows] = total.argmax(axis=1) if voting else total / n_samples
        return result

    def loss_and_gradient(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        loss: Loss | str | None = None,
        step: int = 0,
        marginalize: bool = False,
    ) -> tuple[float, Weights]:
        """The mean loss of one batch, or of `Examples`, with the noise of training step ``step``, and its gradient."""
        examples = as_examples(X, y, sample_weight)
        batch = examples.check(self._model, loss_for(self.layers[-1].activation, loss, marginalize), marginalize)
        gradient = self._layout.zeros()
        runner = EpochRunner(
            self._model, batch.X, batch.targets, batch.sample_weight, len(batch.rows), self.seed,
            whole_number("step", step, 0), STORE_GRADIENT, gradient, marginalize,
        )  # fmt: skip
        value = runner.run(batch.rows[:], np.ones(1), self.noise_levels.reshape(1, -1), self._n_threads)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise ValueError("The loss overflows float32: the input, the targets or the weights are too large.")
        return value, self._layout.unpack(gradient)

    def __getstate__(self) -> dict[str, Any]:
        """Plain arrays only, so that a pickle does not depend on the kernels' layout."""
        return {name: getattr(self, name) for name in self._STORED} | {"weights": self.get_weights()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = dict(state)
        samples_drawn, levels = arguments.pop("samples_drawn"), arguments.pop("noise_levels")
        Network.__init__(self, **arguments)
        self.samples_drawn, self.noise_levels[:] = samples_drawn, levels

    def __repr__(self) -> str:
        noise = f", input_noise={list(self.input_noise)}" if self.input_noise else ""
        return f"Network({self.n_inputs}, {list(self.layers)}{noise})"


def _as_matrix(X: Any) -> Matrix:
    return X if isinstance(X, Matrix) else Matrix(X)


def _checked_seed(seed: int) -> int:
    return whole_number("seed", seed, 0, 2**64 - 1)


def _checked_layers(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    if not isinstance(layers, Sequence) or not all(isinstance(layer, Layer) for layer in layers):
        raise TypeError("layers must be a list of Layer objects.")
    whole_number("The number of layers", len(layers), high=MAX_LAYERS)
    for number, layer in enumerate(layers[:-1], 1):
        one_of(f"The activation of hidden layer {number}", layer.activation, HIDDEN_ACTIVATIONS)
    if layers[-1].noise:
        raise ValueError("The output layer takes no noise; put it on a hidden layer or the input.")
    return tuple(layers)
