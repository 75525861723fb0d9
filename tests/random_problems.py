"""Seeded random networks and data, with sizes on both sides of every block size in the kernels."""

from types import SimpleNamespace

import numpy as np
from scipy import sparse

from auxcore import AuxiliaryNeuron, Dropout, Gaussian, Layer, Loss, Network

WIDTHS = [1, 2, 3, 5, 16, 17, 50, 64, 65, 129, 200, 300]
ROWS = [1, 2, 7, 8, 33, 128, 171, 300]
OUTPUTS = [
    ("softmax", Loss("softmax_cross_entropy")),
    ("softmax", Loss("softmax_cross_entropy", label_smoothing=0.1)),
    ("sigmoid", Loss("binary_cross_entropy", label_smoothing=0.05)),
    ("identity", Loss("squared")),
    ("identity", Loss("squared")),
    ("tanh", Loss("squared")),
    ("identity", Loss("huber", delta=0.5)),
    ("identity", Loss("quantile", quantile=0.8)),
    ("exp", Loss("poisson")),
]


def random_stack(random, units):
    def values(high):
        return random.uniform(0, high, units if random.random() < 0.5 else ())

    makers = [
        lambda: Dropout(values(0.7)),
        lambda: Dropout(values(1.0), rescale=False),
        lambda: Gaussian(values(0.5), schedule=(lambda progress: 1 - progress) if random.random() < 0.3 else None),
        lambda: AuxiliaryNeuron("uniform", values(0.5)),
        lambda: AuxiliaryNeuron("bernoulli", -values(1.0), rate=values(1.0)),
    ]
    return [makers[i]() for i in random.choice(5, random.integers(0, 4), p=[0.35, 0.2, 0.15, 0.15, 0.15])]


def random_problem(seed, given_widths=None, rows=None):
    random = np.random.default_rng(seed)
    widths = random.choice(WIDTHS, random.integers(2, 6)).tolist()
    if seed % 8 == 0:  # past the sizes at which weights are swept in parts and prefetched
        widths[:2] = [1100, 260] if seed % 16 else [140, 1100]
    widths = given_widths or widths
    output, loss = OUTPUTS[seed % len(OUTPUTS)]
    activations = random.choice(["relu", "relu", "identity", "sigmoid", "tanh", "silu"], len(widths))
    hidden = [Layer(n, str(a), random_stack(random, n)) for n, a in zip(widths[1:-1], activations, strict=False)]
    layers, input_noise = [*hidden, Layer(widths[-1], output)], random_stack(random, widths[0])
    rows = rows or int(random.choice(ROWS))
    X = random.normal(size=(rows, widths[0])) * (random.random((rows, widths[0])) < random.choice([0.02, 0.3, 1]))
    X = X.astype(np.float32)
    y = random.random((rows, widths[-1])).astype(np.float32)
    if output == "softmax" and seed % 2:
        y = random.integers(0, widths[-1], rows)
    elif output == "softmax":
        y /= y.sum(axis=1, keepdims=True) / 2
    return SimpleNamespace(
        network=lambda: Network(widths[0], layers, input_noise, seed=seed * 0x1234567891),
        X=X,
        given_X=sparse.csr_array(X) if random.random() < 0.4 else X,
        y=y,
        weight=random.uniform(0, 2, rows) if random.random() < 0.5 else None,
        loss=loss,
        marginalize=bool(hidden) and (output, loss.name) == ("identity", "squared") and random.random() < 0.7,
    )
