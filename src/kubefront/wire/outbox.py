"""Writing, as every HTTP connection does it."""

import asyncio
import time
from typing import cast

_FLUSH_BYTES = 128 << 10


class Outbox(asyncio.Protocol):
    """What is sent in one turn of the event loop leaves in one write, in the next.

    That saves system calls. It also lets Python work through all ready requests before a write
    wakes another process, which would take the core and cool its caches.
    """

    def __init__(self) -> None:
        self.transport: asyncio.Transport = _Gone()
        self.loop = asyncio.get_running_loop()
        self.connected_at = time.monotonic()
        self._out: list[bytes | memoryview] = []
        self._out_size = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        # A traceback can keep this object until the next full collection. It must not keep the buffers.
        self.transport = _Gone()

    def send(self, data: bytes | memoryview) -> None:
        if not self._out:
            self.loop.call_soon(self.flush)
        self._out.append(data)
        self._out_size += len(data)
        if self._out_size > _FLUSH_BYTES:
            self.flush()

    def flush(self) -> None:
        out, size = self._out, self._out_size
        if out:
            self._out, self._out_size = [], 0
            if self.transport.is_closing():
                return
            if size > _FLUSH_BYTES and len(out) < 4:  # not worth copying
                self.transport.writelines(out)
            else:
                self.transport.write(b"".join(out))

    def close(self) -> None:
        self.flush()
        self.transport.close()

    def abort(self) -> None:
        self.transport.abort()


class _Gone(asyncio.Transport):
    def is_closing(self) -> bool:
        return True

    def close(self) -> None:
        pass

    abort = pause_reading = resume_reading = close
