"""The paper's network and training, with our choices where the paper is silent."""

import argparse
from pathlib import Path

from auxcore import AuxMLPClassifier

FULL_WIDTH = 2000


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


def parser_for(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {command}", description=description)
    parser.add_argument("data", type=Path, help="the folder that holds mnist/ with the four gzipped idx files")
    parser.add_argument("--width", type=int, default=FULL_WIDTH, help="units in each hidden layer (%(default)s)")
    parser.add_argument("--patience", type=int, default=10, help="epochs to wait for a better one (%(default)s)")
    parser.add_argument("--max-epochs", type=int, default=100, help="(%(default)s)")
    return parser
