"""Pictures of a fit and of a sweep. They need matplotlib, and leave its global state alone."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from auxcore._atomic import atomic_write
from auxcore._checks import one_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from auxcore.sweep import SweepResult

PathLike = str | os.PathLike[str]
_COLOUR_BANDS = 10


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


def plot_sweep(
    result: SweepResult, path: PathLike | None = None, *, error: str = "validation", axes: Sequence[str] | None = None
) -> Figure:
    """The "validation" or "test" error, interpolated between the trials, which are marked.

    ``axes`` names one or two of ``result.space.names``, by default the first two. One gives a scatter plot.
    """
    names = result.space.names
    axes = [axes] if isinstance(axes, str) else axes
    shown = [one_of("An axis", name, names) for name in (names[:2] if axes is None else axes)]
    if len(shown) not in (1, 2):
        raise ValueError(f"axes must name one or two of {names}.")
    one_of("error", error, ("validation", "test"))
    if error == "test" and result.best.test_error is None:
        raise ValueError("This sweep had no test rows.")
    in_percent = result.metric == "error rate"
    errors = np.array([getattr(trial, f"{error}_error") for trial in result.trials], float) * (100 if in_percent else 1)
    error_label = f"{error} {'error, %' if in_percent else result.metric}"
    best, finished = result.trials.index(result.best), ~np.isnan(errors)

    values = np.array([trial.point for trial in result.trials])[:, [names.index(name) for name in shown]]
    quantity = "dropout rate" if result.space.over == "dropout" else "standard deviation of the noise"
    if result.space.over == "noise_std" and values.all():
        values, quantity = 2 * np.log10(values), "log10 of the noise variance"
    layers = ["input" if name.startswith("input") else f"hidden layer {name.rpartition('_')[2]}" for name in shown]
    labels = [f"{layer}: {quantity}" for layer in layers]

    figure = _figure()
    panel = figure.subplots()
    if len(shown) == 1:
        x, y = values[:, 0], np.where(finished, errors, errors[finished].max())
        panel.scatter(x[finished], y[finished], s=22, label="trial")
    else:
        x, y = values.T
        _draw_contours(panel, x[finished], y[finished], errors[finished], error_label)
    if not finished.all():
        panel.scatter(x[~finished], y[~finished], marker="x", color="red", label="diverged", clip_on=False)
    star: dict[str, Any] = dict(marker="*", s=220, color="white", edgecolors="black", clip_on=False, zorder=3)
    panel.scatter(x[best], y[best], label="lowest validation error", **star)
    panel.set(xlabel=labels[0], ylabel=[*labels, error_label][1])
    if len(shown) < len(names):
        panel.set_title("The other layers' values vary too", fontsize=9)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return _saved(figure, path)


def _draw_contours(panel: Any, x: Any, y: Any, errors: Any, label: str) -> None:
    """Each colour holds an equal share of the trials, so that a few very bad ones do not flatten the rest."""
    from matplotlib import colormaps
    from matplotlib.colors import BoundaryNorm

    levels = np.unique(np.quantile(errors, np.linspace(0, 1, _COLOUR_BANDS + 1), method="nearest"))
    if len(levels) < 3:
        levels = np.linspace(levels[0], levels[-1] + (levels[0] == levels[-1]), 3)
    colours = dict(cmap=colormaps["viridis"], norm=BoundaryNorm(levels, 256))
    if np.linalg.matrix_rank(np.c_[x - x[0], y - y[0]], rtol=1e-9) == 2:  # points on a line enclose no area
        panel.use_sticky_edges = False
        panel.tricontourf(x, y, errors, levels=levels, **colours)
    dots = panel.scatter(x, y, c=errors, s=22, edgecolors="white", linewidths=0.7, label="trial", **colours)
    panel.margins(0.03)
    panel.figure.colorbar(dots, label=label, ticks=levels, format="%.3g")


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
