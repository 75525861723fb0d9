"""Export a model to run without Python: as a folder of C sources that a plain cc builds, or as an ONNX file.

examples:
  auxcore export model.safetensors --format c --output model_c
  auxcore export model.safetensors --format onnx --output model.onnx
"""

from __future__ import annotations

import argparse
import os

from auxcore.cli.console import say
from auxcore.cli.models import open_model
from auxcore.cli.outputs import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from auxcore train or auxcore.save")
    parser.add_argument("--format", choices=("c", "onnx"), help="default: onnx if the output ends in .onnx, else c")
    parser.add_argument("-o", "--output", required=True, metavar="PATH", help="the folder (c) or file (onnx) to write")
    parser.add_argument("--name", metavar="PREFIX", help="c: the prefix of every name (default: from the folder's)")
    text = "the type of the input numbers (default: float32, unless that would blur a column)"
    parser.add_argument("--dtype", choices=("float32", "float64"), default="auto", help=text)


def run(args: argparse.Namespace) -> None:
    from auxcore.export import to_c, to_onnx

    if args.format == "onnx" or (args.format is None and args.output.lower().endswith(".onnx")):
        if args.name is not None:
            raise ValueError("--name applies to --format c only.")
        check_output(args.output, args.model)
        to_onnx(open_model(args.model).estimator, args.output, dtype=args.dtype)
        say(f"Wrote {args.output}.")
    else:
        if args.output in ("", "-") or os.path.isfile(args.output):
            raise ValueError(f"--output must name a folder, not {args.output!r}.")
        name = to_c(open_model(args.model).estimator, args.output, name=args.name, dtype=args.dtype)
        say(f"Wrote the functions {name}_*; {os.path.join(args.output, 'README.md')} says how to build them.")
