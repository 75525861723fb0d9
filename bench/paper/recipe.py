"""Trains the recipe for 1.0% MNIST test error, which uses no convolution and no image distortion."""

import time

import numpy as np

from auxcore import AuxMLPClassifier
from bench.datasets import mnist
from bench.paper.protocol import data_parser


def recipe(seed: int) -> AuxMLPClassifier:
    return AuxMLPClassifier(
        (1024, 512, 256),
        solver="sgd",
        learning_rate_init=0.2,
        schedule="one_cycle",
        max_iter=300,
        batch_size=256,
        weight_decay=1e-3,
        input_noise_std=0.35,
        input_dropout=0.25,
        label_smoothing=0.1,
        standardize=False,
        random_state=seed,
    )


def main() -> None:
    parser = data_parser("bench.paper.recipe", __doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one run for each (0 1 2)")
    parser.add_argument("--validate", action="store_true", help="score 10,000 held-out training rows, not the test set")
    args = parser.parse_args()
    X, y, X_scored, y_scored = mnist(args.data)
    if args.validate:
        kept, held_out = np.split(np.random.default_rng(0).permutation(len(y)), [50_000])
        X, y, X_scored, y_scored = X[kept], y[kept], X[held_out], y[held_out]
    name, errors = "validation error" if args.validate else "test error", []
    for seed in args.seeds:
        wall, cpu = time.perf_counter(), time.process_time()
        model = recipe(seed).fit(X, y)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        errors.append(1 - model.score(X_scored, y_scored))
        print(f"seed {seed}: {name} {errors[-1]:.2%}, {wall:.0f} s, {cpu:.0f} s of CPU time", flush=True)
    print(f"mean {name}: {np.mean(errors):.3%}")


if __name__ == "__main__":
    main()
