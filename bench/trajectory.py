"""Ten steps of each optimizer beside float64 PyTorch, given the same noise: python -m bench.trajectory"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from sklearn.datasets import load_digits

from auxcore import SGD, Adadelta, Adam, Dropout, Gaussian, Layer, Network, Trainer
from auxcore.noise import AuxiliaryNeuron
from auxcore.optimizers import Optimizer
from tests.reference import draw

STEPS, BATCH = 10, 128
LOSS_TOLERANCE, WEIGHT_TOLERANCE = 1e-5, 1e-3

MakeOptimizer = Callable[[list[torch.Tensor], list[torch.Tensor]], torch.optim.Optimizer]
PAIRS: dict[str, tuple[Optimizer, MakeOptimizer]] = {
    "SGD": (SGD(0.1, nesterov=False), lambda weights, biases: torch.optim.SGD(weights + biases, 0.1, 0.9)),
    "Nesterov": (SGD(0.1), lambda weights, biases: torch.optim.SGD(weights + biases, 0.1, 0.9, nesterov=True)),
    "Adam": (Adam(), lambda weights, biases: torch.optim.Adam(weights + biases)),
    "AdamW": (
        Adam(weight_decay=0.5),
        lambda weights, biases: torch.optim.AdamW(
            [{"params": weights, "weight_decay": 0.5}, {"params": biases, "weight_decay": 0}]
        ),
    ),
    "ADADELTA": (Adadelta(), lambda weights, biases: torch.optim.Adadelta(weights + biases, rho=0.95)),
}


def new_network() -> Network:
    hidden = [Layer(500, "relu", Dropout(0.5)), Layer(300, "tanh", [Gaussian(0.1), Dropout(0.3, rescale=False)])]
    return Network(64, [*hidden, Layer(10, "softmax")], Dropout(0.2), seed=0)


def flat(network: Network) -> np.ndarray:
    return np.concatenate([part.ravel() for layer in network.get_weights() for part in layer])


def torch_trajectory(make: MakeOptimizer, X: np.ndarray, y: np.ndarray) -> tuple[list[float], np.ndarray]:
    network = new_network()
    layers = [[torch.tensor(part).double().requires_grad_() for part in layer] for layer in network.get_weights()]
    weights, biases = (list(parts) for parts in zip(*layers, strict=True))
    optimizer, losses = make(weights, biases), []

    def r(step: int, position: int, place: int) -> torch.Tensor:
        neuron: AuxiliaryNeuron = network.noise_stacks[position][place]
        return torch.tensor(draw(neuron, network.seed, step, position, place, BATCH, network.widths[position]))

    for step in range(STEPS):
        h = torch.tensor(X[step]) * ~r(step, 0, 0) / 0.8
        h = torch.relu(h @ weights[0] + biases[0]) * ~r(step, 1, 0) / 0.5
        h = torch.tanh(h @ weights[1] + biases[1] + 0.1 * r(step, 2, 0)) * ~r(step, 2, 1)
        loss = torch.nn.functional.cross_entropy(h @ weights[2] + biases[2], torch.tensor(y[step]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, np.concatenate([part.detach().numpy().ravel() for layer in layers for part in layer])


def main() -> int:
    X, y = load_digits(return_X_y=True)
    X, y = X[: STEPS * BATCH].reshape(STEPS, BATCH, -1) / 16, y[: STEPS * BATCH].reshape(STEPS, BATCH)
    print(f"{'optimizer':10}{'first loss':>12}{'last loss':>12}{'PyTorch':>12}{'loss error':>12}{'weight error':>14}")
    agree = True
    for name, (optimizer, make) in PAIRS.items():
        trainer = Trainer(new_network(), optimizer, batch_size=BATCH)
        losses = [trainer.fit(X[step], y[step], shuffle=False).loss[0] for step in range(STEPS)]
        expected, weights = torch_trajectory(make, X, y)
        loss_error = np.abs(np.divide(losses, expected) - 1).max()
        # As a share of the way that the weights moved.
        weight_error = np.linalg.norm(flat(trainer.network) - weights) / np.linalg.norm(weights - flat(new_network()))
        print(f"{name:10}{losses[0]:12.6f}{losses[-1]:12.6f}{expected[-1]:12.6f}{loss_error:12.1e}{weight_error:14.1e}")
        agree &= bool(loss_error < LOSS_TOLERANCE and weight_error < WEIGHT_TOLERANCE)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
