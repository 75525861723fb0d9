"""What a fit promises: the best epoch, weights, schedules, stopping, divergence and exact continuation."""

import copy
import itertools
import pickle
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from small_networks import classifier, labelled, weights_of

from auxcore import SGD, Adadelta, Adam, DivergenceError, Dropout, Layer, Loss, Network, Trainer, training
from auxcore._core import runtime

X, Y = labelled(200)
OPTIMIZERS = [SGD, Adam, Adadelta]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_learns_at_its_usual_rate(optimizer):
    network = classifier()
    Trainer(network, optimizer(), batch_size=8).fit(X, Y, epochs=40)
    unseen, labels = labelled(500, seed=1)
    assert (network.predict(unseen).argmax(axis=1) == labels).mean() > 0.75


@pytest.mark.parametrize("average", [False, 0.9])
@pytest.mark.parametrize(("ending", "last"), [("epochs", 40), ("patience", 39), ("callback", 38), ("error", 38)])
def test_the_best_epoch_is_restored_however_the_fit_ends(ending, last, average):
    trainer, seen = Trainer(classifier(), average_weights=average), []

    def watch(history):
        seen.append((weights_of(history.network), history.best_epoch))
        if ending == "error" and history.epoch == last:
            raise KeyboardInterrupt
        return ending == "callback" and history.epoch == last

    patience = 2 if ending == "patience" else 5
    with pytest.raises(KeyboardInterrupt) if ending == "error" else nullcontext():
        trainer.fit(X, Y, epochs=40, validation=lambda _: abs(len(seen) + 1 - 37), patience=patience, callbacks=[watch])
    assert (len(seen), seen[-1][1]) == (last, 37)
    assert_array_equal(weights_of(trainer.network), seen[36][0])
    # A further fit starts from those weights, even where the trainer keeps unaveraged ones.
    trainer.fit(X, Y, schedule=lambda _: 0)
    assert_array_equal(weights_of(trainer.network), seen[36][0])


def test_validation_is_the_weighted_loss_of_the_prediction():
    trainer, weight = Trainer(classifier()), np.arange(200)
    history = trainer.fit(X, Y, epochs=3, validation=(X, Y, weight))
    expected = np.average(-np.log(trainer.network.predict(X)[np.arange(200), Y]), weights=weight)
    assert min(history.validation) == trainer.evaluate(X, Y, weight) == pytest.approx(expected, rel=1e-5)


def bias_only():
    return Network(1, [Layer(1, "identity")], seed=0, weights=[([[0]], [0])])


@pytest.mark.parametrize("scale", [1e-300, 1, 1e306])
def test_weights_are_normalised_over_the_data_not_the_batch(scale):
    network, weight = bias_only(), np.array([100, 100, 100, 1, 1, 1]) * scale
    trainer = Trainer(network, SGD(0.05, momentum=0), batch_size=3)
    trainer.fit(np.zeros((6, 1)), [0, 0, 0, 1, 1, 1], weight, epochs=200, shuffle=False, schedule="linear")
    assert network.predict([[0]]) == pytest.approx(1 / 101, rel=0.02)


def test_whole_weights_act_as_repeated_rows():
    network, counts = Network(6, [Layer(9), Layer(3, "softmax")], seed=0), np.arange(200) % 3
    weighted = network.loss_and_gradient(X, Y, counts)
    repeated = network.loss_and_gradient(X.repeat(counts, 0), Y.repeat(counts))
    assert weighted[0] == pytest.approx(repeated[0])
    assert_allclose(weighted[1][0][0], repeated[1][0][0], atol=1e-7)


def rates_used(epochs, **options):
    """The median's loss has a gradient of a half far below the target, so the bias adds up the rates."""
    trainer, biases = Trainer(bias_only(), SGD(2, momentum=0), loss="quantile"), [0]
    callbacks = [lambda history: biases.append(history.network.get_weights()[0][1][0])]
    trainer.fit([[0]], [1000], epochs=epochs, callbacks=callbacks, **options)
    return np.diff(biases)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (None, [1, 1, 1, 1]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [1, 0.8536, 0.5, 0.1464]),
        ("one_cycle", [0.04, 0.9330, 0.5868, 0.1786]),
        ("ramp_up", [0, 0.25, 0.5, 0.75]),
        (lambda progress: 1 + progress, [1, 1.25, 1.5, 1.75]),
    ],
)
def test_schedules_scale_the_rate(schedule, rates):
    assert_allclose(rates_used(4, schedule=schedule), rates, atol=1e-4)


@pytest.fixture
def one_second_epochs(monkeypatch):
    monkeypatch.setattr(training, "time", SimpleNamespace(perf_counter=itertools.count().__next__))


def test_a_time_limit_speeds_the_schedule_up(one_second_epochs):
    assert_allclose(rates_used(1000, schedule="linear", time_limit=5.5), [1, 0.999, 0.749, 0.5, 0.25], atol=1e-3)
    assert len(rates_used(3, time_limit=100)) == 3


def test_no_epoch_starts_after_the_time_limit(one_second_epochs):
    assert len(rates_used(1000, time_limit=0.5)) == 1


def test_only_true_stops_a_fit_and_every_callback_runs():
    epochs = []
    callbacks = [lambda history: np.float32(history.epoch) > 2, lambda history: epochs.append(history.epoch) or "text"]
    assert Trainer(classifier()).fit(X, Y, epochs=9, callbacks=callbacks).epoch == 3
    assert epochs == [1, 2, 3]


def test_progress_goes_to_standard_error_only_when_asked(capsys):
    Trainer(classifier()).fit(X, Y, epochs=2)
    assert capsys.readouterr() == ("", "")
    Trainer(classifier()).fit(X, Y, epochs=2, validation=(X, Y), progress=True)
    assert all(map(capsys.readouterr().err.__contains__, ("2/2", "loss=", "validation=")))


def test_shuffling_uses_every_row_once_in_a_fresh_order():
    network = Network(50, [Layer(1, "identity")], seed=0, weights=[(np.zeros((50, 1)), [0])])
    trainer, orders = Trainer(network, SGD(2, momentum=0), loss="quantile", batch_size=1), []
    for _ in range(2):  # weight i moves by the rate of the step that meets row i
        before = network.get_weights()[0][0]
        trainer.fit(np.eye(50), np.full(50, 1000), schedule="linear")
        orders.append(np.round(50 * (network.get_weights()[0][0] - before)).ravel().tolist())
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(1, 51))
    assert orders[0] != orders[1]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("hidden", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("output", ["softmax", "sigmoid", "identity", "tanh", "exp"])
def test_divergence_is_reported_and_undone(optimizer, hidden, output):
    for batch_size, epochs, average in [(32, 5, False), (32, 1, True), (200, 1, False)]:
        network = Network(6, [Layer(16, hidden), Layer(3, output)], seed=0)
        before, y = weights_of(network), np.eye(3)[Y]
        trainer = Trainer(network, optimizer(1e6), batch_size=batch_size, average_weights=average)
        with pytest.raises(DivergenceError, match=r"diverged.*Lower the learning rate"):
            trainer.fit(X, y, epochs=epochs, validation=(X, y))
        assert_array_equal(weights_of(network), before)
        trainer.optimizer, loss = optimizer(), trainer.evaluate(X, y)
        trainer.fit(X, y, epochs=3)
        assert trainer.evaluate(X, y) < loss


@pytest.mark.parametrize("extreme", [3.5, -3.5, -np.inf, np.nan, -np.nan])
@pytest.mark.parametrize("place", [0, 16, 36])
def test_the_largest_weight_is_found_whatever_its_sign_or_place(instruction_set, extreme, place):
    weights = np.linspace(-1, 2, 37, dtype=np.float32)
    weights[place] = extreme
    assert_array_equal(runtime.largest_weight(weights), abs(extreme))


def test_late_divergence_keeps_the_best_epoch():
    trainer, seen = Trainer(classifier()), []
    with pytest.raises(DivergenceError, match="epoch 3"):
        trainer.fit(
            X, Y, epochs=4, schedule=lambda progress: 1 if progress < 0.5 else 1e9, validation=lambda _: -len(seen),
            callbacks=[lambda history: seen.append(weights_of(history.network))],
        )  # fmt: skip
    assert_array_equal(weights_of(trainer.network), seen[1])


@pytest.mark.parametrize("optimizer", [Adam(), Adam(0.1), Adadelta()], ids=repr)
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e6, 1), (1, 1e9), (1e6, 1e6), (1e-6, 1)])
def test_unscaled_data_is_not_divergence(optimizer, x_scale, y_scale):
    for output, y in [(Layer(1, "identity"), y_scale * X[:, 0]), (Layer(3, "softmax"), Y)]:
        network = Network(6, [Layer(16, noise=Dropout(0.2)), output], seed=0)
        assert Trainer(network, optimizer, batch_size=8).fit(x_scale * X, y, epochs=60).epoch == 60


def test_large_weights_that_fit_large_targets_are_not_divergence():
    network = Network(6, [Layer(1, "identity")], seed=0)
    Trainer(network, "sgd", batch_size=8).fit(X, 1e7 * X[:, 0], epochs=20, validation=(X, 1e7 * X[:, 0]))
    assert network.get_weights()[0][0][0, 0] == pytest.approx(1e7, rel=1e-3)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("store", [lambda trainer: pickle.loads(pickle.dumps(trainer)), copy.deepcopy])
def test_a_stored_trainer_goes_on_bit_for_bit(optimizer, average, store):
    """Most inputs are zero in most batches, so without max-norm their updates are postponed."""
    rare = sparse.random_array((200, 900), density=0.004, format="csr", random_state=0)
    layers = [Layer(150, noise=Dropout(0.5)), Layer(3, "softmax")]
    options = {"average_weights": 0.9, "max_norm": 0.6} if average else {}
    whole, parted = (Trainer(Network(900, layers, seed=0), optimizer(), batch_size=16, **options) for _ in range(2))
    whole.fit(rare, Y, epochs=4)
    parted.fit(rare, Y, epochs=2)
    parted = store(parted)
    parted.fit(rare, Y, epochs=2)
    assert_array_equal(weights_of(parted.network), weights_of(whole.network))


@pytest.mark.parametrize("optimizer", [SGD(weight_decay=0.1), Adam(weight_decay=0.1), Adadelta()], ids=repr)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("columns", "units"), [(1100, 256), (1100, 130), (33_000, 4)])
def test_postponed_updates_and_the_choice_of_threads_change_no_bit(optimizer, form, columns, units):
    """A max-norm that is never reached makes every step update every row."""
    random, results = np.random.default_rng(0), []
    rare = form(random.random((40, columns), np.float32) * (random.random((40, columns), np.float32) < 0.02))
    for max_norm, threads in [(1e9, 1), (None, 1), (None, 2), (None, 7), (None, None)]:
        layers = [Layer(units, noise=Dropout(0.5)), Layer(3, "softmax")]
        network = Network(columns, layers, Dropout(0.1), seed=0, n_threads=3)
        with runtime.override(threads=threads):
            trainer = Trainer(network, optimizer, batch_size=7, max_norm=max_norm, average_weights=units == 130)
            trainer.fit(rare, Y[:40], epochs=2, schedule="cosine")
        results.append(weights_of(network).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("optimizer", [SGD(weight_decay=0.1), Adam(weight_decay=0.1), Adadelta()], ids=repr)
@pytest.mark.parametrize(("columns", "units"), [(1500, 7), (1100, 23), (90, 40), (1030, 64)])
def test_scattering_a_narrow_layers_gradient_changes_no_bit(optimizer, columns, units):
    """Forcing the sparse tile makes the entries be sorted by input instead."""
    words, results = sparse.random_array((200, columns), density=0.03, format="csr", random_state=0), []
    for tiles, threads in [("sparse", 1), ("auto", 1), ("auto", 3)]:
        network = Network(columns, [Layer(units), Layer(3, "softmax")], Dropout(0.2), seed=0)
        with runtime.override(tiles=tiles, threads=threads):
            trainer = Trainer(network, optimizer, batch_size=90, average_weights=True)
            trainer.fit(words, Y, epochs=2)
        results.append([array.tobytes() for array in trainer.get_state().values()] + [weights_of(network).tobytes()])
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("optimizer", [SGD(weight_decay=0.1), Adam(weight_decay=0.1), Adadelta()], ids=repr)
@pytest.mark.parametrize("full_columns", [0, 700], ids=["foreseen", "too crowded to foresee"])
def test_idle_steps_of_sparse_rows_change_no_bit_over_many_runs(optimizer, full_columns):
    """Each epoch is longer than a foreseen run, and ends with a short batch."""
    random, results = np.random.default_rng(0), []
    density = np.where(np.arange(1000) < full_columns, 1, 0.01)
    words = sparse.csr_array(random.random((403, 1000), np.float32) * (random.random((403, 1000)) < density))
    for max_norm, threads in [(1e9, 1), (None, 1), (None, 3), (None, None)]:
        network = Network(1000, [Layer(140), Layer(3, "softmax")], Dropout(0.4), seed=0)
        with runtime.override(threads=threads):
            trainer = Trainer(network, optimizer, batch_size=4, max_norm=max_norm, average_weights=True)
            trainer.fit(words, np.arange(403) % 3, epochs=2, schedule="cosine")
        results.append([array.tobytes() for array in trainer.get_state().values()] + [weights_of(network).tobytes()])
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_team_may_change_size_between_epochs(form):
    """Small teams have a copy of the activations for each thread, and large ones share the first."""

    def trained(team_sizes):
        layers = [Layer(300, "tanh", Dropout(0.5)), Layer(700), Layer(20, "silu"), Layer(3, "softmax")]
        network = Network(X.shape[1], layers, seed=0)
        with ExitStack() as teams:

            def next_team(_=None):
                teams.enter_context(runtime.override(threads=next(sizes, 1)))

            sizes = iter(team_sizes)
            next_team()
            Trainer(network, batch_size=11).fit(form(X[:47]), Y[:47], epochs=6, callbacks=[next_team])
        return weights_of(network)

    assert_array_equal(trained([2, 1, 3, 7, 4, 2]), trained([]))


def test_a_stored_network_goes_on_with_its_stream_of_samples():
    network = classifier()
    network.sample(X, 3)
    assert_array_equal(pickle.loads(pickle.dumps(network)).sample(X, 2), network.sample(X, 2))


@pytest.mark.parametrize("change", ["set_weights", "another trainer"])
def test_an_averaging_trainer_follows_changes_to_its_network(change):
    trainer = Trainer(classifier(), average_weights=True)
    trainer.fit(X, Y)
    if change == "set_weights":
        trainer.network.set_weights(classifier().get_weights())
    else:
        Trainer(trainer.network).fit(X, Y, epochs=3)
    changed = weights_of(trainer.network)
    trainer.fit(X, Y, schedule=lambda _: 0)
    assert_array_equal(weights_of(trainer.network), changed)


def test_expected_weights_make_a_plain_network():
    noise = Dropout(np.linspace(0, 1, 6), rescale=False)
    network = Network(6, [Layer(6, "tanh", noise), Layer(3, "softmax")], noise, seed=0)
    plain = Network(6, [Layer(6, "tanh"), Layer(3, "softmax")], weights=network.get_weights(expected=True))
    assert_allclose(plain.predict(X), network.predict(X), atol=1e-6)
    W, b = network.get_weights(expected=True)[0]
    assert_allclose(network.activations(X), np.tanh(X @ W + b), atol=1e-6)


def test_each_output_may_have_its_own_quantile():
    network, loss = Network(6, [Layer(2, "identity")], seed=0), Loss("quantile", quantile=(0.1, 0.9))
    expected = reference.loss_and_gradient(network, network.get_weights(), X, X[:, :2], loss)[0]
    assert Trainer(network, loss=loss).evaluate(X, X[:, :2]) == pytest.approx(expected)
