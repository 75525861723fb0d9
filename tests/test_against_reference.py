"""Outputs, gradients and optimizer steps against float64, on each instruction set and with each tile."""

import numpy as np
import pytest
import reference
from random_problems import random_problem

from auxcore import SGD, Adadelta, Adam, Dropout, Examples, Layer, Loss, Network, Trainer
from auxcore._core import runtime

TILES = ["dense", "sparse", "auto"]
# A large epsilon keeps Adam from magnifying the rounding of gradients that are nearly zero.
OPTIMIZERS = [Adadelta(), Adam(0.003, epsilon=1e-3, weight_decay=0.5), SGD(0.003), Adadelta(0.5, weight_decay=0.01),
              SGD(0.003, nesterov=False, weight_decay=0.1)]  # fmt: skip


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 0.01))


def flat(weights):
    return [part for layer in weights for part in layer]


@pytest.mark.parametrize("seed", range(72))
def test_outputs_and_gradients(seed):
    p = random_problem(seed)
    net, step = p.network(), seed * 2**31 + 5
    weights = [(W.astype(float), b.astype(float)) for W, b in net.get_weights()]
    prediction = reference.predict(net, weights, p.X)
    samples = [reference.forward(net, weights, p.X, s, sampling=True)[3] for s in range(3)]
    weight = None if p.weight is None else p.weight / p.weight.mean()
    loss, gradient = reference.loss_and_gradient(net, weights, p.X, p.y, p.loss, weight, step, p.marginalize)
    for instruction_set in runtime.instruction_sets():
        for tiles in TILES:
            with runtime.override(instruction_set, tiles):
                assert_close(net.predict(p.given_X), prediction)
                assert_close(net.sample(p.given_X, 3, seed=net.seed), samples)
                ours = net.loss_and_gradient(
                    p.given_X, p.y, p.weight, loss=p.loss, step=step, marginalize=p.marginalize
                )
            assert_close(ours[0], loss)
            for actual, expected in zip(flat(ours[1]), flat(gradient), strict=True):
                assert_close(actual, expected)


def make_trainer(p, seed, batch_size=None):
    return Trainer(
        p.network(),
        OPTIMIZERS[seed % len(OPTIMIZERS)],
        loss=p.loss,
        batch_size=batch_size or len(p.X) // 3 + 1,
        max_norm=0.55 if seed % 3 == 0 else None,
        average_weights=0.9 if seed % 4 == 1 else False,
        marginalize=p.marginalize,
    )


def slow_down(progress):
    return 1 - progress / 2


def check_optimizer_steps(p, seed, batch_size=None):
    start = flat(p.network().get_weights())
    weights, losses = reference.train(make_trainer(p, seed, batch_size), p.X, p.y, 2, p.weight, slow_down)
    for instruction_set in runtime.instruction_sets():
        for tiles in TILES:
            trainer = make_trainer(p, seed, batch_size)
            with runtime.override(instruction_set, tiles):
                history = trainer.fit(p.given_X, p.y, p.weight, epochs=2, schedule=slow_down, shuffle=False)
            assert_close(history.loss, losses)
            for actual, expected, before in zip(flat(trainer.network.get_weights()), flat(weights), start, strict=True):
                assert_close(actual - before, expected - before, 2e-4)


def check_threads_agree(p, seed, batch_size=None):
    results = []
    for threads, made_up in [(1, False), (2, False), (2, True), (3, False), (4, False), (7, False)]:
        trainer = make_trainer(p, seed, batch_size)
        with runtime.override(threads=threads, make_up_timings=made_up):
            history = trainer.fit(p.given_X, p.y, p.weight, epochs=2)
            net = trainer.network
            results.append([history.loss, net.predict(p.given_X), net.sample(p.given_X, 3), *flat(net.get_weights())])
    for one, *others in zip(*results, strict=True):
        np.testing.assert_array_equal(others, [one] * len(others))


@pytest.mark.parametrize("seed", range(100, 145))
def test_optimizer_steps(seed):
    check_optimizer_steps(random_problem(seed), seed)


@pytest.mark.parametrize("seed", range(200, 232))
def test_any_number_of_threads_gives_the_same_bits(seed):
    check_threads_agree(random_problem(seed), seed)


def runner_of(p, seed, batch_size):
    trainer = make_trainer(p, seed, batch_size)
    return trainer._runner(trainer._checked(Examples(p.given_X, p.y)))


def check_split(split, p, seed, batch_size):
    assert runner_of(p, seed, batch_size).split == split
    check_optimizer_steps(p, seed, batch_size)
    check_threads_agree(p, seed, batch_size)


# One slice to a part or several, and last batches with fewer rows than the parts need.
@pytest.mark.parametrize(("batch_size", "rows"), [(500, 501), (700, 765), (1100, 1200), (2100, 2300)])
@pytest.mark.parametrize("seed", range(400, 409))
def test_a_tall_batch_trains_by_slices_as_it_would_whole(seed, batch_size, rows):
    seed += 9 * batch_size
    widths = [[3, 50, 17], [65, 50, 1], [17, 50, 129, 2], [130, 50, 3, 130]][seed % 4]
    check_split("slices", random_problem(seed, widths, rows), seed, batch_size)


# Bands of each length that the dense sweep cuts, with inputs that it packs and inputs that it leaves in place.
@pytest.mark.parametrize("batch_size", [159, 160, 288, 420])
@pytest.mark.parametrize("widths", [[650, 530, 700, 2], [200, 900, 531]])
def test_a_tall_batch_goes_back_through_large_layers_in_bands(widths, batch_size):
    seed = batch_size + len(widths)
    p = random_problem(seed, widths, batch_size + 20)
    check_split("whole", p, seed, batch_size)


@pytest.mark.parametrize("seed", range(500, 527))
def test_one_wide_layer_trains_by_panels_as_it_would_whole(seed):
    widths = [[1, 8, 29][seed // 9 % 3], [200, 256, 520, 900][seed % 4], [1, 2, 4, 1, 3][seed % 5]]
    batch_size = [256, 1, 33, 128, 7][seed // 2 % 5]
    check_split("panels", random_problem(seed, widths, 2 * batch_size + 3), seed, batch_size)


@pytest.mark.parametrize(
    ("widths", "batch_size", "groups"),
    [
        ([9, 40, 500, 10], 3, [(0, 0), (0, 2), (2, 0)]),
        ([9, 70, 4200, 33, 5], 13, [(0, 0), (0, 4), (4, 0), (0, 0)]),
        ([5, 300, 1000], 40, [(0, 0), (0, 2)]),
        ([7, 30, 700, 2], 1, [(0, 0), (0, 2), (2, 0)]),
        ([2100, 20, 3], 6, [(2, 0), (0, 0)]),
    ],
)
@pytest.mark.parametrize("seed", range(600, 605))
def test_a_short_batch_trains_in_groups_as_it_would_whole(seed, widths, batch_size, groups):
    seed += 5 * batch_size
    p = random_problem(seed, widths, 2 * batch_size + 1)
    p.given_X = p.X  # a first layer that reads lists has no groups
    assert runner_of(p, seed, batch_size).groups == groups
    check_split("whole", p, seed, batch_size)


@pytest.mark.parametrize(
    ("inputs", "units", "batch_size", "groups"), [(1100, 1100, 34, 2), (1100, 1100, 35, 0), (600, 2000, 128, 2)]
)
def test_a_large_square_layer_goes_in_groups_only_with_a_very_short_batch(inputs, units, batch_size, groups):
    p = random_problem(1, [5, inputs, units], batch_size)
    assert runner_of(p, 1, batch_size).groups[1] == (0, groups)


@pytest.mark.parametrize("outputs", [256, 1100])
def test_a_short_batch_with_many_marginalized_outputs_trains_every_layer(outputs):
    p = random_problem(3, [5, outputs], 17)
    p.network = lambda: Network(5, [Layer(128, "relu", [Dropout(0.3)]), Layer(outputs, "identity")], seed=0)
    p.loss, p.marginalize = Loss("squared"), True
    check_split("whole", p, 3, 8)


@pytest.mark.parametrize("tiles", TILES)
def test_with_no_decay_a_small_gradient_is_not_lost_beside_a_large_past(instruction_set, tiles):
    net = Network(1, [Layer(20, "identity")], weights=[(np.zeros((1, 20)), np.zeros(20))])
    with runtime.override(tiles=tiles):
        Trainer(net, Adam(1e-6, beta1=0.5, beta2=0), batch_size=1).fit([[1e5], [1]], np.ones((2, 20)), shuffle=False)
    first, second = 2e5, 2  # the gradients' sizes
    mean = (first / 4 + second / 2) / (1 - 0.5**2)
    np.testing.assert_allclose(net.get_weights()[0][0], 1e-6 * (1 + mean / second), rtol=1e-4)


@pytest.mark.parametrize("seed", range(300, 316))
def test_a_row_predicts_the_same_bits_alone_and_with_either_tile(instruction_set, seed):
    p = random_problem(seed)
    net = p.network()
    together = net.predict(p.X)
    np.testing.assert_array_equal([net.predict(row[None])[0] for row in p.X], together)
    for tiles in TILES:
        with runtime.override(tiles=tiles):
            np.testing.assert_array_equal(net.predict(p.X[::-1])[::-1], together)


def test_a_unit_at_zero_still_passes_its_gradient_back(instruction_set):
    net = Network(20, [Layer(40, "tanh"), Layer(20, "identity")], seed=0)
    weights = [(W, 0 * b) for W, b in net.get_weights()]
    net.set_weights(weights)
    X, y = np.zeros((3, 20)), np.ones((3, 20))
    with runtime.override(tiles="sparse"):
        bias_gradient = net.loss_and_gradient(X, y)[1][0][1]
    assert_close(bias_gradient, -2 * weights[1][0].sum(axis=1))


@pytest.mark.parametrize("tiles", TILES)
def test_an_overflow_that_a_relu_silences_does_not_leak_through_the_padding(instruction_set, tiles):
    weights = [(np.full((1, 16), 1e30), np.zeros(16)), (-np.ones((16, 20)), np.zeros(20)), (np.ones((20, 1)), [1])]
    net = Network(1, [Layer(16), Layer(20), Layer(1, "identity")], weights=weights)
    with runtime.override(tiles=tiles):
        assert net.predict([[1e30]]) == 1


def test_missing_targets_are_left_out(instruction_set):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(9, 4)), np.where(random.random((9, 21)) < 0.3, np.nan, 0.5)
    net = Network(4, [Layer(8), Layer(21, "identity")], seed=0)
    loss, gradient = net.loss_and_gradient(Examples(X, y, missing_targets=True))
    expected_loss, expected = reference.loss_and_gradient(net, net.get_weights(), X, y, Loss("squared"))
    assert_close(loss, expected_loss)
    assert_close(gradient[0][0], expected[0][0])


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "silu"])
def test_activations_are_accurate_from_tiny_to_huge_scores(instruction_set, activation):
    scores = np.concatenate([sign * np.logspace(-12, 12, 2000) for sign in (1, -1)]).astype(np.float32)[:, None]
    net = Network(1, [Layer(1, activation)], weights=[([[1]], [0])])
    expected = reference.ACTIVATIONS[activation](scores.astype(float))[0]
    np.testing.assert_allclose(net.predict(scores), expected, rtol=1e-6, atol=1e-20)


@pytest.mark.parametrize(("output", "target"), [("softmax", [1]), ("sigmoid", [[0, 1]])])
def test_cross_entropy_is_exact_for_huge_scores(instruction_set, output, target):
    net = Network(1, [Layer(2, output)], weights=[([[500, -500]], [0, 0])])
    assert net.loss_and_gradient([[1.0]], target)[0] == pytest.approx(1000)
