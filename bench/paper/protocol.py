"""The paper's network and training, with our choices where the paper is silent."""

import argparse
from pathlib import Path

from auxcore import AuxMLPClassifier
from auxcore.sweep import SweepResult

FULL_WIDTH = 2000
# Variances from 1e-5 to 1, as standard deviations.
BOUNDS = {"dropout": (0.0, 1.0), "noise_std": (10**-2.5, 1.0)}
# The paper's own choice, no noise at all, and the changes that the findings speak of.
TELLING_POINTS = {
    "dropout": [(0.5, 0.5), (0.0, 0.0), (0.0, 0.5), (0.5, 0.0)],
    "noise_std": [(1.0, 0.0), (1.0, 1.0)],
}


def paper_network(width: int, patience: int, max_epochs: int) -> AuxMLPClassifier:
    """ADADELTA's defaults are rho = 0.95 and epsilon = 1e-6. A named solver turns every other aid off."""
    return AuxMLPClassifier(
        (width, width),
        "relu",
        solver="adadelta",
        rescale=False,
        batch_size=128,
        max_iter=max_epochs,
        early_stopping=True,
        validation_fraction=0.25,
        n_iter_no_change=patience,
        standardize=False,
        random_state=0,
    )


def data_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {command}", description=description)
    parser.add_argument("data", type=_data_folder, help="the folder that holds mnist/ with the four gzipped idx files")
    return parser


def parser_for(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = data_parser(command, description)
    parser.add_argument("--width", type=int, default=FULL_WIDTH, help="units in each hidden layer (%(default)s)")
    parser.add_argument(
        "--patience", type=int, default=10, help="stop after more than this many epochs with no gain (%(default)s)"
    )
    parser.add_argument("--max-epochs", type=int, default=100, help="(%(default)s)")
    return parser


def _data_folder(name: str) -> Path:
    if not Path(name, "mnist", "train-images-idx3-ubyte.gz").is_file():
        raise argparse.ArgumentTypeError(f"{name} does not hold mnist/train-images-idx3-ubyte.gz")
    return Path(name)


def print_trials(result: SweepResult) -> None:
    for trial in result.trials:
        outcome = "diverged"
        if not trial.diverged:
            outcome = f"validation error {trial.validation_error:.2%}, test error {trial.test_error:.2%}"
        print(
            f"{result.space.over} {trial.point}: {outcome}; "
            f"best epoch {trial.best_epoch} of {trial.epochs}, {trial.cpu_seconds:.0f} s of CPU time"
        )
