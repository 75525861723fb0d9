"""The paper's findings as claims that one region of a sweep has a lower test error than another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu

from auxcore.sweep import SweepResult

Region = Callable[[Any, Any], Any]  # of both layers' rates, or of both exponents of the variance


class Claim(NamedTuple):
    text: str
    better: Region
    worse: Region


def middle(rate: Any) -> Any:
    return abs(rate - 0.5) <= 0.2


def moderate(rate: Any) -> Any:
    return abs(rate - 0.5) <= 0.35


CLAIMS = {
    "dropout": [
        Claim(
            "1. both rates in 0.3-0.7 beat the rest",
            lambda p1, p2: middle(p1) & middle(p2),
            lambda p1, p2: ~(middle(p1) & middle(p2)),
        ),
        Claim("2. a first rate in 0.3-0.7 beats one under 0.15", lambda p1, p2: middle(p1), lambda p1, p2: p1 < 0.15),
        Claim("2. a first rate in 0.3-0.7 beats one over 0.85", lambda p1, p2: middle(p1), lambda p1, p2: p1 > 0.85),
        Claim(
            "3. a second rate in 0.3-0.7 beats one under 0.15, with the first in 0.15-0.85",
            lambda p1, p2: moderate(p1) & middle(p2),
            lambda p1, p2: moderate(p1) & (p2 < 0.15),
        ),
    ],
    "noise_std": [
        Claim("4. a first exponent over -1.5 beats a lower one", lambda s1, s2: s1 > -1.5, lambda s1, s2: s1 <= -1.5),
        Claim("4. a second exponent over -1.5 beats a lower one", lambda s1, s2: s2 > -1.5, lambda s1, s2: s2 <= -1.5),
        Claim(
            "4. the same, with the first over -1.5",
            lambda s1, s2: (s1 > -1.5) & (s2 > -1.5),
            lambda s1, s2: (s1 > -1.5) & (s2 <= -1.5),
        ),
    ],
}


def print_findings(result: SweepResult) -> None:
    """A claim is confirmed if a one-sided Mann-Whitney test gives p < 0.05. A diverged trial counts as all wrong."""
    points = np.array([trial.point for trial in result.trials])
    errors = np.array([1.0 if trial.diverged else trial.test_error for trial in result.trials])
    coordinates = (points if result.space.over == "dropout" else 2 * np.log10(points)).T
    for claim in CLAIMS[result.space.over]:
        better, worse = errors[claim.better(*coordinates)], errors[claim.worse(*coordinates)]
        if min(len(better), len(worse)) < 3:
            print(f"{claim.text}: too few trials to tell")
            continue
        p = mannwhitneyu(better, worse, alternative="less").pvalue
        print(
            f"{claim.text}: {'confirmed' if p < 0.05 else 'not confirmed'}; median test error "
            f"{np.median(better):.3%} of {len(better)} trials against {np.median(worse):.3%} of {len(worse)}, p={p:.2g}"
        )
