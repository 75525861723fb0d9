import pytest

from auxcore._core import runtime


@pytest.fixture(params=runtime.instruction_sets())
def instruction_set(request):
    with runtime.override(request.param):
        yield request.param
