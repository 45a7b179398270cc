"""Writes log lines in batches off the event loop, and drops them before it would stall a request."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial

from kubefront.runtime.metrics import Metrics
from kubefront.runtime.tasks import in_daemon_thread

log = logging.getLogger(__name__)

MAX_BUFFERED = 16 << 20
BATCH_SECONDS = 0.05
COMPLAINT_SECONDS = 60.0
LAST_FLUSH_SECONDS = 5.0


class LineWriter:
    """Passes batches of lines to `write`, which runs in a thread and may block or raise `OSError`."""

    def __init__(self, name: str, write: Callable[[bytes], object], metrics: Metrics) -> None:
        self._name = name
        self._write = write
        self._lines: list[bytes] = []
        self._size = 0
        self._waiting = asyncio.Event()
        self._complained = -COMPLAINT_SECONDS
        self._dropped = metrics.counter(
            "log_lines_dropped_total", "Lines that could not be written.", ["log"]
        ).labels(name)

    def add(self, line: bytes) -> None:
        """Queue one line, given without its line end."""
        if self._size > MAX_BUFFERED:
            self._drop(1, "it is written too slowly")
            return
        if not self._lines:
            self._waiting.set()
        self._lines.append(line)
        self._size += len(line)

    async def run(self) -> None:
        """Write until cancelled, and then write what is left."""
        flush: asyncio.Task[None] | None = None
        try:
            while True:
                await self._waiting.wait()
                await asyncio.sleep(BATCH_SECONDS)
                flush = asyncio.create_task(self._flush(), name=f"{self._name} log")
                await asyncio.shield(flush)
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_FLUSH_SECONDS):
                    if flush is not None:
                        await flush
                    await self._flush()

    async def _flush(self) -> None:
        lines, self._lines, self._size = self._lines, [], 0
        self._waiting.clear()
        if lines:
            try:
                await in_daemon_thread(partial(self._write, b"\n".join([*lines, b""])), f"{self._name} log")
            except (OSError, ValueError) as error:  # ValueError: the file was closed under us
                self._drop(len(lines), str(error))

    def _drop(self, count: int, why: str) -> None:
        self._dropped.inc(count)
        now = time.monotonic()
        if now - self._complained >= COMPLAINT_SECONDS:
            self._complained = now
            log.error("lines of the %s log are being dropped: %s", self._name, why)
