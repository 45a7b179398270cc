"""Fixtures for every test. The helpers behind them are in `tests.support`."""

import contextlib

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support import FaultyUpstream, GatewayProcess, GatewayThread, Plane, Relay  # noqa: E402


@pytest.fixture(scope="session")
def plane():
    """The shared control plane. A test that stops or reconfigures a server makes a `Plane` of its own."""
    with Plane(["1.34"], flags=["--requestheader-uid-headers=X-Remote-Uid"], audit=True) as plane:
        yield plane


@pytest.fixture(scope="session")
def admin(plane):
    """An HTTP client with every right, straight to the API server."""
    return plane.client()


@pytest.fixture
def namespace(plane):
    return plane.namespace()


@pytest.fixture
def cleanup():
    """An exit stack that unwinds when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def gateway(plane):
    """A gateway with default settings, shared by the tests of one file."""
    with GatewayThread(plane) as gateway:
        yield gateway


def _factory(kind, request, cleanup):
    def start(*args, plane=None, **options):
        return cleanup.enter_context(kind(plane or request.getfixturevalue("plane"), *args, **options))

    return start


@pytest.fixture
def run_gateway(request, cleanup):
    """Starts a `GatewayThread` for this test."""
    return _factory(GatewayThread, request, cleanup)


@pytest.fixture
def spawn_gateway(request, cleanup):
    """Starts a `GatewayProcess` for this test."""
    return _factory(GatewayProcess, request, cleanup)


@pytest.fixture
def upstream(plane, cleanup):
    """A `FaultyUpstream` in front of the shared API server."""
    return cleanup.enter_context(FaultyUpstream(plane))


@pytest.fixture
def relay(cleanup):
    """Starts a TCP `Relay` to the given ports."""
    return lambda *ports: cleanup.enter_context(Relay(*ports))
