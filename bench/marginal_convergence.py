"""Times training to a given expected loss, with dropout marginalized and sampled: 8-256-1, ReLU, Adam, batch 128.

The goal is the lowest expected training loss that sampling reaches in a fixed number of steps. Each way of training
gets its best constant learning rate for that goal, and losses are means over seeds.
"""

import argparse
import time

import numpy as np

from auxcore import Adam, Dropout, Examples, History, Layer, Network, Trainer
from bench.datasets import uci

LEARNING_RATES = (1e-3, 3e-3, 1e-2, 3e-2)
SEEDS, STEPS, BATCH = 3, 4000, 128


def trainer(dropout: float, marginalize: bool, rate: float, seed: int) -> Trainer:
    network = Network(8, [Layer(256, "relu", Dropout(dropout)), Layer(1, "identity")], seed=seed)
    return Trainer(network, Adam(rate), batch_size=BATCH, marginalize=marginalize)


def expected_losses(trainer: Trainer, examples: Examples, epochs: int) -> list[float]:
    losses: list[float] = []

    def record(history: History) -> None:
        losses.append(history.network.loss_and_gradient(examples, marginalize=True)[0])

    trainer.fit(examples, epochs=epochs, callbacks=[record])
    return losses


def seconds(trainer: Trainer, examples: Examples, epochs: int) -> float:
    start = time.perf_counter()
    trainer.fit(examples, epochs=epochs)
    return time.perf_counter() - start


def race(examples: Examples, dropout: float) -> str:
    steps = -(-examples.n_rows // BATCH)

    def curve(marginalize: bool, rate: float) -> np.ndarray:
        trainers = (trainer(dropout, marginalize, rate, seed) for seed in range(SEEDS))
        return np.mean([expected_losses(each, examples, STEPS // steps) for each in trainers], axis=0)

    curves = {marginalize: {rate: curve(marginalize, rate) for rate in LEARNING_RATES} for marginalize in (False, True)}
    goal, cells = min(losses.min() for losses in curves[False].values()), []
    for marginalize, by_rate in curves.items():
        arrivals = [
            (int(np.argmax(losses <= goal)) + 1, rate) for rate, losses in by_rate.items() if losses.min() <= goal
        ]
        if not arrivals:
            cells.append(f"not in {STEPS:,} steps")
            continue
        epochs, rate = min(arrivals)
        taken = np.median([seconds(trainer(dropout, marginalize, rate, seed), examples, epochs) for seed in range(5)])
        cells.append(f"{epochs * steps:,} steps, {1e3 * taken:.0f} ms")
    return f"{goal:.4f} | " + " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.marginal_convergence", description=__doc__)
    parser.add_argument("data", help="the data folder; see bench/datasets.py")
    data = parser.parse_args().data
    print("| Set | Dropout | Expected loss | Sampled | Marginalized |\n| --- | ---: | ---: | ---: | ---: |")
    for name in ("concrete", "kin8nm"):
        X, y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in uci(data, name))
        for dropout in (0.1, 0.5):
            print(f"| {name} | {dropout} | {race(Examples(X, y), dropout)} |", flush=True)


if __name__ == "__main__":
    main()
