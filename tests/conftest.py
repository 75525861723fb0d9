import signal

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
