import pytest

pytest.register_assert_rewrite("tests.cache.helpers")

from tests.cache.helpers import EVERYTHING  # noqa: E402
from tests.support import GatewayThread  # noqa: E402


@pytest.fixture(scope="module")
def strict(plane):
    """A gateway that caches every kind, shared by the tests of one file."""
    with GatewayThread(plane, {"cache": EVERYTHING}) as gateway:
        yield gateway


@pytest.fixture
def client(strict):
    return strict.client()
