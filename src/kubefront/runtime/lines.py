"""Writes log lines in batches off the event loop, and drops them before it would stall a request."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable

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
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # an empty one ends the thread
        self._added = 0  # in bytes, and counted by the event loop alone
        self._taken = 0  # the same, by the thread
        self._ending = threading.Event()
        self._complained = -COMPLAINT_SECONDS
        self._dropped = metrics.counter(
            "log_lines_dropped_total", "Lines that could not be written.", ["log"]
        ).labels(name)

    def add(self, line: bytes) -> None:
        """Queue one line, given without its line end."""
        if self._added - self._taken > MAX_BUFFERED:
            self._drop(1, "it is written too slowly")
            return
        self._added += len(line)
        self._lines.put(line)

    async def run(self) -> None:
        """Write until cancelled, and then write what is left."""
        writing = in_daemon_thread(self._keep_writing, f"{self._name} log")
        try:
            await asyncio.wait([writing])
        finally:
            self._lines.put(b"")
            self._ending.set()
            await asyncio.wait([writing], timeout=LAST_FLUSH_SECONDS)
        writing.result()

    def _keep_writing(self) -> None:
        while first := self._lines.get():
            self._ending.wait(BATCH_SECONDS)
            lines = [first, *(self._lines.get() for _ in range(self._lines.qsize()))]
            self._taken += sum(map(len, lines))
            if not all(lines):
                lines.remove(b"")
                self._lines.put(b"")
            try:
                self._write(b"\n".join([*lines, b""]))
            except (OSError, ValueError) as error:  # ValueError: the file was closed under us
                self._drop(len(lines), str(error))

    def _drop(self, count: int, why: str) -> None:
        self._dropped.inc(count)
        now = time.monotonic()
        if now - self._complained >= COMPLAINT_SECONDS:
            self._complained = now
            log.error("lines of the %s log are being dropped: %s", self._name, why)
