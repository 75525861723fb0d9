"""The default hasher beside random hyperplanes and faiss's ITQ, and what noise does to its bottleneck.

Test rows query the training rows. The score is the share of the 100 nearest codes that have the query's label.
Data: 20 Newsgroups (Ken Lang) and MNIST (LeCun and Cortes).
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.decomposition import TruncatedSVD

from auxcore import SemanticHasher
from bench import datasets

Encoder = Callable[[Any], np.ndarray]
LOADERS = {"newsgroups": datasets.newsgroups, "mnist": datasets.mnist}


def precision(encode: Encoder, data: datasets.Split) -> float:
    codes = encode(data.X_train)
    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.add(codes)
    _, neighbours = index.search(encode(data.X_test), 100)
    return float((data.y_train[neighbours] == data.y_test[:, None]).mean())


def hyperplanes(X: Any, bits: int, seed: int) -> Encoder:
    """Through the mean row."""
    normals = np.random.default_rng(seed).standard_normal((X.shape[1], bits), np.float32)
    offsets = (X @ normals).mean(axis=0)
    return lambda rows: np.packbits(rows @ normals > offsets, axis=1)


def itq(X: Any, bits: int, seed: int) -> Encoder:
    """faiss takes only dense rows, so an SVD stands in for its PCA on sparse ones."""
    reduce = TruncatedSVD(bits, random_state=seed).fit(X).transform if sparse.issparse(X) else np.asarray
    dense = reduce(X)
    rotation = faiss.ITQTransform(dense.shape[1], bits, not sparse.issparse(X))
    rotation.train(dense)
    return lambda rows: np.packbits(rotation.apply(reduce(rows)) > 0, axis=1)


def compare(name: str, data: datasets.Split, lengths: list[int], seed: int) -> None:
    print(f"\n| {name} | Random hyperplanes | ITQ | auxcore | auxcore's fit |\n| --- | --- | --- | --- | --- |")
    for bits in lengths:
        start = time.process_time()
        hasher = SemanticHasher(n_bits=bits, random_state=seed).fit(data.X_train)
        seconds = time.process_time() - start
        encoders = hyperplanes(data.X_train, bits, seed), itq(data.X_train, bits, seed), hasher.transform
        scores = " | ".join(f"{precision(encode, data):.3f}" for encode in encoders)
        print(f"| {bits} bits | {scores} | {seconds:.0f} CPU s |", flush=True)


def noise_and_saturation(data: datasets.Split, seed: int, picture: Path | None) -> None:
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    print("\n| code_noise_std | Within 0.1 of 0 or 1 | Precision |\n| --- | --- | --- |")
    for axes, std in zip(figure.subplots(1, 3, sharey=True), (0, 1, 4), strict=True):
        hasher = SemanticHasher(code_noise_std=std, random_state=seed).fit(data.X_train)
        share = hasher.saturation(data.X_test).mean()
        print(f"| {std} | {share:.0%} | {precision(hasher.transform, data):.3f} |", flush=True)
        activations = hasher.real_codes(data.X_test).ravel()
        shares = np.full(activations.size, 1 / activations.size)
        axes.hist(activations, bins=25, range=(0, 1), weights=shares, color="#2a6f97")
        axes.set(title=f"code_noise_std = {std}", xlabel="activation")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("share of activations")
    if picture:
        figure.savefig(picture, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.hashing", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that bench/datasets.py describes")
    parser.add_argument("--parts", nargs="+", choices=[*LOADERS, "noise"], default=[*LOADERS, "noise"])
    parser.add_argument("--bits", nargs="+", type=int, default=[32, 64])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, help="where to draw the activations")
    args = parser.parse_args()
    for part in args.parts:
        if part == "noise":
            noise_and_saturation(datasets.newsgroups(args.data), args.seed, args.picture)
        else:
            compare(part, LOADERS[part](args.data), args.bits, args.seed)


if __name__ == "__main__":
    main()
