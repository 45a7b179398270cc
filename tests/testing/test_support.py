"""The fixtures' own checks can fail."""

import asyncio

import pytest

from tests.support import GatewayThread


def test_a_task_left_behind_fails_the_test(plane):
    leaked = []

    async def leak(request, call_next):
        leaked.append(asyncio.create_task(asyncio.Event().wait(), name="forgotten"))
        return await call_next(request)

    with pytest.raises(AssertionError, match="forgotten"), GatewayThread(plane, filters=[leak]) as gateway:
        gateway.client().get("/version")


def test_a_crash_on_the_loop_fails_the_test(plane):
    with pytest.raises(AssertionError, match="ZeroDivisionError"), GatewayThread(plane) as gateway:
        gateway.loop.call_soon_threadsafe(divmod, 1, 0)
