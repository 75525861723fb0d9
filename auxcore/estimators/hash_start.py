"""The hasher's first weights.

From small random weights the code is drowned by its noise, and bits tend to saturate before they mean anything. So the
encoder starts on the data's principal directions, with each layer centred and scaled to carry a signal.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from auxcore.columns import ColumnTransform
from auxcore.estimators.hash_inputs import WORD_ROW_LENGTH, word_blocks
from auxcore.estimators.reconstructing import sample_of
from auxcore.examples import Examples
from auxcore.network import Network

_SAMPLE_ROWS = 8192
_DIRECTIONS = 8, 128  # at least and at most; between them, one for each bit
_HIDDEN_STD, _CODE_STD = 2.0, 2.0


def start_on_principal_directions(network: Network, columns: ColumnTransform, examples: Examples, words: bool) -> None:
    X, code_layer = examples.X, len(network.layers) - 2
    rows = sample_of(X.source, examples.row_numbers(), _SAMPLE_ROWS)
    inputs: Any
    if words or sparse.issparse(X.source):
        inputs = sparse.vstack(list(word_blocks(X, columns, rows)))
        inputs = normalize(inputs) * WORD_ROW_LENGTH if words else inputs
    else:
        inputs = network.inputs(X, rows)
    weights = network.get_weights()
    count = int(np.clip(network.layers[code_layer].units, *_DIRECTIONS)) + words
    with threadpool_limits(1):  # The result must not depend on how BLAS splits its sums.
        directions = randomized_svd(inputs.astype(np.float32), count, n_iter=2, random_state=network.seed)[2]
        directions = directions[words and len(directions) > 1 :]  # The first direction of words is only their mean.
        mixture = np.random.default_rng(network.seed).standard_normal((len(directions), network.widths[1]), np.float32)
        weights[0][0][:] = directions.T @ mixture
        for layer, (matrix, bias) in enumerate(weights[: code_layer + 1]):
            scores = (network.activations(X, layer - 1, rows) if layer else inputs).astype(np.float32) @ matrix
            spread, size = scores.std(axis=0).mean(), np.abs(scores).mean()
            if spread <= 1e-3 * size:  # The rows are all alike.
                return
            gain = (_CODE_STD if layer == code_layer else _HIDDEN_STD) / spread
            matrix *= gain
            bias[:] = -gain * scores.mean(axis=0)
            network.set_weights(weights)
