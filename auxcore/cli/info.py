"""Describe this installation: the instruction set in use, threads and OpenMP."""

from __future__ import annotations

import argparse
import platform
from typing import Any

from auxcore import __version__
from auxcore._core import runtime
from auxcore.cli.console import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    report(_installation(), args.json)


def _installation() -> dict[str, Any]:
    return {
        "version": __version__,
        "python": platform.python_version(),
        "instruction_set": runtime.instruction_set(),
        "instruction_sets_available": runtime.instruction_sets(),
        "threads": runtime.thread_limit(),
        "openmp": runtime.OPENMP,
    }
