"""Write the learned representation of each row of a data file, in order, as CSV.

A hasher gives its binary code in hexadecimal, an autoencoder its bottleneck, and any other model the activations of
its last hidden layer.

example:
  auxcore encode model.safetensors documents.svm --output codes.csv
"""

from __future__ import annotations

import argparse
from typing import Any

from auxcore.cli.models import Model, open_model, rows_for
from auxcore.cli.options import add_model_options, add_result_options
from auxcore.cli.outputs import check_results, numbered


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    check_results(args.output, args.model, args.data)
    from auxcore.cli.writing import write_csv, write_json_lines

    model = open_model(args.model, args.threads)
    write = write_json_lines if args.json else write_csv
    write((_codes(model, data.X) for data in rows_for(model, args)), args.output)


def _codes(model: Model, X: Any) -> dict[str, Any]:
    codes = model.network.activations(X) if model.task == "network" else model.estimator.transform(X)
    if model.task == "hasher":  # without the prefix, readers would take 0012 and 1e10 for decimal numbers
        return {"code": [f"0x{code.tobytes().hex()}" for code in codes]}
    return numbered("code", codes)
