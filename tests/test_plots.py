import numpy as np
import pytest
from matplotlib.tri import TriContourSet

from auxcore import AuxMLPRegressor
from auxcore.plots import plot_learning_curve, plot_sweep
from auxcore.sweep import SweepResult, Trial
from auxcore.sweep.space import Space


def result_of(points, errors, over="dropout"):
    trials = [
        Trial(number, tuple(point), error, error and 1 - error, 1, 1, 0.0)
        for number, (point, error) in enumerate(zip(points, errors, strict=True))
    ]
    return SweepResult(Space(over, (4,) * len(points[0]), False), "error rate", trials)


def marks(figure):
    return {dots.get_label(): dots.get_offsets().tolist() for dots in figure.axes[0].collections}


def test_contours_follow_the_errors_and_every_trial_is_marked(tmp_path):
    points = np.random.default_rng(0).random((40, 2))
    result = result_of(points, [None, *points[1:, 0]])
    figure = plot_sweep(result, tmp_path / "plot.png", error="test")
    (contours,) = [shape for shape in figure.axes[0].collections if isinstance(shape, TriContourSet)]
    for low, high, band in zip(contours.levels, contours.levels[1:], contours.get_paths(), strict=False):
        errors = 100 * (1 - band.vertices[:, 0])
        assert (errors.min(), errors.max()) == pytest.approx((low, high))
    assert marks(figure)["trial"] == points[1:].tolist()
    assert marks(figure)["diverged"] == points[:1].tolist()
    assert marks(figure)["lowest validation error"] == [list(result.best.point)]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("points", "errors", "over", "best"),
    [
        ([(0.1, 0.2)], [0.5], "dropout", [0.1, 0.2]),
        ([(0.1, 0.1), (0.2, 0.2), (0.3, 0.3)], [0.3, 0.2, 0.4], "dropout", [0.2, 0.2]),
        ([(0.1, 0.1), (0.2, 0.5), (0.3, 0.3), (0.3, 0.3)], [0.0] * 4, "dropout", [0.1, 0.1]),
        ([(0.1,), (0.2,), (0.3,)], [0.5, 0.25, None], "dropout", [0.2, 25]),
        ([(0.1, 1, 5), (1, 1, 5)], [0.1, 0.2], "noise_std", [-2, 0]),
        ([(0, 1), (1, 1)], [0.1, 0.2], "noise_std", [0, 1]),
    ],
)
def test_awkward_sweeps_are_drawn(points, errors, over, best, tmp_path):
    assert marks(plot_sweep(result_of(points, errors, over), tmp_path / "a.svg"))["lowest validation error"] == [best]


def test_one_axis_may_be_named_without_a_list():
    result = result_of([(0.1, 0.7), (0.2, 0.9)], [0.5, 0.25])
    assert marks(plot_sweep(result, axes="dropout_2"))["lowest validation error"] == [[0.9, 25]]


def test_an_unknown_format_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match="picture format"):
        plot_sweep(result_of([(0.1,)], [0.5]), tmp_path / "plot.txt")
    assert not list(tmp_path.iterdir())


def test_learning_curve():
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = AuxMLPRegressor((4,), solver="adam", max_iter=3, early_stopping=True, random_state=0)
    with pytest.raises(ValueError, match="no learning curve"):
        plot_learning_curve(model)
    losses, scores = plot_learning_curve(model.fit(X, X[:, 0])).axes
    assert list(losses.lines[0].get_ydata()) == model.loss_curve_
    assert list(scores.lines[0].get_ydata()) == model.validation_scores_
