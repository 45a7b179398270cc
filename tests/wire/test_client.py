import asyncio
import contextlib
import random
import socket
import struct

import pytest
import uvloop

from kubefront.wire.client import HttpClient
from kubefront.wire.errors import Broken, NotSent, TimedOut
from kubefront.wire.headers import Headers
from kubefront.wire.limits import MAX_STREAMS, Limits
from kubefront.wire.origin import Origin
from kubefront.wire.pki import self_signed
from kubefront.wire.tls import ClientTLS
from tests.support import async_eventually
from tests.wire.rig import Endless, Served, contexts

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CLOSE, HANG = object(), object()


@pytest.fixture
async def http():
    async with HttpClient(Limits(sweep=0.02)) as http:
        yield http


def send(http, origin, method="GET", target="/", body=b"", headers=None, **options):
    return http.send(origin, contexts()[1], method, target, Headers(headers), body, **options)


class Scripted:
    """A server that answers each request head with the next script: bytes to send, CLOSE or HANG."""

    def __init__(self, *scripts, step=1 << 20):
        self.scripts, self.step = list(scripts), step
        self.connections = self.requests = self.closed = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=None)
        self.origin = Origin.parse(f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}")
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                self.requests += 1
                for item in self.scripts.pop(0):
                    if item is CLOSE:
                        return
                    if item is HANG:
                        await reader.read()
                        break
                    for at in range(0, len(item), self.step):
                        writer.write(item[at : at + self.step])
                        await asyncio.sleep(0)
        self.closed += 1


@pytest.mark.parametrize("step", [1, 1 << 20])
@pytest.mark.parametrize(
    ("method", "answer", "status", "body"),
    [
        ("GET", OK, 200, b"ok"),
        (
            "GET",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\nA: b\r\n\r\n",
            200,
            b"ok",
        ),
        ("GET", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + OK, 200, b"ok"),
        ("GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 50\r\n\r\n", 304, b""),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n", 200, b""),
        ("HEAD", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", 200, b""),
    ],
)
async def test_an_answer_is_read_and_its_connection_used_again(http, method, answer, status, body, step):
    async with Scripted([answer], [OK], step=step) as server:
        response = await send(http, server.origin, method)
        assert (response.status, await response.read()) == (status, body)
        second = await send(http, server.origin)
        assert (await second.read(), list(second.headers)) == (b"ok", ["content-length"])
        assert server.connections == 1


async def test_a_body_may_end_with_its_connection(http):
    async with Scripted([b"HTTP/1.1 200 OK\r\n\r\nall of it", CLOSE], step=3) as server:
        assert await (await send(http, server.origin)).read() == b"all of it"


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 200 O",
        b"SSH-2.0-OpenSSH\r\n",
        pytest.param(b"HTTP/1.1 200 OK\r\nA: " + b"x" * 600_000, id="endless head"),
    ],
)
async def test_a_cut_or_malformed_answer_is_never_taken_for_whole(http, answer):
    async with Scripted([answer, CLOSE]) as server:
        with pytest.raises(Broken):
            await (await send(http, server.origin)).read()


@pytest.mark.parametrize("step", [1, 1 << 20])
@pytest.mark.parametrize("method", ["GET", "HEAD"])
async def test_surplus_bytes_never_become_the_next_callers_answer(http, method, step):
    surplus = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret"
    async with Scripted([OK + surplus], [OK], step=step) as server:
        await (await send(http, server.origin, method)).read()
        await async_eventually(lambda: server.closed)
        assert await (await send(http, server.origin)).read() == b"ok"


async def test_only_a_read_is_repeated_when_a_pooled_connection_has_gone(http):
    async with Scripted([OK], [CLOSE], [OK], [CLOSE]) as server:
        await send(http, server.origin)
        assert (await send(http, server.origin)).status == 200
        with pytest.raises(Broken):
            await send(http, server.origin, "DELETE")
        assert server.requests == 4


async def test_failures_before_a_request_say_that_nothing_was_sent(http):
    async with Served() as served:
        stranger = ClientTLS(ca=self_signed(["127.0.0.1"])[0])
        with pytest.raises(NotSent, match="not trusted"):
            await http.send(served.origin, stranger, "GET", "/", Headers())
        misnamed = ClientTLS(ca=contexts()[1].ca, server_name="other.example")
        with pytest.raises(NotSent, match="not trusted"):
            await http.send(served.origin, misnamed, "GET", "/", Headers())
    for multiplex in (False, True):
        with pytest.raises(NotSent, match="refused"):
            await send(http, served.origin, multiplex=multiplex)


@pytest.mark.parametrize("begun", [b"", OK[:-1]])
async def test_the_time_limit_covers_the_body(http, begun):
    async with Scripted([begun, HANG]) as server:
        with pytest.raises(TimedOut):
            await (await send(http, server.origin, timeout=0.3)).read()
        await async_eventually(lambda: server.closed)


def test_a_reset_behind_unread_bytes_is_noticed_on_uvloop():
    async def scenario():
        with socket.create_server(("127.0.0.1", 0)) as server:
            async with HttpClient(Limits(sweep=0.02)) as http:
                origin = Origin.parse(f"http://127.0.0.1:{server.getsockname()[1]}")
                call = asyncio.create_task(send(http, origin))
                peer, _ = await asyncio.to_thread(server.accept)
                await asyncio.to_thread(peer.recv, 1000)
                # With no turn of the loop in between, both are waiting when it looks next.
                peer.sendall(b"HTTP/1.1 2")
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                peer.close()
                with pytest.raises(Broken):
                    await asyncio.wait_for(call, 10)

    uvloop.run(scenario())


async def test_idle_connections_are_closed():
    async with HttpClient(Limits(sweep=0.02, upstream_idle=0.1)) as http, Served() as served:
        await send(http, served.origin)
        await send(http, served.origin, multiplex=True)
        await async_eventually(lambda: not served.listener.connection_count)
        assert (await send(http, served.origin, multiplex=True)).status == 200


async def test_a_streamed_body_arrives_whole_and_a_failed_one_does_not(http):
    whole = random.Random(1).randbytes(3_000_000)

    async def pieces(fail):
        for at in range(0, len(whole), 70_001):
            yield whole[at : at + 70_001]
        if fail:
            raise KeyError

    async with Served() as served:
        assert await (await send(http, served.origin, "PUT", body=pieces(False))).read() == whole
        with pytest.raises(KeyError):
            await send(http, served.origin, "PUT", body=pieces(True))
        await async_eventually(lambda: not served.listener.connection_count)
        assert served.seen[1].status == 0


@pytest.mark.parametrize("multiplex", [False, True])
async def test_a_target_cannot_break_out_of_its_line(http, multiplex):
    async with Served() as served:
        response = await send(http, served.origin, target="/a?b= HTTP/1.1\r\nX: \u00eb", multiplex=multiplex)
    assert response.headers["x-target"] == "/a?b=%20HTTP/1.1%0D%0AX:%20%C3%AB"


@pytest.mark.parametrize("multiplex", [False, True])
async def test_an_unread_answer_holds_the_server_back_and_no_other_request(http, multiplex):
    endless = Endless()
    async with Served(endless) as served:
        response = await send(http, served.origin, multiplex=multiplex)
        stalled_at = await endless.stalled()
        assert response.body.buffered < 1 << 20
        assert (
            await (await send(http, served.origin, target="/short", multiplex=multiplex)).read() == b"short"
        )
        async for _ in response.body:
            if endless.produced > stalled_at + (5 << 20):
                break
        response.close()
        await async_eventually(lambda: endless.closed)


async def test_long_reads_fill_few_connections(http):
    async with Served(Endless(b"tick", pause=100)) as served:
        await asyncio.gather(*(send(http, served.origin, multiplex=True) for _ in range(MAX_STREAMS + 50)))
        assert served.listener.connection_count == 2


async def test_pings_find_a_shared_connection_that_has_gone_silent(relay):
    limits = Limits(sweep=0.02, ping_after=0.1, ping_answer=1)
    async with HttpClient(limits) as http, Served(Endless(b"tick", pause=100)) as served:
        path = relay(served.listener.port)
        response = await send(http, Origin.parse(path.url), multiplex=True)
        assert await anext(response.body) == b"tick"
        path.silence()
        with pytest.raises(Broken):
            await anext(response.body)


@pytest.mark.parametrize(
    ("no_proxy", "url", "proxied"),
    [
        ("", "https://api.example", True),
        ("", "https://127.0.0.1:6443", False),
        ("", "http://api.example", False),
        ("*", "https://api.example", False),
        ("other, example", "https://api.example", False),
        ("ample", "https://api.example", True),
        (".api.example", "https://api.example", True),
        ("api.example:6443", "https://api.example:6443", False),
        ("api.example:6443", "https://api.example", True),
        ("192.0.2.0/24", "https://192.0.2.7", False),
    ],
)
def test_the_environment_names_the_proxy(monkeypatch, no_proxy, url, proxied):
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "user:hunter2@proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    origin = Origin.parse(url)
    assert (origin.proxy is not None) == proxied
    assert "hunter2" not in repr(origin)
