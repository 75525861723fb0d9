"""Train a model on a data file. The task is inferred from the target, and every setting has a default.

examples:
  auxcore train table.csv --target y --output model.safetensors
  auxcore train images.npy --labels digits.npy --hidden 1024,1024 --dropout 0.5 --output model.safetensors
  auxcore train sensors.csv --task autoencoder --output model.safetensors
"""

from __future__ import annotations

import argparse
import os
import sys
import time

from auxcore.cli.console import report, say
from auxcore.cli.models import ESTIMATORS, describe_model, model_of, save_model
from auxcore.cli.options import add_data_options, add_json_option, add_threads_option
from auxcore.cli.outputs import check_output
from auxcore.cli.settings import add_settings, build_estimator, naming_set_faults


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    add_data_options(parser)
    parser.add_argument("--task", choices=ESTIMATORS, help="the last two need no target (default: inferred)")
    parser.add_argument("--plot", metavar="FILE", help="draw the learning curve, as .png, .svg or .pdf")
    add_threads_option(parser)
    add_json_option(parser)
    add_settings(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.data, args.labels)
    if args.plot:
        _check_plot(args)
    from auxcore.cli.reading.data import listed
    from auxcore.cli.training_data import choose_task, read_training

    is_supervised = args.task not in ("autoencoder", "hasher")
    data = read_training(args, needs_target=is_supervised)
    task, y = choose_task(data, args.task) if is_supervised else (args.task, None)
    estimator = build_estimator(task, args).set_params(n_threads=args.threads, verbose=sys.stderr.isatty())
    start = time.perf_counter()
    with naming_set_faults(args):
        estimator.fit(data.X, y)
    seconds = time.perf_counter() - start
    if data.kinds and (unused := estimator.encoder_.unused_columns):
        say(f"Not used, being constant, identifiers or free text: {listed(unused)}.")
    save_model(estimator, args.output, data)
    if args.plot:
        from auxcore.plots import plot_learning_curve

        plot_learning_curve(estimator, args.plot)
    facts = {"model": args.output, "rows": data.X.shape[0], **describe_model(model_of(estimator, data))}
    report(facts | {"training_loss": estimator.loss_curve_[-1], "seconds": round(seconds, 2)}, args.json)


def _check_plot(args: argparse.Namespace) -> None:
    from auxcore.plots import check_plot_path

    check_plot_path(args.plot)
    if os.path.realpath(args.plot) == os.path.realpath(args.output):
        raise ValueError("--plot and --output name the same file.")
    check_output(args.plot, args.data, args.labels)
