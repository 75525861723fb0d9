"""JAX: a whole epoch is one jitted `lax.scan` over donated buffers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.race.contenders import shared
from bench.race.timing import time_calls, time_rounds
from bench.race.workload import STATES_PER_WEIGHT, Problem, Timing, Variant, Workload

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "identity": lambda scores: scores,
}
_MOST_DRAWN_AHEAD = 2**24  # noise values; up to here, drawing an epoch's noise before the scan is faster

jax.config.update("jax_threefry_partitionable", False)  # the default computes twice the hashes
_jit = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})


def _draw_noise(work: Workload, input_shape: tuple[int, ...], key: Any) -> dict[tuple[str, int], Any]:
    """One pass's masks and Gaussian noise, by kind and layer; the input is layer -1."""
    keys = iter(jax.random.split(key, 2 * len(work.sizes)))
    noise = {}
    if work.input_dropout:
        noise["keep", -1] = jax.random.bernoulli(next(keys), 1 - work.input_dropout, input_shape)
    for index, layer in enumerate(work.hidden_layers):
        shape = (work.batch_size, work.sizes[index + 1])
        if layer.noise_std:
            noise["normal", index] = jax.random.normal(next(keys), shape)
        if layer.dropout:
            noise["keep", index] = jax.random.bernoulli(next(keys), 1 - layer.dropout, shape)
    return noise


def _dropped(values: Any, keep: Any, rate: float) -> Any:
    return values if keep is None else jnp.where(keep, values * (1 / (1 - rate)), 0)


def _forward(work: Workload, weights: list, scores: Any, noise: dict) -> tuple[Any, Any]:
    """From the first layer's scores to the last hidden layer and the output scores."""
    for index, (layer, (matrix, bias)) in enumerate(zip(work.hidden_layers, weights[1:], strict=True)):
        if ("normal", index) in noise:
            scores += layer.noise_std * noise["normal", index]
        hidden = _dropped(_ACTIVATIONS[layer.activation](scores), noise.get(("keep", index)), layer.dropout)
        scores = hidden @ matrix + bias
    return hidden, scores


def _loss(work: Workload, weights: list, x: Any, y: Any, noise: dict) -> Any:
    is_sparse = isinstance(x, shared.SparseBatch)
    inputs = _dropped(x.values if is_sparse else x, noise.get(("keep", -1)), work.input_dropout)
    matrix, bias = weights[0]
    if is_sparse:
        scores = jax.ops.segment_sum(inputs[:, None] * matrix[x.columns], x.rows, work.batch_size, True)
    else:
        scores = inputs @ matrix
    hidden, scores = _forward(work, weights, scores + bias, noise)

    if work.task == "classifier":
        total = -jnp.take_along_axis(jax.nn.log_softmax(scores), y[:, None], axis=1).sum()
    elif work.task == "regressor":
        total = ((scores - y) ** 2).sum()
        if work.marginalize:
            total += shared.marginal_variance(work, hidden, weights[-1][0])
    elif work.task == "autoencoder":
        total = (jax.nn.softplus(scores) - x * scores).sum()
    elif is_sparse:
        total = (x.values * (jax.nn.logsumexp(scores, axis=1)[x.rows] - scores[x.rows, x.columns])).sum()
    else:
        total = -(x * jax.nn.log_softmax(scores)).sum()
    return total / work.batch_size


def _epochs(problem: Problem, variant: Variant) -> Iterator[float]:
    work, is_sparse = problem.workload, variant.form == "sparse"
    X = shared.sparse_batches(problem) if is_sparse else shared.dense_rows(problem.X)
    y = problem.y.reshape(problem.steps, work.batch_size, *problem.y.shape[1:]) if is_sparse else problem.y
    input_shape = X.values.shape[1:] if isinstance(X, shared.SparseBatch) else (work.batch_size, work.sizes[0])
    draw = partial(_draw_noise, work, input_shape)
    drawn_in_a_step = sum(values.size for values in jax.eval_shape(draw, jax.random.key(0)).values())
    ahead = drawn_in_a_step * problem.steps <= _MOST_DRAWN_AHEAD

    @partial(_jit, donate_argnums=0)
    def epoch(state: tuple, data: tuple, order: Any, seed: Any) -> tuple:
        def step(state: tuple, batch: tuple) -> tuple:
            (count, weights, *moments), (rows, noise) = state, batch
            x, y = jax.tree.map(lambda array: array[rows], data)
            loss, gradients = jax.value_and_grad(_loss, 1)(work, weights, x, y, noise if ahead else draw(noise))
            new = jax.tree.map(partial(shared.updated, work, jnp.sqrt, count), gradients, weights, *moments)
            return (count + 1, *jax.tree.transpose(jax.tree.structure(weights), None, new)), loss

        keys = jax.random.split(jax.random.key(seed, impl=variant.generator), len(order))
        losses: jax.Array
        state, losses = jax.lax.scan(step, state, (order, jax.vmap(draw)(keys) if ahead else keys))
        return state, losses.mean()

    weights = jax.device_put(shared.initial_weights(problem))
    moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(STATES_PER_WEIGHT[work.solver])]
    state, data, rng = (jnp.float32(1), weights, *moments), jax.device_put((X, y)), np.random.default_rng(0)
    while True:
        order = rng.permutation(problem.steps) if is_sparse else rng.permutation(len(y)).reshape(problem.steps, -1)
        state, loss = jax.block_until_ready(epoch(state, data, order.astype(np.int32), rng.integers(2**31)))
        yield float(loss)


def fit(problem: Problem, variant: Variant) -> Timing:
    return time_rounds(problem, variant, _epochs(problem, variant))


def predict(problem: Problem, variant: Variant) -> Timing:
    work = problem.workload
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # a hand-over to another thread costs more than one row

    @_jit
    def probabilities(weights: list, x: Any, seed: Any) -> Any:
        first = x @ weights[0][0] + weights[0][1]

        def output(noise: dict) -> Any:
            scores = _forward(work, weights, first, noise)[1]
            return jax.nn.softmax(scores) if scores.shape[1] > 1 else jax.nn.sigmoid(scores)

        if work.action == "predict":
            return output({})
        keys = jax.random.split(jax.random.key(seed, impl=variant.generator), work.n_samples)
        return jax.lax.map(lambda key: output(_draw_noise(work, x.shape, key)), keys)

    weights, seed = jax.device_put((problem.weights, 0))
    return time_calls(problem, variant, lambda x: np.asarray(probabilities(weights, x, seed)))
