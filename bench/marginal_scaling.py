"""Times the expected loss under dropout as the layer widens: the O(N) kernel, the O(N^2) double sum, Monte Carlo."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from auxcore import marginalized_loss, marginalized_loss_and_grad

WIDTHS = (100, 1_000, 10_000, 100_000, 1_000_000)
WIDEST_DOUBLE_SUM = 10_000  # its N x N matrix takes 800 MB there
RATE, BIAS, MASKS = 0.5, 1.0, 100


def double_sum(hidden: np.ndarray, weights: np.ndarray, target: np.ndarray) -> float:
    """Sums a_i a_j E[mask_i mask_j] over all pairs, with BLAS."""
    terms, offset, keep = hidden * weights.astype(np.float64), BIAS - target, 1 - RATE
    both_kept = np.full((len(weights), len(weights)), keep**2)
    np.fill_diagonal(both_kept, keep)
    return np.mean((terms @ both_kept * terms).sum(axis=1) + 2 * offset * keep * terms.sum(axis=1) + offset**2)


def monte_carlo(hidden: np.ndarray, weights: np.ndarray, target: np.ndarray) -> float:
    """All rows share each mask, which is the cheapest way to sample."""
    random = np.random.default_rng(0)
    outputs = [hidden @ (weights * (random.random(len(weights), np.float32) >= RATE)) for _ in range(MASKS)]
    return np.mean((np.array(outputs) + BIAS - target) ** 2)


def median_milliseconds(function: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.1:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.marginal_scaling", description=__doc__)
    parser.add_argument("--rows", type=int, default=16)
    rows, random = parser.parse_args().rows, np.random.default_rng(0)
    problems = [
        (random.random((rows, n), np.float32), random.standard_normal(n, np.float32) / n**0.5, random.normal(size=rows))
        for n in WIDTHS
    ]
    # The kernel goes first: BLAS's threads spin for a while after each call, and would compete with it.
    kernel = [
        [median_milliseconds(partial(f, h, w, BIAS, t, RATE)) for f in (marginalized_loss, marginalized_loss_and_grad)]
        for h, w, t in problems
    ]
    print(f"| N | Loss | With gradient | Double sum | Monte Carlo, {MASKS} masks | Its error |\n" + "| ---: " * 6 + "|")
    for (hidden, weights, target), (loss, both) in zip(problems, kernel, strict=True):
        exact, pairs = marginalized_loss(hidden, weights, BIAS, target, RATE), "too large"
        if len(weights) <= WIDEST_DOUBLE_SUM:
            np.testing.assert_allclose(double_sum(hidden, weights, target), exact, rtol=1e-9)
            pairs = f"{median_milliseconds(partial(double_sum, hidden, weights, target)):.3g} ms"
        sampled = median_milliseconds(partial(monte_carlo, hidden, weights, target))
        error = abs(monte_carlo(hidden, weights, target) / exact - 1)
        print(f"| {len(weights):,} | {loss:.3g} ms | {both:.3g} ms | {pairs} | {sampled:.3g} ms | {error:.1%} |")


if __name__ == "__main__":
    main()
