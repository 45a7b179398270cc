"""What the kernel is told about connections, at both ends."""

import socket

import psutil
import pytest

from kubefront.wire.client import HttpClient
from kubefront.wire.headers import Headers
from tests.wire.rig import Served, contexts


@pytest.mark.parametrize(
    "option", [(socket.IPPROTO_TCP, socket.TCP_NODELAY), (socket.SOL_SOCKET, socket.SO_KEEPALIVE)]
)
async def test_small_writes_leave_at_once_and_idle_peers_are_probed(option):
    async with Served() as served, HttpClient() as client:
        await client.send(served.origin, contexts()[1], "GET", "/", Headers())
        values = []
        for end in psutil.Process().net_connections("tcp4"):
            if end.raddr and served.listener.port in (end.laddr.port, end.raddr.port):
                with socket.fromfd(end.fd, end.family, end.type) as sock:
                    values.append(sock.getsockopt(*option))
    assert values == [1, 1]
