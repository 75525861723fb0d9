"""A regressor's observation noise and its split conformal intervals. With v the model's variance, for each output:

    variance   = v(x) + noise_level * shape(x)
    half-width = a quantile of the scores * sqrt(shape(x) + model_weight * v(x))

where shape(x) is the squared relative size of the errors, to a power, and a score is a held-out row's absolute residual
over that square root. The state is a plain dict, which a model file can hold, and is replaced rather than changed.
"""

from __future__ import annotations

import math
import zlib
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from auxcore._core.matrix import Matrix
from auxcore._rows import RowNumbers, all_rows, row_blocks, some_rows
from auxcore._weights import with_weight
from auxcore.examples import Examples
from auxcore.network import Network
from auxcore.uncertainty import noise_shape
from auxcore.uncertainty.noise_shape import NoiseShape
from auxcore.uncertainty.sampling import TINY, Floats, model_variance, samples_needed

_JUST_BELOW = 1 - 1e-12  # so that 0.9 * 10 does not round up to a tenth score
_MAX_VALIDATION_ROWS = 10_000
_MOST_RESIDUALS, _ENOUGH_ROWS = 2**20, 2000  # With many outputs, fewer rows are used, but never fewer than these.
_NOISE_ROWS = 512  # training rows behind a noise level; smaller batches are averaged with earlier ones
_FEW_ROWS = 20  # held-out rows too few to set a noise level alone
_HALF_TRUST_ROWS = 300  # a shape learned from few rows is partly chance, and a power below 1 flattens it
_POWERS, _POWER_DOUBT = np.linspace(0, 1.5, 7), 0.35
_LOG_SHARES, _USUAL_LOG_SHARE, _SHARE_DOUBT = np.linspace(-6, 3, 7), -2.3, 1.5  # of the model's variance in a width
_SAMPLING_WORK = (5e8, 2e10)  # multiplications that a fit may always, and at most, spend on the model's variance


class Calibration(TypedDict):
    weights_checksum: int
    shape: NoiseShape | None
    power: Floats
    model_weight: Floats
    noise_level: Floats
    noise_rows: int
    scores: NDArray[np.float64] | None  # (held-out rows, outputs), each column sorted
    split_checksum: int | None  # of validation rows on which no fit so far has trained


def weights_checksum(network: Network) -> int:
    """Covers the output layer and every bias: any training changes those, and they are quick to read."""
    checksum, last = 0, len(network.layers) - 1
    for layer, _, panel in network._layout.panels(network._parameters):
        # Unit by unit, so that the stored value is the same however the kernels cut a layer into panels.
        checksum = zlib.crc32((panel.T if layer == last else panel[-1]).tobytes(), checksum)
    return checksum


def check(state: Calibration, network: Network) -> None:
    """Raises ValueError if a state that was read from a file does not suit the network."""
    outputs, shape, scores = (network.widths[-1],), state["shape"], state["scores"]
    amounts = [state["power"], state["model_weight"], state["noise_level"]]
    limits = [] if shape is None else [shape["lowest"], shape["highest"]]
    if not (
        state.keys() == Calibration.__required_keys__
        and all(np.shape(values) == outputs and np.isfinite(values).all() for values in amounts + limits)
        and np.min(amounts) >= 0
        and (shape is None or (shape["network"].n_inputs, shape["network"].widths[-1]) == (network.n_inputs, *outputs))
        and (scores is None or (np.shape(scores)[1:] == outputs and (np.diff(scores, axis=0, prepend=0) >= 0).all()))
    ):
        raise ValueError("its calibration does not match its network")


def after_training(
    network: Network, training: Examples, validation: Examples | None, epochs: int, earlier: Calibration | None
) -> Calibration:
    """``earlier`` is the state before this fit, if it went on from another. Its scores never carry over."""
    rows_trained, split = epochs * training.n_rows, None
    if validation is not None and validation.X is training.X:
        split = _split_checksum(validation, network.widths[-1])
        if earlier is not None and earlier["split_checksum"] != split:
            validation = split = None  # An earlier fit may have trained on these rows.
    state = _from_training_rows(network, training, rows_trained, earlier)
    state["split_checksum"] = split
    return state if validation is None else _with_validation_rows(state, network, validation, rows_trained)


def _split_checksum(validation: Examples, outputs: int) -> int:
    checksum, held_out = 0, validation.row_numbers()
    for rows in row_blocks(held_out):
        checksum = zlib.crc32(rows.tobytes(), checksum)
    for rows in row_blocks(held_out, outputs):
        checksum = zlib.crc32(_targets(validation, rows).tobytes(), checksum)
    return checksum


def _most_rows(network: Network, limit: int) -> int:
    return min(limit, max(_ENOUGH_ROWS, _MOST_RESIDUALS // network.widths[-1]))


def _from_training_rows(
    network: Network, training: Examples, rows_trained: int, earlier: Calibration | None
) -> Calibration:
    steps = noise_shape.affordable_steps(network, training.n_rows, rows_trained)
    rows = some_rows(training.row_numbers(), _most_rows(network, noise_shape.MAX_ROWS) if steps else _NOISE_ROWS)
    residuals = _targets(training, rows) - network.predict(training.X, rows)
    outputs, trust = residuals.shape[1], len(rows) / (len(rows) + _HALF_TRUST_ROWS)
    state = Calibration(
        weights_checksum=weights_checksum(network),
        shape=None if earlier is None else earlier["shape"],
        power=np.full(outputs, trust) if earlier is None or steps else earlier["power"],
        model_weight=np.zeros(outputs),
        noise_level=np.zeros(outputs),
        noise_rows=len(rows),
        scores=None,
        split_checksum=None,
    )
    if steps:
        state["shape"] = noise_shape.learn(network, training.X, rows, residuals, steps)
    state["noise_level"] = (residuals**2 / shape_of(state, training.X, rows)).mean(axis=0)
    if earlier is not None and not steps and len(rows) < _NOISE_ROWS:
        state["noise_rows"] = min(_NOISE_ROWS, earlier["noise_rows"] + len(rows))
        share = len(rows) / state["noise_rows"]
        state["noise_level"] = share * state["noise_level"] + (1 - share) * earlier["noise_level"]
    return state


def _with_validation_rows(state: Calibration, network: Network, validation: Examples, rows_trained: int) -> Calibration:
    counted = with_weight(validation.row_numbers(), validation.sample_weight)
    X, rows = validation.X, some_rows(counted, _most_rows(network, _MAX_VALIDATION_ROWS))
    means = network.predict(X, rows).astype(np.float64)
    residuals = _targets(validation, rows) - means

    # Sampling gets a tenth of the training's work, where a row cost about three passes.
    size = noise_shape.count_weights(network.widths)
    affordable = np.clip(0.3 * rows_trained * size, *_SAMPLING_WORK) / (size * samples_needed(network))
    sampled = some_rows(all_rows(len(rows)), max(_FEW_ROWS, int(affordable)))
    variance = model_variance(network, Matrix(X.source[rows[sampled]]), means[sampled])
    typical, is_complete = variance.mean(axis=0), len(sampled) == len(rows)

    state = state.copy()
    relative = variance / np.maximum(typical, TINY) if is_complete else np.zeros_like(residuals)
    sizes = np.ones_like(residuals) if state["shape"] is None else noise_shape.relative_size(state["shape"], X, rows)
    state["power"], shares = _power_and_share(residuals, sizes, relative, state["power"])
    state["model_weight"] = np.divide(shares * is_complete, typical, out=np.zeros_like(typical), where=typical > TINY)
    return _scored(state, residuals, shape_of(state, X, rows), variance if is_complete else typical)


def recalibrated(state: Calibration, network: Network, examples: Examples) -> Calibration:
    """New scores and a new noise level. These rows have no say in the widths' shape, so the guarantee is exact."""
    means = network.predict(examples.X).astype(np.float64)
    residuals = _targets(examples, examples.row_numbers()[:]) - means
    state = _scored(state, residuals, shape_of(state, examples.X), model_variance(network, examples.X, means))
    state["weights_checksum"] = weights_checksum(network)
    return state


def _scored(state: Calibration, residuals: Floats, shape: Floats, variance: Floats) -> Calibration:
    state, level = state.copy(), _likeliest_noise_level(residuals, shape, variance)
    state["noise_level"] = level if len(residuals) >= _FEW_ROWS else np.maximum(level, state["noise_level"])
    state["noise_rows"] = min(_NOISE_ROWS, len(residuals))
    state["scores"] = np.sort(np.abs(residuals) / widths(state, shape, variance), axis=0)
    return state


def _power_and_share(
    residuals: Floats, sizes: Floats, relative_variance: Floats, usual_power: Floats
) -> tuple[Floats, Floats]:
    """Posterior means on a grid, for each output. The priors keep a few rows from shaping the widths that score them,
    which would lose coverage. The likelihood is Laplace's, which outliers sway less than the normal's."""
    errors, costs = np.abs(residuals), np.empty((len(_POWERS), len(_LOG_SHARES), residuals.shape[1]))
    for at_power, power in zip(costs, _POWERS, strict=True):
        shape = sizes ** (2 * power)
        for cost, log_share in zip(at_power, _LOG_SHARES, strict=True):
            width = np.sqrt(shape + np.exp(log_share) * relative_variance)
            cost[:] = np.log(width).sum(axis=0) + len(errors) * np.log((errors / width).mean(axis=0) + TINY)
            cost += (
                ((power - usual_power) / _POWER_DOUBT) ** 2 + ((log_share - _USUAL_LOG_SHARE) / _SHARE_DOUBT) ** 2
            ) / 2
    posterior = np.exp(costs.min(axis=(0, 1)) - costs)
    posterior /= posterior.sum(axis=(0, 1))
    return _POWERS @ posterior.sum(axis=1), np.exp(_LOG_SHARES @ posterior.sum(axis=0))


def _likeliest_noise_level(residuals: Floats, shape: Floats, variance: Floats) -> Floats:
    """Maximises the normal likelihood, from the level that explains all the error down to a 64th of it."""
    squares = residuals**2
    levels = np.geomspace(1, 1 / 64, 40)[:, None] * (squares / shape).mean(axis=0)
    totals = (variance + level * shape + TINY for level in levels)
    costs = [(np.log(total) + squares / total).sum(axis=0) for total in totals]
    return np.asarray(levels[np.argmin(costs, axis=0), np.arange(levels.shape[1])])


def shape_of(state: Calibration, X: Matrix, rows: RowNumbers | None = None) -> Floats:
    if state["shape"] is None:
        return np.ones((X.n_rows if rows is None else len(rows), len(state["power"])))
    return np.asarray(noise_shape.relative_size(state["shape"], X, rows) ** (2 * state["power"]))


def widths(state: Calibration, shape: Floats, variance: Floats | float) -> Floats:
    return np.asarray(np.sqrt(shape + state["model_weight"] * variance))


def conformal_rank(n_scores: int, coverage: float) -> int:
    """A new row's score is no larger than the one of this rank, counted from 1, with at least that probability."""
    return math.ceil((n_scores + 1) * (coverage * _JUST_BELOW))


def conformal_quantile(scores: Floats, coverage: float) -> Floats:
    rank = conformal_rank(len(scores), coverage)
    if rank > len(scores):
        needed = math.ceil(coverage * _JUST_BELOW / (1 - coverage * _JUST_BELOW))
        raise ValueError(
            f"A coverage of {coverage:.10g} needs at least {needed:,} held-out rows, but "
            f"the calibration has {len(scores):,}. Give more to calibrate(X, y), or ask for less coverage."
        )
    return np.asarray(scores[rank - 1])


def _targets(examples: Examples, rows: RowNumbers) -> Floats:
    return examples.targets_of(rows).astype(np.float64)
