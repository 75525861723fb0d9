"""PyTorch with flushed denormals and no DataLoader.

Eager, it uses the fused optimizers. Compiled, the loss, its gradient and the update are one graph.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.race.contenders import shared
from bench.race.timing import time_calls, time_rounds
from bench.race.workload import (
    ADADELTA_EPSILON,
    ADADELTA_RHO,
    MOMENTUM,
    STATES_PER_WEIGHT,
    Problem,
    Timing,
    Variant,
    Workload,
)

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
    "silu": functional.silu,
    "identity": lambda scores: scores,
}
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "sgd": partial(torch.optim.SGD, momentum=MOMENTUM, fused=True),
    "adadelta": partial(torch.optim.Adadelta, rho=ADADELTA_RHO, eps=ADADELTA_EPSILON),  # it has no fused form
}
_compile = partial(torch.compile, fullgraph=True, dynamic=False)

torch.set_flush_denormal(True)  # before the first parallel call, so that the worker threads inherit it
torch.manual_seed(0)


def _forward(layers: list, parameters: list[Tensor], scores: Tensor) -> tuple[Tensor, Tensor]:
    """From the first layer's scores to the last hidden layer and the output scores. Matrices and biases alternate."""
    for index, (activation, noise_std, dropout) in enumerate(layers, 1):
        if noise_std:
            scores = scores.add(torch.randn_like(scores), alpha=noise_std)
        hidden = _ACTIVATIONS[activation](scores)
        if dropout:
            hidden = functional.dropout(hidden, dropout)
        scores = torch.addmm(parameters[2 * index + 1], hidden, parameters[2 * index])
    return hidden, scores


def _loss(work: Workload, layers: list, parameters: list[Tensor], x: Any, y: Tensor) -> Tensor:
    is_sparse = isinstance(x, shared.SparseBatch)
    inputs = x.values if is_sparse else x
    if work.input_dropout:
        inputs = functional.dropout(inputs, work.input_dropout)
    matrix, bias = parameters[:2]
    if is_sparse:
        scores = functional.embedding_bag(x.columns, matrix, x.row_starts, mode="sum", per_sample_weights=inputs) + bias
    else:
        scores = torch.addmm(bias, inputs, matrix)
    hidden, scores = _forward(layers, parameters, scores)

    if work.task == "classifier":
        return functional.cross_entropy(scores, y)
    if work.task == "regressor":
        total = functional.mse_loss(scores, y, reduction="sum")
        if work.marginalize:
            total = total + shared.marginal_variance(work, hidden, parameters[-2])
    elif work.task == "autoencoder":
        total = functional.binary_cross_entropy_with_logits(scores, x, reduction="sum")
    elif is_sparse:
        total = -(x.values * scores.log_softmax(1)[x.rows, x.columns]).sum()
    else:
        total = functional.cross_entropy(scores, x, reduction="sum")
    return total / work.batch_size


def _eager_step(work: Workload, parameters: list[Tensor]) -> Callable[[Any, Tensor], Tensor]:
    optimizer = _OPTIMIZERS[work.solver]([p.requires_grad_() for p in parameters], lr=work.learning_rate)
    layers = work.hidden_layers

    def step(x: Any, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = _loss(work, layers, parameters, x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _compiled_step(work: Workload, parameters: list[Tensor]) -> Callable[[Any, Tensor], Tensor]:
    states = [[p, *(torch.zeros_like(p) for _ in range(STATES_PER_WEIGHT[work.solver]))] for p in parameters]
    count = torch.zeros(())
    gradients_and_loss = torch.func.grad_and_value(partial(_loss, work, work.hidden_layers))

    def step(x: Any, y: Tensor) -> Tensor:
        gradients, loss = gradients_and_loss(parameters, x, y)
        count.add_(1)
        for gradient, state in zip(gradients, states, strict=True):
            for old, new in zip(state, shared.updated(work, torch.sqrt, count, gradient, *state), strict=True):
                old.copy_(new)
        return loss

    return _compile(step)


def _epochs(problem: Problem, variant: Variant) -> Iterator[float]:
    work, y = problem.workload, torch.tensor(problem.y)
    parameters = [torch.tensor(array) for layer in shared.initial_weights(problem) for array in layer]
    step = (_compiled_step if variant.compiled else _eager_step)(work, parameters)
    if variant.form == "sparse":
        parts = zip(*shared.sparse_batches(problem), strict=True)
        inputs = [shared.SparseBatch(*map(torch.tensor, part)) for part in parts]
        batches = list(zip(inputs, y.split(work.batch_size), strict=True))
        while True:
            yield float(torch.stack([step(*batches[i]) for i in torch.randperm(len(batches)).tolist()]).mean())
    X = torch.from_numpy(shared.dense_rows(problem.X))
    while True:
        order = torch.randperm(len(X)).split(work.batch_size)
        yield float(torch.stack([step(X.index_select(0, rows), y.index_select(0, rows)) for rows in order]).mean())


def fit(problem: Problem, variant: Variant) -> Timing:
    return time_rounds(problem, variant, _epochs(problem, variant))


def predict(problem: Problem, variant: Variant) -> Timing:
    work = problem.workload
    parameters = [torch.tensor(array) for layer in problem.weights for array in layer]
    layers = work.hidden_layers if work.action == "sample" else work.noiseless_layers

    def first_scores(x: Tensor) -> Tensor:
        return torch.addmm(parameters[1], x, parameters[0])

    def output(first: Tensor) -> Tensor:
        scores = _forward(layers, parameters, first)[1]
        return scores.softmax(1) if scores.shape[1] > 1 else scores.sigmoid()

    def expected(x: Tensor) -> Tensor:
        return output(first_scores(x))

    def one_sample(first: Tensor) -> Tensor:
        return output(first.clone())  # activations work in place

    if variant.compiled:
        expected, one_sample = _compile(expected), _compile(one_sample)

    def sample(x: Tensor) -> Tensor:
        first = first_scores(x)
        return torch.stack([one_sample(first) for _ in range(work.n_samples)])

    run = sample if work.action == "sample" else expected
    with torch.inference_mode():
        return time_calls(problem, variant, lambda x: run(torch.from_numpy(x)).numpy())
