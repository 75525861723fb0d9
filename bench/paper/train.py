"""Trains the paper's network on MNIST with dropout 0.5 and with none, and prints both errors."""

from auxcore.sweep import run_sweep
from bench.datasets import mnist
from bench.paper.protocol import TELLING_POINTS, paper_network, parser_for, print_trials


def main() -> None:
    args = parser_for("bench.paper.train", __doc__).parse_args()
    network = paper_network(args.width, args.patience, args.max_epochs)
    X, y, X_test, y_test = mnist(args.data)
    points = TELLING_POINTS["dropout"][:2]
    print_trials(run_sweep(network, X, y, points=points, X_test=X_test, y_test=y_test, progress=True))


if __name__ == "__main__":
    main()
