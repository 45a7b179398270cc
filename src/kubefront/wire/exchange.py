"""The serving side of one request, the same for both HTTP versions."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from kubefront.runtime.tasks import Tasks
from kubefront.wire.body import Inflow
from kubefront.wire.errors import BadMessage, UpstreamError
from kubefront.wire.headers import drop_hop_by_hop
from kubefront.wire.limits import Limits
from kubefront.wire.message import Incoming, Response
from kubefront.wire.outbox import Courier
from kubefront.wire.tunnel import Tunnel

log = logging.getLogger(__name__)


class Connection(Protocol):
    """What a listener needs of its connections."""

    transport: asyncio.Transport

    def sweep(self, now: float) -> None:
        """Enforce the time limits."""

    def drain(self) -> None:
        """Take no more requests, and close after the last answer."""

    def abort(self) -> None: ...

    def exchanges(self) -> "list[Exchange]": ...


@dataclass
class Site:
    """What the connections of one listener share."""

    handle: Callable[[Incoming], Awaitable[Response]]
    refuse: Callable[[int, str], Response]  # words the answers that the wire gives by itself
    limits: Limits
    tasks: Tasks = field(default_factory=Tasks)
    connections: set[Connection] = field(default_factory=set)
    courier: Courier = field(default_factory=Courier)
    date: str = ""


class Exchange(Incoming, ABC):
    """Gets the answer to a request and writes it. Subclasses do the framing.

    Writes never block and never split a chunk, so a stream can be ended cleanly at any `await`.
    """

    task: asyncio.Task[None] | None = None
    refusal: BadMessage | None = None  # set if the request broke a limit
    ending = False
    _streaming = False

    @abstractmethod
    def write_whole(self, status: int, fields: dict[str, str], body: bytes) -> None: ...

    @abstractmethod
    def write_head(self, status: int, fields: dict[str, str]) -> None: ...

    @abstractmethod
    def write_data(self, data: bytes) -> None: ...

    @abstractmethod
    def write_end(self) -> None: ...

    @abstractmethod
    def write_failure(self) -> None:
        """Let the client see that the answer is incomplete."""

    @abstractmethod
    def backlog(self) -> Awaitable[object] | None:
        """Something to wait for, if the client is behind."""

    @abstractmethod
    async def switch(self, fields: dict[str, str], tunnel: Tunnel) -> None:
        """Answer 101 and relay until the tunnel closes."""

    def end(self) -> None:
        """End an endless answer as if its source had."""
        if self._streaming and self.task is not None and not self.ending:
            self.ending = True
            self.task.cancel()

    async def run(self, site: Site) -> None:
        try:
            response = await self._respond(site)
            self.status = status = response.status
            fields, body = response.headers.fields, response.body
            if "date" not in fields:
                fields["date"] = site.date
            if response.tunnel is not None:
                self._streaming = True
                await self.switch(fields, response.tunnel)
                return
            drop_hop_by_hop(fields)
            if self.method == "HEAD" or status in (204, 304):
                response.close()
                if isinstance(body, bytes) and body and status == 200:
                    fields["content-length"] = str(len(body))
                self.write_whole(status, fields, b"")
            elif isinstance(body, bytes):
                fields["content-length"] = str(len(body))
                self.sent = len(body)
                self.write_whole(status, fields, body)
            else:
                await self._stream(status, fields, body)
            if (backlog := self.backlog()) is not None:
                await backlog
        except UpstreamError as error:
            log.debug("an answer was cut: %s", error)
            self.write_failure()
        except Exception:
            log.exception("an answer failed")
            self.write_failure()
        finally:
            for callback in reversed(self.deferred):
                try:
                    callback()
                except Exception:
                    log.exception("a deferred call failed")
            # Both are cycles, and the collector comes too seldom to free a connection's buffers.
            self.deferred.clear()
            self.task = None

    def _respond(self, site: Site) -> Awaitable[Response]:
        if self.refusal is not None:
            return _ready(site.refuse(self.refusal.status, str(self.refusal)))
        if isinstance(self.body, Inflow) and self.body.complete:
            self.body = self.body.take()
        return site.handle(self)

    async def _stream(self, status: int, fields: dict[str, str], body: AsyncIterable[bytes]) -> None:
        # Only a body that no stage has touched is sure to have the length that was announced.
        if isinstance(body, Inflow) and body.length is not None and not body.touched:
            fields["content-length"] = str(body.length)
        else:
            fields.pop("content-length", None)
        chunks = aiter(body)
        self._streaming = True
        try:
            self.write_head(status, fields)
            async for chunk in chunks:
                if chunk:
                    self.sent += len(chunk)
                    self.write_data(chunk)
                    if (backlog := self.backlog()) is not None:
                        await backlog
        except asyncio.CancelledError:
            if not self.ending or self.task is None or self.task.uncancel():
                raise
        finally:
            self._streaming = False
            if isinstance(chunks, Inflow):
                chunks.close()
            elif hasattr(chunks, "aclose"):
                await chunks.aclose()
        self.write_end()


async def _ready(response: Response) -> Response:
    return response
