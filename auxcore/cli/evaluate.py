"""Score a model on a data file. Use rows that it was not trained on.

The target is the column that the model was trained on, unless --target or --labels names another.

example:
  auxcore evaluate model.safetensors test.csv --json
"""

from __future__ import annotations

import argparse

from auxcore.cli.console import report
from auxcore.cli.models import open_model, refuse_options
from auxcore.cli.options import add_interval_option, add_json_option, add_model_options, add_target_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add_interval_option(parser, "also score prediction intervals")
    add_json_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    from auxcore.cli.scores import SCORERS

    model = open_model(args.model, args.threads)
    if model.task not in SCORERS:
        raise ValueError(
            f"{args.model} holds a bare network, whose task is unknown; auxcore predict gives its outputs."
        )
    refuse_options(model, args, {"interval": "regression"})
    if model.task in ("autoencoder", "hasher") and (args.target or args.labels):
        raise ValueError(f"--target and --labels do not apply to this model, whose task is {model.task!r}.")
    report({"task": model.task, **SCORERS[model.task](model, args)}, args.json)
