"""The training loop. Epochs, validation and callbacks are here; the steps run natively."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auxcore._checkpoint import Checkpoint, DivergenceError
from auxcore._checks import number, one_of, whole_number
from auxcore._column_decay import decay_columns
from auxcore._core.epoch import EpochRunner
from auxcore._core.model import Model
from auxcore._core.order import shuffle
from auxcore._rows import RowNumbers, block_height, row_blocks, row_type, spans
from auxcore._weights import weighted_blocks
from auxcore.examples import CheckedExamples, Examples, as_examples
from auxcore.losses import Loss, loss_for
from auxcore.network import Network
from auxcore.optimizers import OPTIMIZERS, Optimizer
from auxcore.schedules import Schedule, check_schedule, factors

_PROBE_ROWS = 256
_DEFAULT_AVERAGE_DECAY = 0.999


@dataclass
class History:
    """A fit so far. Callbacks get it after each epoch, and stop the fit by returning True."""

    network: Network = field(repr=False)
    loss: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # counted from 1
    seconds: float = 0.0

    @property
    def epoch(self) -> int:
        return len(self.loss)


Callback = Callable[[History], object]


class Trainer:
    """Trains a network in place, and keeps the optimizer's state between fits.

    Parameters
    ----------
    optimizer : Adam, Adadelta, SGD, or one of their names
    loss : Loss or name, optional
        By default the one that goes with the output: cross-entropy for softmax and sigmoid, Poisson for exp,
        and otherwise the squared error.
    max_norm : float, optional
        After each step, limit the length of each unit's incoming weights.
    average_weights : bool or float
        Give the network an exponential average of the weights, with this decay per step (True: 0.999).
    marginalize : bool
        Integrate the last hidden layer's dropout out of the squared error, and sample only the other noise.
    """

    # What pickles and model files hold beside `get_state`.
    _STORED = ("network", "optimizer", "loss", "batch_size", "max_norm", "average_weights", "marginalize")

    def __init__(
        self,
        network: Network,
        optimizer: Optimizer | str = "adam",
        *,
        loss: Loss | str | None = None,
        batch_size: int = 128,
        max_norm: float | None = None,
        average_weights: bool | float = False,
        marginalize: bool = False,
    ) -> None:
        self.network = network
        if not isinstance(optimizer, Optimizer):
            optimizer = OPTIMIZERS[one_of("optimizer", optimizer, OPTIMIZERS)]()
        self.optimizer = optimizer
        self.loss = loss_for(network.layers[-1].activation, loss, marginalize)
        self.batch_size = whole_number("batch_size", batch_size)
        self.max_norm = None if max_norm is None else number("max_norm", max_norm, above_low=True)
        self.average_weights = average_decay(average_weights)
        if marginalize and len(network.layers) < 2:
            raise ValueError(
                "marginalize integrates out the last hidden layer's dropout, but there is no hidden layer."
            )
        self.marginalize = bool(marginalize)
        self.steps_taken = self.epochs_run = 0
        self._reset_state()
        self._model = network._model
        if self.average_weights:
            self._model = network._build_model(network._layout.zeros(third=2))
        self._revision = -1

    def _reset_state(self) -> None:
        self._state = self.network._layout.zeros(self.optimizer.slots, third=1)
        self._state_kind = type(self.optimizer)

    def _follow_network(self) -> None:
        """With averaging, the weights that the steps move are ours; they start from whatever the network was given."""
        if self.average_weights and self._revision != self.network._revision:
            self._model.parameters[:] = self.network._parameters
        self._revision = self.network._revision

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        epochs: int = 1,
        schedule: Schedule = None,
        column_decay: float = 0.0,
        shuffle: bool = True,
        validation: Examples | tuple[Any, ...] | Callable[[Network], float] | None = None,
        patience: int | None = None,
        time_limit: float | None = None,
        callbacks: Sequence[Callback] = (),
        progress: bool = False,
    ) -> History:
        """Runs up to ``epochs`` epochs on (X, y), or on `Examples` given as X.

        ``schedule`` scales the learning rate over this call. ``validation`` is (X, y), `Examples`, or a function that
        scores the network, lower being better. With it, the network ends with the best epoch's weights however the fit
        ends, and ``patience`` stops the fit after that many epochs with no improvement. ``time_limit``, in seconds, is
        checked after each epoch, and schedules speed up so as to finish within it. ``column_decay`` is a group
        lasso, applied before each epoch, that fades out the first layer's weights on the least useful columns.
        """
        whole_number("epochs", epochs)
        check_schedule(schedule)
        number("column_decay", column_decay)
        if patience is not None and whole_number("patience", patience) and validation is None:
            raise ValueError("patience needs validation rows.")
        if time_limit is not None:
            number("time_limit", time_limit, above_low=True)
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise TypeError("callbacks must be a list of functions.")
        examples = self._checked(as_examples(X, y, sample_weight))
        score = self._scorer(validation)
        runner, history = self._runner(examples), History(self.network)
        checkpoint = Checkpoint(self.network, lambda parameters: self._probe(parameters, examples))
        start, done = time.perf_counter(), 0.0
        bar = _progress_bar(epochs) if progress else None
        try:
            for epoch in range(epochs):
                left = epochs - epoch
                if time_limit is not None and epoch:
                    left = max(1, min(left, int((time_limit - history.seconds) * epoch / history.seconds)))
                span = (done, done + (1 - done) / left)
                history.loss.append(self._run_epoch(runner, examples, schedule, span, shuffle, column_decay))
                checkpoint.check(history.loss, self._model.parameters)
                if score is not None:
                    value, improved = checkpoint.validate(score)
                    history.validation.append(value)
                    history.best_epoch = history.epoch if improved else history.best_epoch
                done, history.seconds = span[1], time.perf_counter() - start
                stops = [callback(history) for callback in callbacks]
                if bar is not None:
                    _show(bar, history)
                finished = left == 1 or history.seconds >= (time_limit or math.inf)
                stalled = history.epoch - (history.best_epoch or 0) >= (patience or math.inf)
                if finished or stalled or any(stop is True or stop is np.True_ for stop in stops):
                    break
        except BaseException as error:
            # Ctrl-C may come between a blow-up and the end of its epoch.
            if isinstance(error, DivergenceError) or not np.isfinite(self._model.parameters).all():
                self._reset_state()
                self.steps_taken, self._revision = 0, -1
                checkpoint.restore()
            raise
        finally:
            if history.best_epoch is not None:
                checkpoint.restore()
            if bar is not None:
                bar.close()
        return history

    def _checked(self, examples: Examples) -> CheckedExamples:
        return examples.check(self.network._model, self.loss, self.marginalize)

    def _runner(self, examples: CheckedExamples) -> EpochRunner:
        if type(self.optimizer) is not self._state_kind:
            raise ValueError("A trainer's optimizer can change its settings but not its kind. Make a new Trainer.")
        return EpochRunner(
            self._model,
            examples.X,
            examples.targets,
            examples.sample_weight,
            min(whole_number("batch_size", self.batch_size), len(examples.rows)),
            self.network.seed,
            self.steps_taken,
            self.optimizer.update(),
            self._state,
            self.marginalize,
            self.max_norm or 0.0,
            self.network._parameters if self.average_weights else None,
            self.average_weights,
        )

    def _run_epoch(
        self,
        runner: EpochRunner,
        examples: CheckedExamples,
        schedule: Schedule,
        span: tuple[float, float],
        is_shuffled: bool,
        column_decay: float,
    ) -> float:
        network, n_rows, batch_size = self.network, len(examples.rows), self.batch_size
        steps = -(-n_rows // batch_size)
        progress = span[0] + (span[1] - span[0]) / steps * np.arange(steps, dtype=np.float64)
        rates = self.optimizer.learning_rate * factors(schedule, progress)
        noise_factors = {
            (position, place): factors(neuron.schedule, progress)
            for position, stack in enumerate(network.noise_stacks)
            for place, neuron in enumerate(stack)
            if neuron.schedule is not None
        }
        order = _shuffled(examples, network.seed, self.epochs_run) if is_shuffled else examples.rows
        self._follow_network()
        self._revision = network._revision = network._revision + 1
        if column_decay:
            decay_columns(network, self._model.parameters, column_decay, rates)
        loss, block_steps = 0.0, max(1, block_height() // batch_size)
        try:
            for first in range(0, steps, block_steps):
                block = slice(first, first + block_steps)
                rows = np.asarray(order[block.start * batch_size : block.stop * batch_size], np.int64)
                levels = network.noise_levels[None].repeat(len(rates[block]) if noise_factors else 1, axis=0)
                for (position, place), values in noise_factors.items():
                    levels[:, position, place] = values[block]
                block_loss = runner.run(rows, rates[block], levels.reshape(len(levels), -1), network.n_threads)
                loss += block_loss * (len(rows) / n_rows)
        finally:
            self.steps_taken, self.epochs_run = runner.steps_taken, self.epochs_run + 1
        network.noise_levels[:] = levels[-1]
        return loss

    def _scorer(self, validation: Any) -> Callable[[Network], float] | None:
        if validation is None or callable(validation):
            return validation
        if not isinstance(validation, Examples):
            if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
                raise TypeError("validation must be (X, y), (X, y, sample_weight), Examples or a function.")
            validation = Examples(*validation)
        examples = self._checked(validation)
        return lambda network: self._mean_loss(network._model, examples)

    def evaluate(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean loss of the expected activations on (X, y), or on `Examples`."""
        return self._mean_loss(self.network._model, self._checked(as_examples(X, y, sample_weight)))

    def _probe(self, parameters: NDArray[np.float32], examples: CheckedExamples) -> float:
        """The loss that other weights would have on a few rows, spread over all those that count."""
        few = examples._replace(rows=_evenly_spread(examples, _PROBE_ROWS))
        try:
            return self._mean_loss(self.network._build_model(parameters), few)
        except ValueError:  # the rows are checked, so the output overflowed
            return math.inf

    def _mean_loss(self, model: Model, examples: CheckedExamples) -> float:
        total = 0.0
        for rows in row_blocks(examples.rows, self.network.layers[-1].units):
            scores = model.predict(examples.X, self.network.n_threads, rows, self.loss.takes_raw_scores)
            losses = examples.targets.row_losses(scores, rows)
            total += float((losses if examples.sample_weight is None else losses * examples.sample_weight[rows]).sum())
        return total / len(examples.rows)

    def get_state(self) -> dict[str, NDArray[Any]]:
        """All that training needs to go on bit for bit, as named arrays in plain layout."""
        layout = self.network._layout
        arrays: dict[str, NDArray[Any]] = {"counts": np.array([self.steps_taken, self.epochs_run], np.int64)}
        self._follow_network()
        for name, (flat, slot) in self._stored_arrays().items():
            for layer, (weights, bias) in enumerate(layout.unpack(flat, slot)):
                arrays |= {f"{name}.{layer}.weights": weights, f"{name}.{layer}.bias": bias}
        return arrays

    def set_state(self, arrays: dict[str, NDArray[Any]]) -> None:
        self._follow_network()
        layers = range(len(self.network.layers))
        for name, (flat, slot) in self._stored_arrays().items():
            plain = [(arrays[f"{name}.{layer}.weights"], arrays[f"{name}.{layer}.bias"]) for layer in layers]
            self.network._layout.pack(plain, flat, slot)
        self.steps_taken, self.epochs_run = (whole_number("A count", count, 0) for count in arrays["counts"])

    def _stored_arrays(self) -> dict[str, tuple[NDArray[np.float32], int]]:
        slots = {f"slot{slot}": (self._state, slot) for slot in range(self.optimizer.slots)}
        return slots | ({"unaveraged": (self._model.parameters, 0)} if self.average_weights else {})

    def __getstate__(self) -> dict[str, Any]:
        return {"settings": {name: getattr(self, name) for name in self._STORED}, "arrays": self.get_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Trainer.__init__(self, **state["settings"])
        self.set_state(state["arrays"])


def average_decay(average_weights: bool | float) -> float:
    """The decay per step that the setting stands for; 0 is no averaging."""
    if isinstance(average_weights, bool | np.bool_):
        return _DEFAULT_AVERAGE_DECAY * bool(average_weights)
    return number("average_weights", average_weights, below=1)


def _shuffled(examples: CheckedExamples, seed: int, epoch: int) -> NDArray[Any]:
    if len(examples.rows) <= block_height():
        order = examples.rows[:].copy()  # in the kernels' type, since they get a block of it anyway
    else:
        order = np.empty(len(examples.rows), row_type(examples.X.n_rows))
        for span in spans(len(order)):
            order[span] = examples.rows[span]
    shuffle(order, seed, epoch)
    return order


def _evenly_spread(examples: CheckedExamples, most: int) -> RowNumbers:
    """Every so many of the rows whose weight is above zero."""
    blocks = functools.partial(weighted_blocks, examples.rows, examples.sample_weight)
    stride, seen, chosen = -(-sum(map(len, blocks())) // most), 0, []
    for rows in blocks():
        chosen.append(rows[-seen % stride :: stride].copy())
        seen += len(rows)
    return np.concatenate(chosen)


def _progress_bar(epochs: int) -> Any:
    from tqdm.auto import tqdm

    return tqdm(total=epochs, unit="epoch")


def _show(bar: Any, history: History) -> None:
    validation = {"validation": history.validation[-1]} if history.validation else {}
    bar.set_postfix({"loss": history.loss[-1]} | validation, refresh=False)
    bar.update()
