"""Draws a default regressor's 90% intervals on made-up data whose noise grows with x."""

import argparse

import numpy as np
from matplotlib.figure import Figure

from auxcore import AuxMLPRegressor


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.interval_plot", description=__doc__)
    parser.add_argument("image", help="the picture to write, such as intervals.png")
    image, random = parser.parse_args().image, np.random.default_rng(0)
    X, grid = random.uniform(0, 6, (3000, 1)), np.linspace(0, 6, 300)
    y = np.sin(2 * X[:, 0]) + random.normal(0, 0.05 + 0.1 * X[:, 0])
    model = AuxMLPRegressor(random_state=0).fit(X[:2000], y[:2000])
    lower, upper = model.predict_interval(X[2000:])
    covered = np.mean((lower <= y[2000:]) & (y[2000:] <= upper))

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(grid, *model.predict_interval(grid[:, None]), color="#a9d6e5", label="90% interval")
    axes.plot(X[2000:, 0], y[2000:], ".", color="0.35", markersize=2, label=f"new rows ({covered:.1%} inside)")
    axes.plot(grid, model.predict(grid[:, None]), color="#01497c", label="prediction")
    truth = np.sin(2 * grid)[:, None] + np.outer(0.05 + 0.1 * grid, [-1.645, 1.645])
    axes.plot(grid, truth, "--", color="#c44536", linewidth=0.8, label=["true 5% and 95% quantiles", None])
    axes.set(xlabel="x", ylabel="y", xlim=(0, 6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(image, dpi=100)


if __name__ == "__main__":
    main()
