"""The denoising autoencoder on MNIST (LeCun and Cortes): restoring corrupted digits, and noticing an unseen digit."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from auxcore import DenoisingAutoencoder
from bench import datasets

CODE_SIZE = 32
STD, MASKED = 0.5, 0.5
ANOMALY_ROWS, ANOMALY_EPOCHS = 10_000, 15


def pca_reconstruction(X: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    pca = PCA(CODE_SIZE, random_state=0).fit(X)
    return lambda rows: pca.inverse_transform(pca.transform(rows))


def denoise(data: datasets.Split, seed: int, picture: Path | None) -> None:
    def trained(std: float, rate: float) -> Any:
        noise = {"input_noise_std": std, "input_dropout": rate}
        model = DenoisingAutoencoder(code_size=CODE_SIZE, loss="cross_entropy", random_state=seed, **noise)
        return model.fit(data.X_train).reconstruct

    clean, random = data.X_test, np.random.default_rng(seed)
    pca, noiseless = pca_reconstruction(data.X_train), trained(0, 0)
    cases = {
        f"Gaussian, {STD}": (clean + random.normal(0, STD, clean.shape), STD, 0.0),
        f"Masking, {MASKED:.0%}": (clean * (random.random(clean.shape) >= MASKED), 0.0, MASKED),
    }
    strips = {"Clean": clean}
    print(
        "| Mean squared error | Corrupted | PCA | Trained without noise | Denoiser |\n| --- | --- | --- | --- | --- |"
    )
    for name, (noisy, std, rate) in cases.items():
        restored = trained(std, rate)(noisy)
        # The peers get their best case: masked rows as they are or scaled back up, and results clipped to [0, 1].
        peers = [
            min(np.mean((restore(noisy * gain).clip(0, 1) - clean) ** 2) for gain in {1, 1 / (1 - rate)})
            for restore in (pca, noiseless)
        ]
        errors = np.mean((noisy - clean) ** 2), *peers, np.mean((restored - clean) ** 2)
        print(f"| {name} | " + " | ".join(f"{error:.4f}" for error in errors) + " |", flush=True)
        strips |= {name: noisy, f"{name.split(',')[0]}, restored": restored}
    if picture:
        figure = Figure(figsize=(7.5, 2.7), layout="constrained")
        for axes, (name, rows) in zip(figure.subplots(len(strips)), strips.items(), strict=True):
            axes.imshow(np.hstack(rows[:12].reshape(-1, 28, 28)), "gray_r", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[14], yticklabels=[name])
        figure.savefig(picture, dpi=90, bbox_inches="tight")


def detect(data: datasets.Split, seed: int) -> None:
    """Each digit in turn is left out of training, and is the anomaly among the test rows."""
    table = []
    for digit in range(10):
        X, test = data.X_train[data.y_train != digit][:ANOMALY_ROWS], data.X_test
        model = DenoisingAutoencoder(
            code_size=CODE_SIZE, loss="cross_entropy", max_iter=ANOMALY_EPOCHS, random_state=seed
        ).fit(X)
        scores = (
            -IsolationForest(random_state=seed).fit(X).score_samples(test),
            np.mean((pca_reconstruction(X)(test) - test) ** 2, axis=1),
            model.reconstruction_error(test),
        )
        is_unseen = data.y_test == digit
        table.append(
            [*(roc_auc_score(is_unseen, score) for score in scores), model.is_anomaly(test[~is_unseen]).mean()]
        )
    *columns, false_alarms = np.transpose(table)
    print("\n| ROC AUC | " + " | ".join(map(str, range(10))) + " | Mean |\n" + "| --- " * 12 + "|")
    for name, aucs in zip(("IsolationForest", "PCA", "Denoiser"), columns, strict=True):
        print(f"| {name} | " + " | ".join(f"{auc:.2f}" for auc in aucs) + f" | {aucs.mean():.3f} |")
    print(f"Ordinary test digits above threshold_: {false_alarms.mean():.2%}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.denoising", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that bench/datasets.py describes")
    parser.add_argument("--parts", nargs="+", choices=["denoise", "detect"], default=["denoise", "detect"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, help="where to draw noisy and restored digits")
    args = parser.parse_args()
    data = datasets.mnist(args.data)
    if "denoise" in args.parts:
        denoise(data, args.seed, args.picture)
    if "detect" in args.parts:
        detect(data, args.seed)


if __name__ == "__main__":
    main()
