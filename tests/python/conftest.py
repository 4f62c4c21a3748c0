import pytest

import tensmith


@pytest.fixture(params=tensmith.instruction_sets())
def instruction_set(request):
    """Each instruction set that this CPU has, in turn: pass it to tensmith.Session."""
    return request.param
