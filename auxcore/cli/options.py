"""Options that several commands share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from auxcore.cli.reading import Conventions

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_DATA_HELP = "a CSV, TSV, Parquet, npy, npz, svmlight or idx file, gzipped or not; - is standard input"


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """The file to learn from and how to read it, as `training_data.read_training` takes them."""
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    add_target_options(parser)
    add_names_option(parser, "--category", "read this column as categories, whatever it looks like")
    add_names_option(parser, "--ignore", "leave this column out")
    _add_reading_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """A model and the file to run it on, as `models.open_model` and `models.rows_for` take them."""
    parser.add_argument("model", metavar="MODEL", help="a file from auxcore train or auxcore.save")
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    add_threads_option(parser)
    _add_reading_options(parser)


def add_target_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--target", metavar="NAME", help="the target column, by name or position from 1; or npz array")
    group.add_argument("--labels", metavar="FILE", help="a file of its own with a target for each row")


def add_result_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="write here, not to standard output")
    parser.add_argument("--json", action="store_true", help="write a JSON object a line, not CSV")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=count, metavar="N", help="the most threads to use (default: all cores)")


def add_interval_option(parser: argparse.ArgumentParser, purpose: str) -> None:
    text = f"regression: {purpose} (default coverage: 0.9)"
    parser.add_argument("--interval", type=_coverage, nargs="?", const=0.9, metavar="COVERAGE", help=text)


def add_names_option(parser: argparse.ArgumentParser, flag: str, purpose: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar="NAME", help=f"{purpose}; may be repeated")


def _add_reading_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading", "Needed only where the file leaves a doubt; the error then says so.")
    group.add_argument("--separator", metavar="CHAR", help="the character between cells, or tab or space")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument("--date-order", choices=("dmy", "mdy", "ymd"), help="the order of day, month and year")
    group.add_argument("--first-index", type=int, choices=(0, 1), help="what svmlight features count from")


def conventions(args: argparse.Namespace) -> Conventions:
    from auxcore.cli.reading import Conventions

    separator = _SEPARATOR_NAMES.get(args.separator, args.separator)
    return Conventions(separator, args.header, args.decimal, args.date_order, args.first_index)


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _coverage(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a coverage between 0 and 1, such as 0.9")
