"""The search for the fastest team size, on made-up clocks."""

import pytest

from auxcore._core.pace import Pace


def seconds_taken(most, step_seconds, steps, start_up=0, epoch=10**9):
    """Without the start-up, which the first step takes on top."""
    pace, total = Pace(), 0
    pace.allow(most, False)
    while steps > 0:
        cost = step_seconds[pace.threads]
        taken = min(steps, epoch, 1 + int(max(0, pace.seconds - start_up) / cost))
        pace.record(start_up + taken * cost, taken)
        steps, total, start_up = steps - taken, total + taken * cost, 0
    return total


@pytest.mark.parametrize("scale", [1e-5, 1e-3, 0.3])
@pytest.mark.parametrize("costs", [(1.9, 1), (1, 3), (3, 1.6, 1, 1.4), (7, 4, 2, 1), (1, 2, 3, 4)])
def test_training_takes_little_longer_than_with_the_best_team(costs, scale):
    step_seconds = {2**power: cost * scale for power, cost in enumerate(costs)}
    steps = max(20_000, int(20 / scale))
    assert seconds_taken(max(step_seconds), step_seconds, steps) < 1.05 * steps * scale


def test_a_short_fit_with_long_steps_spends_none_on_a_trial():
    assert seconds_taken(2, {1: 2, 2: 1}, 30) == 30


def test_a_slow_first_step_does_not_make_a_smaller_team_look_better():
    step_seconds = {1: 7e-4, 2: 4e-4}
    assert seconds_taken(2, step_seconds, 100, start_up=0.02, epoch=40) < 1.05 * 100 * step_seconds[2]


def test_a_new_limit_starts_with_a_run_that_is_not_counted():
    pace = Pace()
    for most in (2, 4):
        pace.allow(most, False)
        pace.record(1, 100)
        assert pace.threads == most
        pace.record(1, 100)
        assert pace.threads == most // 2
