"""Waiting on conditions instead of on the clock."""

import asyncio
import inspect
import time


def eventually(check, timeout=60, interval=0.05):
    """Call `check` until it returns something true, and return that. A failed assert counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(interval)


async def async_eventually(check, timeout=60, interval=0.02):
    """`eventually` for a running loop. `check` may be a plain function or return an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval)
