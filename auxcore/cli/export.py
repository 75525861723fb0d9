"""Export a model to run without Python: as a folder of C sources that a plain cc builds, or as an ONNX file.

examples:
  auxcore export model.safetensors --format c --output model_c
  auxcore export model.safetensors --format onnx --output model.onnx
"""

from __future__ import annotations

import argparse

from auxcore.cli.console import say
from auxcore.cli.models import open_model
from auxcore.cli.outputs import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from auxcore train or auxcore.save")
    parser.add_argument("--format", choices=("c", "onnx"), help="default: onnx if the output ends in .onnx, else c")
    parser.add_argument("-o", "--output", required=True, metavar="PATH", help="the folder (c) or file (onnx) to write")


def run(args: argparse.Namespace) -> None:
    from auxcore.export import to_c, to_onnx

    if args.format == "onnx" or (args.format is None and args.output.lower().endswith(".onnx")):
        check_output(args.output, args.model)
        to_onnx(open_model(args.model).estimator, args.output)
    else:
        to_c(open_model(args.model).estimator, args.output)
    say(f"Wrote {args.output}.")
