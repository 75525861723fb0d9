"""The generator, the statistics of each unit's noise, and Monte Carlo prediction."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from small_networks import classifier, copying, labelled, weights_of

from auxcore import SGD, AuxiliaryNeuron, Dropout, Gaussian, Layer, Network, Trainer
from auxcore._core import runtime

UNITS, DRAWS = 83, 20_000
RATES, SIZES = np.linspace(0, 0.9, UNITS), np.linspace(0, 3, UNITS)
SIGMAS = 5  # standard errors that any of a few thousand estimates may be off

# Counter, key and output, from the known-answer vectors of Random123 (Salmon, Moraes, Dror and Shaw).
PHILOX_ANSWERS = [
    ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, 2**64 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        0x299F31D0_A4093822,
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize(("counter", "key", "answer"), PHILOX_ANSWERS)
def test_philox_gives_the_published_answers(instruction_set, counter, key, answer):
    assert runtime.philox(counter, key) == answer
    assert tuple(reference.philox(counter, key)) == answer


def noise_on(where, noise):
    return copying(UNITS, noise) if where == "input" else copying(UNITS, noises=[noise])


def drawn(network, value=1.0):
    """Half of the variety comes from rows and half from samples."""
    return network.sample(np.full((200, UNITS), value), DRAWS // 200).reshape(DRAWS, UNITS).astype(float)


@pytest.mark.parametrize("where", ["input", "hidden"])
@pytest.mark.parametrize(
    ("rescale", "kept", "predicted"), [(True, 1 / (1 - RATES), 1), (False, 1, 1 - RATES), (None, 1, 1)]
)
def test_each_unit_is_dropped_at_its_own_rate(where, rescale, kept, predicted):
    network = noise_on(where, Dropout(RATES, rescale))
    values = drawn(network)
    assert (abs((values == 0).mean(axis=0) - RATES) <= SIGMAS * np.sqrt(RATES * (1 - RATES) / DRAWS)).all()
    assert_allclose(values, (values != 0) * kept, rtol=1e-6)
    assert_allclose(network.predict(np.ones((1, UNITS)))[0], predicted, rtol=1e-6)


@pytest.mark.parametrize("where", ["input", "hidden"])
@pytest.mark.parametrize(
    ("noise", "r"),
    [
        (Gaussian(SIZES), stats.norm()),
        (AuxiliaryNeuron("uniform", SIZES), stats.uniform(-1, 2)),
        (AuxiliaryNeuron("bernoulli", SIZES, 0.3), stats.bernoulli(0.3)),
    ],
)
def test_each_unit_has_its_own_mean_and_variance(where, noise, r):
    network = noise_on(where, noise)
    values, (mean, variance, kurtosis) = drawn(network, 0), r.stats("mvk")
    assert (abs(values.mean(axis=0) - SIZES * mean) <= SIGMAS * SIZES * np.sqrt(variance / DRAWS)).all()
    assert_allclose(values.var(axis=0), SIZES**2 * variance, rtol=SIGMAS * np.sqrt((kurtosis + 2) / DRAWS))
    assert_allclose(network.predict(np.zeros((1, UNITS)))[0], SIZES * mean, rtol=1e-6)


def test_gaussian_noise_is_normal_and_independent_between_units_rows_and_samples(instruction_set):
    values = drawn(copying(UNITS, Gaussian(1)), 0)
    assert stats.kstest(values[:2000].ravel(), "norm").pvalue > 1e-3
    assert (abs(values) > 4).sum() == pytest.approx(values.size * 2 * stats.norm.sf(4), rel=0.4)
    for moment in (values, values**2):
        assert abs(np.corrcoef(moment.T) - np.eye(UNITS)).max() < SIGMAS / np.sqrt(DRAWS)
    for lag in (1, 200):
        assert abs((values[lag:] * values[:-lag]).mean()) < SIGMAS / np.sqrt(values.size)


def training_masks(rate, rows, units, form):
    """Only row j has an error in output j, so that output's gradient shows the row's inputs."""
    weights = [(np.zeros((units, rows)), np.zeros(rows))]
    network = Network(units, [Layer(rows, "identity")], Dropout(rate), seed=0, weights=weights)
    return network.loss_and_gradient(form(np.ones((rows, units))), np.eye(rows))[1][0][0].T == 0


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rate", [0.01, 0.3, 0.5, 0.9])
def test_training_masks_have_their_rate_and_are_uncorrelated_between_rows(instruction_set, form, rate):
    rows, units = 41, DRAWS
    dropped = training_masks(rate, rows, units, form)
    for half in (dropped[::2], dropped[1::2]):
        assert half.mean() == pytest.approx(rate, abs=SIGMAS * np.sqrt(rate * (1 - rate) / half.size))
    assert abs(np.corrcoef(dropped) - np.eye(rows)).max() < SIGMAS / np.sqrt(units)


def test_stacked_noises_and_layers_draw_their_own_bits():
    half = Dropout(0.5)
    assert (drawn(copying(UNITS, [half, half], [half, [half, half]])) != 0).mean() == pytest.approx(1 / 32, rel=0.03)


# Seeds at which unit 0 of row 0 gets the least and the greatest uniform that Box-Muller can meet.
@pytest.mark.parametrize(
    ("seed", "bits", "radius"), [(4239792201, 0, np.sqrt(62 * np.log(2))), (904717874, 0x7FFFFFFF, 0)]
)
def test_gaussian_noise_is_finite_at_both_ends_of_its_uniform(instruction_set, seed, bits, radius):
    assert runtime.philox((0, 0, 0, 1 << 31), seed)[0] & 0x7FFFFFFF == bits
    pair = copying(17, Gaussian(1)).sample(np.zeros((1, 17)), 1, seed=seed)[0, 0, [0, 16]]
    assert np.hypot(*pair) == pytest.approx(radius, abs=1e-5)


@pytest.mark.parametrize("silent", [Dropout(0), Dropout(0, rescale=False), Gaussian(0)])
def test_no_noise_is_the_exact_identity(silent):
    (X, y), results = labelled(), []
    for noise in (None, silent):
        network = Network(6, [Layer(40, "tanh", noise), Layer(30, noise=noise), Layer(3, "softmax")], noise, seed=0)
        Trainer(network, batch_size=16).fit(X, y, epochs=2)
        assert_array_equal(network.sample(X, 1)[0], network.predict(X))
        results.append(weights_of(network))
    assert_array_equal(*results)


@pytest.mark.parametrize("activation", ["identity", "relu", "sigmoid", "tanh", "silu"])
def test_a_dropped_unit_is_exactly_zero_and_gets_no_gradient(activation):
    network = copying(3, noises=[Dropout([0, 1, 0], rescale=False)], activation=activation)
    X = np.ones((5, 3))
    assert_array_equal(network.sample(X, 4) != 0, np.broadcast_to([True, False, True], (4, 5, 3)))
    assert_array_equal(network.loss_and_gradient(X, 5 * X)[1][0][1] != 0, [True, False, True])


def test_one_rate_affects_one_unit_of_one_layer():
    rates = np.full(UNITS, 0.3)
    before = drawn(copying(UNITS, Dropout(rates), [Dropout(rates), Dropout(rates)]))
    changed = np.where(np.arange(UNITS) == 70, 0.6, rates)
    after = drawn(copying(UNITS, Dropout(rates), [Dropout(changed), Dropout(rates)]))
    assert np.flatnonzero((before != after).any(axis=0)).tolist() == [70]
    assert (after[:, 70] != 0).mean() == pytest.approx(0.7 * 0.4 * 0.7, abs=0.015)
    assert not after[before == 0].any()


@pytest.mark.parametrize(
    "noise",
    [
        *(
            Dropout(rate)
            for rate in (-0.1, 1.5, np.nan, 1, 1 - 1e-12, [0.5] * 3, [], [0.5, 0.5, 0.5, 2], np.ones((4, 1)))
        ),
        *(Gaussian(std) for std in (-1, np.nan, np.inf, 1e300, [1, 1])),
        AuxiliaryNeuron("bernoulli", [-np.inf, 0, 0, 0], 0.5),
    ],
    ids=repr,
)
def test_bad_noise_is_refused_naming_the_layer(noise):
    with pytest.raises(ValueError, match="hidden layer 2"):
        Network(4, [Layer(4), Layer(4, noise=noise), Layer(1)])
    with pytest.raises(ValueError, match="the input"):
        Network(4, [Layer(1)], noise)


def test_masks_are_fresh_unless_seeded():
    network, (X, y) = classifier(), labelled()
    first, second = network.sample(X, 2), network.sample(X, 2)
    assert len({sample.tobytes() for sample in (*first, *second)}) == 4
    assert_array_equal(network.sample(X, 5, seed=7)[:2], network.sample(X, 2, seed=7))
    # The weights barely move, so only fresh masks can change the loss, within a fit and between fits.
    trainer = Trainer(network, SGD(1e-30))
    losses = [loss for _ in range(2) for loss in trainer.fit(X, y, epochs=2, shuffle=False).loss]
    assert len(set(losses)) == 4
    assert losses == [network.loss_and_gradient(X, y, step=step)[0] for step in range(4)]


@pytest.mark.parametrize("with_variance", [False, True])
@pytest.mark.parametrize("above", [[], [Layer(2)], [Layer(500, noise=Dropout(0.5))]])
@pytest.mark.parametrize("most_on", [0, 40, 100, 101, 300])
def test_samples_do_not_depend_on_whether_only_the_units_that_are_on_are_drawn(
    instruction_set, most_on, above, with_variance
):
    """That is done where up to a third of a row's units are on."""
    noises = [Dropout(np.linspace(0, 0.5, 300)), Dropout(0.1)]
    network = Network(1, [Layer(300, noise=noises), *above, Layer(7, "identity")], seed=0)
    ranks = np.random.default_rng(0).permutation(300)
    network.set_weights([(np.ones((1, 300)), -1.0 * ranks), *network.get_weights()[1:]])
    X = np.linspace(0, most_on, 23)[:, None]

    def samples(**choices):
        with runtime.override(**choices):
            [(_, values)] = network.sample_blocks(X, 31, seed=1, with_variance=with_variance)
        return values

    assert_array_equal(samples(), samples(tiles="dense"))


def test_shared_masks_make_samples_independent_of_a_rows_place():
    network, (X, _) = classifier(), labelled(300)
    together = network.sample(X, 5, seed=1, shared_masks=True)
    assert_array_equal(network.sample(X[::-1], 5, seed=1, shared_masks=True)[:, ::-1], together)
    assert_array_equal(network.sample(X[200:201], 5, seed=1, shared_masks=True), together[:, 200:201])


@pytest.mark.parametrize(("outputs", "activation"), [(1, "sigmoid"), (3, "softmax"), (300, "softmax")])
def test_monte_carlo_summarises_the_samples(outputs, activation):
    """With 300 outputs the work is cut into blocks of rows as well as of samples."""
    network, (X, _) = Network(6, [Layer(9, noise=Gaussian(2)), Layer(outputs, activation)], seed=0), labelled(70)
    samples = network.sample(X, 71, seed=3)
    assert_allclose(network.predict_monte_carlo(X, 71, seed=3), samples.mean(axis=0), rtol=1e-5)
    winners = samples.argmax(axis=2) if outputs > 1 else 1 * (samples[..., 0] > 0.5)
    assert_array_equal(network.predict_monte_carlo(X, 71, statistic="mode", seed=3), stats.mode(winners).mode)


@pytest.mark.parametrize("rescale", [True, False])
def test_one_pass_gives_the_mean_and_variance_of_a_linear_output(rescale):
    network = Network(6, [Layer(UNITS, noise=Dropout(RATES, rescale)), Layer(2, "identity")], seed=0)
    X = labelled(4)[0]
    samples = network.sample(X, DRAWS)
    [(_, (mean, variance))] = network.sample_blocks(X, 1, with_variance=True)
    assert_array_equal(mean[0], network.predict(X))
    assert (abs(samples.mean(axis=0) - mean) < SIGMAS * np.sqrt(variance / DRAWS)).all()
    assert_allclose(samples.var(axis=0), variance[0], rtol=0.08)


def test_masking_is_sampled_since_its_prediction_is_not_its_mean():
    network = Network(6, [Layer(9, noise=Dropout(0.5, rescale=None)), Layer(6, "identity")], seed=0)
    X = labelled()[0]
    assert network.loss_and_gradient(X, X, marginalize=True)[0] == network.loss_and_gradient(X, X)[0]


def test_a_noise_schedule_leaves_its_last_level_for_sampling():
    network, X = copying(UNITS, Gaussian(2, schedule="linear")), np.zeros((4, UNITS))
    Trainer(network, SGD(1e-30), batch_size=1).fit(X, X)
    assert drawn(network, 0).std() == pytest.approx(2 * 0.25, rel=0.01)
