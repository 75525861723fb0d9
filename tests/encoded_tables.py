"""What the tests of `TableEncoder` share."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from auxcore import Layer, Network
from auxcore.tables import TableEncoder


def inputs_of(encoder, X):
    """What the kernels feed the network, checked against ColumnTransform's definition."""
    matrix, t = encoder.encode(X), encoder.column_transform
    x = np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)[:, t.source]
    with np.errstate(over="ignore"):
        values = np.where(t.indicator, x == t.shift, np.clip((x - t.shift) * t.scale, t.low, t.high))
    values = np.where(np.isnan(x), t.fill, values)
    network = Network(t.n_inputs, [Layer(1, "identity")], seed=0, transform=t)
    if np.isnan(values).any():
        with pytest.raises(ValueError, match="NaN"):
            network.predict(matrix)
    else:
        with np.errstate(over="ignore"):
            assert_allclose(network.inputs(matrix), values.astype(np.float32), rtol=1e-6, atol=1e-30)
    return values


def fitted_inputs(X, **options):
    return inputs_of(TableEncoder.fit(X, **options), X)


def linear_r2(inputs, y):
    design = np.c_[inputs, np.ones(len(y))]
    return 1 - np.var(y - design @ np.linalg.lstsq(design, y, rcond=None)[0]) / np.var(y)


def stored(model):
    settings, arrays = model.state()
    return json.loads(json.dumps(settings, allow_nan=False)), dict(arrays)
