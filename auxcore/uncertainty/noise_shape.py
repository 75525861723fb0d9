"""How the size of a regressor's errors varies with x, learned from its training residuals by a small second network.

The regressor's own hidden units would not do: they ignore whatever changes the noise but not the mean.
"""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from auxcore._checkpoint import DivergenceError
from auxcore._core.matrix import Matrix
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.network import Network
from auxcore.optimizers import Adam
from auxcore.training import Trainer
from auxcore.uncertainty.sampling import TINY, Floats

MAX_ROWS = 16_384
_MIN_ROWS = 80
_UNITS, _BATCH = 32, 64
_MIN_STEPS, _MAX_STEPS, _MAX_EPOCHS = 40, 2000, 60
_STEP_OVERHEAD = 2000  # what a step costs beside its weights, counted in weights
_LARGEST_TARGET = 10  # in mean absolute residuals, so that a few outliers cannot steer the fit
_SMALLEST_SIZE = 0.03  # likewise: rows fitted exactly in training still get some width


class NoiseShape(TypedDict):
    """The network's raw scores are log sizes. They are held within the range seen in training."""

    network: Network
    lowest: Floats
    highest: Floats


def count_weights(widths: list[int]) -> int:
    return int(np.dot(widths[:-1], widths[1:]))


def affordable_steps(model: Network, n_rows: int, rows_trained: int) -> int:
    """The steps that cost a tenth of what the model's training did, or 0 if too little could be learned."""
    own = count_weights([model.n_inputs, _UNITS, model.widths[-1]])
    steps = int(0.1 * rows_trained / _BATCH * (count_weights(model.widths) + _STEP_OVERHEAD) / (own + _STEP_OVERHEAD))
    return min(steps, _MAX_STEPS) if steps >= _MIN_STEPS and n_rows >= _MIN_ROWS else 0


def learn(model: Network, X: Matrix, rows: NDArray[np.int64], residuals: Floats, steps: int) -> NoiseShape | None:
    """Fits the mean absolute residual. None if, on a quarter of the rows set aside, a constant does about as well."""
    sizes = np.abs(residuals)
    sizes = np.minimum(sizes / np.maximum(sizes.mean(axis=0), TINY), _LARGEST_TARGET)
    sizes /= np.maximum(sizes.mean(axis=0), TINY)
    targets = Matrix(_only_at(rows, sizes.astype(np.float32), X.n_rows), "y")
    aside, used = np.split(np.random.default_rng(model.seed).permutation(rows), [len(rows) // 4])
    used = used[: steps * _BATCH // 4]
    layers = [Layer(_UNITS, "relu"), Layer(sizes.shape[1], "exp")]
    network = Network(model.n_inputs, layers, seed=model.seed, transform=model.transform, n_threads=model.n_threads)
    hidden, (weights, bias) = network.get_weights()
    network.set_weights([hidden, (0 * weights, 0 * bias)])
    try:
        Trainer(network, Adam(0.01), batch_size=_BATCH).fit(
            Examples(X, targets, rows=used),
            epochs=min(_MAX_EPOCHS, max(1, steps * _BATCH // len(used))),
            schedule="cosine",
            validation=Examples(X, targets, rows=aside),
            patience=10,
        )
    except DivergenceError:  # possible with unscaled inputs, and no reason to lose the model
        return None
    seen = np.maximum(network.predict(X, used, raw=True), np.log(_SMALLEST_SIZE))
    lowest, highest = np.quantile(seen, [0.005, 0.995], axis=0)
    shape = NoiseShape(network=network, lowest=lowest, highest=highest)
    predicted = relative_size(shape, X, aside)
    # In Laplace log-likelihood.
    gains = (targets.transformed(None, aside) * (1 - 1 / predicted) - np.log(predicted)).sum(axis=1)
    return shape if gains.mean() > gains.std() / len(gains) ** 0.5 else None


def _only_at(rows: NDArray[np.int64], values: NDArray[np.float32], n_rows: int) -> Any:
    """A matrix of ``n_rows`` rows that has ``values`` at the sorted ``rows``, and holds nothing for the others."""
    count, width = values.shape
    starts = np.repeat(np.arange(count + 1, dtype=np.int32) * width, np.diff(rows, prepend=-1, append=n_rows))
    return sparse.csr_array((values.ravel(), np.tile(np.arange(width, dtype=np.int32), count), starts), (n_rows, width))


def relative_size(shape: NoiseShape, X: Matrix, rows: NDArray[np.int64] | None = None) -> Floats:
    """Each row's expected error over the average one, as (rows, outputs)."""
    return np.asarray(np.exp(np.clip(shape["network"].predict(X, rows, raw=True), shape["lowest"], shape["highest"])))
