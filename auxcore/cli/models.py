"""Model files, with a record of how the training file was read so that later files are read alike."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import auxcore
from auxcore.cli.console import say
from auxcore.cli.options import conventions

if TYPE_CHECKING:
    from auxcore.cli.reading import Data

ESTIMATORS = {
    "classification": "AuxMLPClassifier",
    "regression": "AuxMLPRegressor",
    "autoencoder": "DenoisingAutoencoder",
    "hasher": "SemanticHasher",
}
_RECORD = "training_file"
_CHUNK_CELLS = 2**22  # of the widest layer, which bounds the results of a chunk


@dataclass(frozen=True)
class Model:
    estimator: Any  # or a bare Network
    task: str  # a key of ESTIMATORS, or "network"
    kinds: dict[str, str]  # empty where the columns have no names
    target: str | None
    target_kind: str | None
    conventions: dict[str, Any]

    @property
    def network(self) -> auxcore.Network:
        return self.estimator if self.task == "network" else self.estimator.network_

    @property
    def n_columns(self) -> int:
        if self.task != "network":
            return int(self.estimator.n_features_in_)
        return self.network.transform.n_columns if self.network.transform else self.network.n_inputs

    @property
    def text_classes(self) -> list[str]:
        """A classifier's classes, if a file's labels must be read as text to find them."""
        from auxcore.cli.reading.data import EXACT_BELOW

        if self.task != "classification":
            return []
        classes = self.estimator.classes_
        are_huge = classes.dtype.kind in "iu" and abs(classes.astype(float)).max() >= EXACT_BELOW
        return classes.astype(str).tolist() if classes.dtype.kind in "UO" or are_huge else []

    def kind_of(self, target: str | None) -> str | None:
        """The kind to read the true values in this column as, or None to infer it."""
        if self.text_classes:
            return "category"
        return self.target_kind if target == self.target else None


def save_model(estimator: Any, path: str, data: Data) -> None:
    record = {
        "kinds": list(data.kinds.items()),  # pairs, since their order matters
        "target": data.target,
        "target_kind": data.target_kind,
        "conventions": asdict(data.conventions),
    }
    auxcore.save(estimator, path, optimizer_state=False, metadata={_RECORD: record})


def model_of(estimator: Any, data: Data) -> Model:
    return Model(estimator, _task_of(estimator), data.kinds, data.target, data.target_kind, asdict(data.conventions))


def _task_of(estimator: Any) -> str:
    return next((task for task, name in ESTIMATORS.items() if name == type(estimator).__name__), "network")


def open_model(path: str, n_threads: int | None = None) -> Model:
    from auxcore.saving import read_metadata

    estimator = auxcore.load(path)
    if isinstance(estimator, auxcore.Trainer):
        estimator = estimator.network
    task = _task_of(estimator)
    has_names = task != "network" and estimator.encoder_.has_names
    model = Model(estimator, task, estimator.encoder_.column_kinds if has_names else {}, None, None, {})
    if record := read_metadata(path).get(_RECORD):  # models saved from Python have none
        try:
            model = Model(estimator, task, **record | {"kinds": dict(record["kinds"])})
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: its record of the training file is damaged; train it again.") from error
    model.network.n_threads = n_threads  # the machine that trained it may have been another
    return model


def refuse_options(model: Model, args: argparse.Namespace, task_of_option: dict[str, str]) -> None:
    for option, task in task_of_option.items():
        if getattr(args, option) and model.task != task:
            raise ValueError(f"--{option} is for {task}, but this model's task is {model.task!r}.")
    if args.interval and (calibration := model.estimator.uncertainty_) and calibration["scores"] is None:
        raise ValueError("--interval needs rows that training held out; train again with --early-stopping.")


def rows_for(model: Model, args: argparse.Namespace, target: str | None = None) -> Iterator[Data]:
    """The file ``args.data`` in chunks that the model takes, with progress on a terminal."""
    from tqdm import tqdm

    from auxcore.cli.levels import Levels
    from auxcore.cli.reading import Conventions, stream

    levels = Levels(model.estimator.encoder_) if model.kinds else None
    # Training never learned what an empty column holds, so any text will do there.
    kinds = model.kinds | dict.fromkeys(levels.empty_in_training if levels else (), "category")
    chunks = stream(
        args.data,
        kinds=kinds,
        levels=levels.known if levels else None,
        trained=Conventions(**model.conventions),
        target=target,
        target_kind=model.kind_of(target),
        classes=model.text_classes,
        options=replace(conventions(args), n_columns=model.n_columns),
        chunk_rows=min(max(_CHUNK_CELLS // max(model.network.widths[1:]), 16), 2**16),
    )
    # A bar would be torn by rows that go to the same terminal.
    is_shown = sys.stderr.isatty() and not (getattr(args, "output", None) == "-" and sys.stdout.isatty())
    told: set[str] = set()
    with closing(chunks), tqdm(unit=" rows", unit_scale=True, delay=1, leave=False, disable=not is_shown) as bar:
        for data in chunks:
            for note in data.notes:
                if note not in told:
                    told.add(note)
                    say(note)
            _check_columns(model, data, args.data)
            if levels and data.kinds:
                levels.respell(data.X)
            yield replace(data, X=data.X.to_numpy()) if data.kinds and not model.kinds else data
            bar.update(data.X.shape[0])


def _check_columns(model: Model, data: Data, path: str) -> None:
    from auxcore.cli.reading.data import shown

    if data.target in model.kinds:
        raise ValueError(f"{shown(data.target or '')} is one of the model's inputs, so it cannot be the target.")
    if data.X.shape[1] != model.n_columns:
        raise ValueError(f"{path} has {data.X.shape[1]:,} input column(s), but the model takes {model.n_columns:,}.")
    if not data.kinds and set(model.kinds.values()) - {"number"}:
        raise ValueError(f"{path} is a matrix of numbers, but the model takes a table with categories or dates.")


def describe_model(model: Model) -> dict[str, Any]:
    widths = model.network.widths
    facts: dict[str, Any] = {"task": model.task, "target": model.target, "input_columns": model.n_columns}
    if model.task == "classification":
        facts["classes"] = model.estimator.classes_
    facts["layers"] = widths
    facts["parameters"] = sum((inputs + 1) * units for inputs, units in pairwise(widths))
    facts["epochs"] = len(getattr(model.estimator, "loss_curve_", ())) or None
    facts["best_epoch"] = getattr(model.estimator, "best_epoch_", None)
    return {name: value for name, value in facts.items() if value is not None}
