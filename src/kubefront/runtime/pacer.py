"""Keeps a long loop from holding the event loop."""

import asyncio
import time

SLICE_SECONDS = 0.002


class Pacer:
    """Await `breathe()` in each round of a loop. It gives other tasks a turn once a time slice is used up."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + SLICE_SECONDS

    async def breathe(self) -> None:
        if time.monotonic() > self._deadline:
            await asyncio.sleep(0)
            self._deadline = time.monotonic() + SLICE_SECONDS
