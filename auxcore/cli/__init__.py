"""The command line. See docs/command-line.md.

A command is a module of its name with ``add_arguments(parser)`` and ``run(args)``. It imports heavy libraries inside
``run``, so that ``--help`` is quick, and reports a fault by raising it.
"""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from auxcore import __version__
from auxcore.cli.console import describe, say

COMMANDS = {
    "train": "train a model on a data file",
    "predict": "write predictions, probabilities, intervals or anomaly scores",
    "evaluate": "score a model on a data file",
    "encode": "write binary codes or learned features",
    "export": "export a model as C source or ONNX",
    "sweep": "search each layer's dropout rate or noise level",
    "info": "describe this installation, or a model file",
    "demo": "train on bundled digits, with and without dropout",
}
FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141  # the last two as a shell reports SIGINT and SIGPIPE


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"{self.prog}: error: {message} (see {self.prog} --help)")
        raise SystemExit(MISUSED)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            args = _parser(sys.argv[1:] if argv is None else argv).parse_args(argv)
            import_module(f"auxcore.cli.{args.command}").run(args)
        sys.stdout.flush()
    except SystemExit as request:
        return int(request.code or 0)
    except KeyboardInterrupt:
        say("auxcore: interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except (ValueError, OSError, ImportError, MemoryError) as error:
        say(f"auxcore: error: {describe(error)}")
        return FAILED
    finally:
        _settle_output()
    return 0


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="auxcore",
        description="Train and run noise-regularised multi-layer perceptrons on a CPU.",
        epilog="Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"auxcore {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if name in argv[:1]:
            module = import_module(f"auxcore.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
    return parser


def _settle_output() -> None:
    """Python flushes standard output again at exit, and would print a second error for what could not be written."""
    try:
        sys.stdout.flush()
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
