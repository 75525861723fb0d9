"""Pictures of a fit and of a sweep. They need matplotlib, and leave its global state alone."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from auxcore._atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]


def check_plot_path(path: PathLike) -> str:
    """The picture format that ``path`` names. Call it before a long job, to learn early that no plot could be saved."""
    formats = _figure().canvas.get_supported_filetypes()
    if (suffix := Path(path).suffix[1:].lower()) not in formats:
        raise ValueError(f"{os.fspath(path)}: a plot's name must end in a picture format, such as .png, .svg or .pdf.")
    return suffix


def plot_learning_curve(model: Any, path: PathLike | None = None) -> Figure:
    """A fitted estimator's training loss by epoch and, if it had validation rows, their score and the best epoch."""
    if not getattr(model, "loss_curve_", None):
        raise ValueError("This model has no learning curve. Fit an estimator first.")
    losses, scores = model.loss_curve_, getattr(model, "validation_scores_", None)
    figure = _figure((6.4, 5.2 if scores else 3.6))
    panels = figure.subplots(2 if scores else 1, sharex=True, squeeze=False)[:, 0]
    panels[0].plot(np.arange(len(losses)) + 1, losses, marker=".")
    panels[0].set_ylabel("training loss, with noise")
    if scores:
        panels[1].plot(np.arange(len(losses) - len(scores), len(losses)) + 1, scores, marker=".", color="C1")
        panels[1].set_ylabel("validation score")
        if best := getattr(model, "best_epoch_", None):
            panels[1].axvline(best, color="gray", linestyle=":", label=f"best epoch: {best}")
            panels[1].legend()
    panels[-1].set_xlabel("epoch")
    panels[-1].xaxis.get_major_locator().set_params(integer=True)
    return _saved(figure, path)


def _figure(size: tuple[float, float] = (6.4, 5.2)) -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError('Plots need matplotlib: pip install ".[plot]"') from error
    return Figure(figsize=size, layout="constrained")


def _saved(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        picture_format = check_plot_path(path)
        with atomic_write(path) as file:
            figure.savefig(file, format=picture_format, dpi=110)
    return figure
