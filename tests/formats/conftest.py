import pytest

from tests.formats.helpers import StandIn


@pytest.fixture
def registry():
    with StandIn() as server:
        yield server
