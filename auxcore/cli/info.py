"""Describe this installation (instruction set, threads, OpenMP), or the task, columns and layers of a model file."""

from __future__ import annotations

import argparse
import platform
from typing import Any

from auxcore import __version__
from auxcore._core import runtime
from auxcore.cli.console import report
from auxcore.cli.models import describe_model, open_model
from auxcore.cli.options import add_json_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a file from auxcore train or auxcore.save")
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    report(_installation() if args.model is None else _model(args.model), args.json)


def _model(path: str) -> dict[str, Any]:
    model = open_model(path)
    network = model.network
    facts = describe_model(model)
    facts["activations"] = [layer.activation for layer in network.layers]
    places = ["input", *(f"layer {number}" for number in range(1, len(network.layers) + 1))]
    noise = {place: list(map(repr, stack)) for place, stack in zip(places, network.noise_stacks, strict=True) if stack}
    return facts | {"noise": noise or None} | ({"columns": model.kinds} if model.kinds else {})


def _installation() -> dict[str, Any]:
    return {
        "version": __version__,
        "python": platform.python_version(),
        "instruction_set": runtime.instruction_set(),
        "instruction_sets_available": runtime.instruction_sets(),
        "threads": runtime.thread_limit(),
        "openmp": runtime.OPENMP,
    }
