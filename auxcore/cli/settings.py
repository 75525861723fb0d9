"""From options to an estimator."""

from __future__ import annotations

import argparse
import ast
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import auxcore
from auxcore.cli.models import ESTIMATORS
from auxcore.cli.options import count


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(count, text.split(",")))


def numbers(text: str) -> float | tuple[float, ...]:
    return tuple(map(float, text.split(","))) if "," in text else float(text)


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(value, value))
    except (ValueError, SyntaxError, TypeError):
        return name, value


# flag: the estimator's parameter, its type, and how help shows it
_SETTINGS: dict[str, tuple[str, Any, str, str]] = {
    "--hidden": ("hidden_layer_sizes", _sizes, "N,N", "the units of each hidden layer"),
    "--activation": ("activation", str, "NAME", "relu, silu, tanh, sigmoid or identity"),
    "--dropout": ("dropout", numbers, "RATE", "for all hidden layers, or one for each, with commas"),
    "--noise-std": ("noise_std", numbers, "STD", "Gaussian noise, given likewise"),
    "--input-dropout": ("input_dropout", numbers, "RATE", "for all columns, or one for each"),
    "--input-noise-std": ("input_noise_std", numbers, "STD", "Gaussian noise, given likewise"),
    "--solver": ("solver", str, "NAME", "auto, the tuned recipe; or plain adam, adadelta or sgd"),
    "--learning-rate": ("learning_rate_init", float, "RATE", "the optimizer's step size"),
    "--batch-size": ("batch_size", count, "N", "rows in a step"),
    "--epochs": ("max_iter", count, "N", "the most passes over the data"),
    "--time-limit": ("time_limit", float, "SECONDS", "shorten training to fit in this time"),
    "--bits": ("n_bits", count, "N", "the hasher's code length"),
}


def add_settings(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group("model", "What is not given is chosen from the data.")
    for flag, (name, parse, metavar, text) in _SETTINGS.items():
        if flag in without:
            parser.set_defaults(**{name: None})
        else:
            group.add_argument(flag, dest=name, type=parse, metavar=metavar, help=text)
    text = "hold out rows to pick the best epoch; intervals and anomaly thresholds come from them too"
    group.add_argument("--early-stopping", action=argparse.BooleanOptionalAction, help=text)
    group.add_argument("--seed", type=int, default=0, metavar="N", help="fixes weights, order and noise (default: 0)")
    text = "any other parameter of the estimator, such as loss=huber; may be repeated"
    group.add_argument("--set", type=_assignment, action="append", default=[], metavar="NAME=VALUE", help=text)


def build_estimator(task: str, args: argparse.Namespace) -> Any:
    estimator = getattr(auxcore, ESTIMATORS[task])(random_state=args.seed)
    given = [
        (flag, name, getattr(args, name)) for flag, (name, *_) in _SETTINGS.items() if getattr(args, name) is not None
    ]
    if args.early_stopping is not None:
        estimator.set_params(early_stopping=args.early_stopping)
    known = estimator.get_params()
    for flag, name, value in [*given, *((f"--set {name}", name, value) for name, value in args.set)]:
        if name not in known:
            raise ValueError(f"{flag} does not apply to the task {task!r}, whose parameters are {', '.join(known)}.")
        estimator.set_params(**{name: value})
    return estimator


@contextmanager
def naming_set_faults(args: argparse.Namespace) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        if not args.set:
            raise
        raise ValueError(f"a value given with --set is of the wrong type: {error}") from error
