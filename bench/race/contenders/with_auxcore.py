"""auxcore, through its public estimators and `Network`."""

import pickle
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import auxcore
from bench.race.contenders import shared, with_numpy
from bench.race.timing import Stopwatch, time_calls
from bench.race.worker import peak_bytes
from bench.race.workload import HiddenLayer, Problem, Timing, Variant, Weights

_DENSITY_ROWS = 256


def _fitted(problem: Problem, threads: int, callbacks: list) -> Any:
    work = problem.workload
    common: dict[str, Any] = {
        "hidden_layer_sizes": work.sizes[1:-1],
        "activation": work.activation,
        "solver": work.solver,
        "learning_rate_init": work.learning_rate,
        "dropout": work.dropout,
        "noise_std": work.noise_std,
        "input_dropout": work.input_dropout,
        "batch_size": work.batch_size,
        "max_iter": work.rounds + 1,
        "early_stopping": False,
        "standardize": False,
        "n_threads": threads,
        "random_state": 0,
        "callbacks": callbacks,
    }
    if work.task == "classifier":
        return auxcore.AuxMLPClassifier(**common).fit(problem.X, problem.y)
    if work.task == "regressor":
        return auxcore.AuxMLPRegressor(marginalize=work.marginalize, **common).fit(problem.X, problem.y)
    if work.task == "autoencoder":
        return auxcore.DenoisingAutoencoder(loss="cross_entropy", input_noise_std=0.0, **common).fit(problem.X)
    common["hidden_layer_sizes"] = work.sizes[1:-2]
    return auxcore.SemanticHasher(n_bits=work.sizes[-2], code_noise_std=work.code_noise_std, **common).fit(problem.X)


def _weights_of(model: Any) -> Weights:
    pairs = zip(model.coefs_, model.intercepts_, strict=True)
    return [(np.ascontiguousarray(matrix, np.float32), np.asarray(bias, np.float32)) for matrix, bias in pairs]


def densities(problem: Problem, weights: Weights) -> list[float]:
    """The non-zero share of each layer's input on the first rows, by a NumPy pass with the work's noise."""
    work = problem.workload
    layers: list[HiddenLayer] = work.noiseless_layers if work.action == "predict" else work.hidden_layers
    x = shared.dense_rows(problem.X[:_DENSITY_ROWS])
    x = x * (np.random.default_rng(0).random(x.shape) >= work.input_dropout) / (1 - work.input_dropout)
    *hidden, _ = with_numpy.forward(layers, weights, x @ weights[0][0] + weights[0][1])
    return [np.count_nonzero(values) / values.size for values in (x, *hidden)]


def fit(problem: Problem, variant: Variant) -> Timing:
    watch = Stopwatch(problem)
    model = _fitted(problem, variant.threads, [watch.lap])
    timing = replace(watch.timing(model.loss_curve_[-1]), peak_bytes=peak_bytes())
    return replace(timing, densities=densities(problem, _weights_of(model)))


def train(problem: Problem, threads: int) -> tuple[Weights, bytes]:
    """A network for the prediction rows: its weights for the peers, and itself."""
    model = _fitted(problem, threads, [])
    return _weights_of(model), pickle.dumps(model.network_)


def predict(problem: Problem, variant: Variant) -> Timing:
    work, network = problem.workload, pickle.loads(problem.pickled_network)
    run = partial(network.sample, n_samples=work.n_samples) if work.action == "sample" else network.predict
    return time_calls(problem, variant, run)
