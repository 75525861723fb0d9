import signal

import numpy as np
import pandas as pd
import pytest

from auxcore._core import runtime


@pytest.fixture(params=runtime.instruction_sets())
def instruction_set(request):
    with runtime.override(request.param):
        yield request.param


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts background jobs with Ctrl-C ignored, and Python would leave it so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    n = 400
    return pd.DataFrame(
        {
            "Age": rng.normal(40, 10, n),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 1, n)),
            "city": rng.choice(["Oslo", "Lima", "Pune"], n),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 10**8, n), unit="s"),
            "id": [f"user-{i}" for i in range(n)],
            "member": rng.random(n) < 0.7,
        }
    )
