"""What the tests, the soak and the benchmarks share."""

from tests.support.gateway import GatewayProcess, GatewayThread
from tests.support.plane import Plane, rule, unique
from tests.support.relay import Relay
from tests.support.upstream import Call, FaultyUpstream
from tests.support.waiting import async_eventually, eventually

__all__ = [
    "Call",
    "FaultyUpstream",
    "GatewayProcess",
    "GatewayThread",
    "Plane",
    "Relay",
    "async_eventually",
    "eventually",
    "rule",
    "unique",
]
