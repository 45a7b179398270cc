"""Runs users' functions, async ones on the loop and plain ones in threads, and stops those that must end."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import logging
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from kubefront.operator.call import Call, call_of
from kubefront.operator.children import Children
from kubefront.operator.listener import remove_file
from kubefront.operator.options import Function
from kubefront.operator.owner import Owner
from kubefront.owners import OwnerKey
from kubefront.runtime.tasks import Tasks

log = logging.getLogger(__name__)

# A call gets a warning when it has shown no progress for this long, and again each time that this doubles.
SLOW_SECONDS = 45.0
# With more abandoned threads than this, a call that times out keeps its worker until its thread ends.
MAX_ABANDONED = 100


class CallTimeout(TimeoutError):
    pass


class _Thread(NamedTuple):
    result: concurrent.futures.Future[object]
    kubeconfig: str


class FunctionCalls:
    """A thread cannot be stopped. One whose call has ended is abandoned, and holds up only its own owner.

    `resume` is called for an owner that was postponed, once its thread has ended.
    """

    def __init__(self, timeout: float | None, resume: Callable[[OwnerKey], None]) -> None:
        self._timeout = timeout or math.inf
        self._resume = resume
        self._threads: dict[OwnerKey, _Thread] = {}
        self._postponed: set[OwnerKey] = set()
        self.abandoned: set[OwnerKey] = set()

    def postpone(self, key: OwnerKey) -> bool:
        """Whether the owner has to wait for an abandoned thread."""
        if key in self.abandoned:
            self._postponed.add(key)
        return key in self.abandoned

    async def call(self, key: OwnerKey, function: Function, owner: Owner) -> None:
        """Raises what the function raises. If it times out or is cancelled, its children are ended."""
        async with Tasks() as tasks:
            work = tasks.spawn(self._invoke(key, function, owner), f"call for {key}")
            try:
                await self._wait(call_of(owner), work)
            except (CallTimeout, asyncio.CancelledError) as reason:
                await self._stop(key, work, Children(owner.kubeconfig))
                if isinstance(reason, CallTimeout) and len(self.abandoned) > MAX_ABANDONED:
                    await self._join(key)
                raise
        # A cancellation that leaked from the function's own tasks must not end the worker.
        if work.cancelled():
            raise RuntimeError("the function was cancelled")
        if error := work.result():
            raise error

    async def end_abandoned_children(self) -> None:
        async def end(children: Children) -> None:
            await children.find()
            await children.end()

        await asyncio.gather(*(end(Children(thread.kubeconfig)) for thread in self._threads.values()))

    async def _invoke(self, key: OwnerKey, function: Function, owner: Owner) -> Exception | None:
        try:
            if inspect.iscoroutinefunction(function):
                result: object = function(owner)
            else:
                self._threads[key] = _Thread(_start(function, owner, f"reconcile {key}"), owner.kubeconfig)
                await self._join(key)
                result = self._threads.pop(key).result.result()
            if inspect.isawaitable(result):
                await result
        except SystemExit as exit:
            return RuntimeError(f"the function exited with {exit.code!r}")
        except Exception as error:
            return error
        return None

    async def _wait(self, call: Call, work: asyncio.Task[Exception | None]) -> None:
        began = time.monotonic()
        deadline, quiet_since, patience = began + self._timeout, began, SLOW_SECONDS
        while True:
            warn_at = quiet_since + patience
            await asyncio.wait([work], timeout=min(warn_at, deadline) - time.monotonic())
            if work.done():
                return
            if deadline <= warn_at:
                raise CallTimeout(f"the call took longer than its timeout of {self._timeout:g} s")
            if call.progressed > quiet_since:
                quiet_since, patience = call.progressed, SLOW_SECONDS
            else:
                log.warning(
                    "the call for %s has run for %.0f s, and holds a worker", call.key, warn_at - began
                )
                patience *= 2

    async def _stop(self, key: OwnerKey, work: asyncio.Task[Exception | None], children: Children) -> None:
        try:
            await children.find()
        finally:
            work.cancel()
            self._abandon(key)
        await children.end()

    def _abandon(self, key: OwnerKey) -> None:
        if (thread := self._threads.get(key)) is None:
            return

        def ended() -> None:
            del self._threads[key]
            self.abandoned.remove(key)
            if key in self._postponed:
                self._postponed.remove(key)
                self._resume(key)

        self.abandoned.add(key)
        thread.result.add_done_callback(lambda _: remove_file(thread.kubeconfig))
        _when_done(thread.result, ended)

    async def _join(self, key: OwnerKey) -> None:
        if thread := self._threads.get(key):
            done = asyncio.Event()
            _when_done(thread.result, done.set)
            await done.wait()


def _when_done(future: concurrent.futures.Future[object], callback: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(callback))


def _start(function: Function, owner: Owner, name: str) -> concurrent.futures.Future[object]:
    future: concurrent.futures.Future[object] = concurrent.futures.Future()

    def work() -> None:
        try:
            future.set_result(function(owner))
        except BaseException as error:
            future.set_exception(error)

    # A daemon thread, unlike an executor's thread, lets the process end while a function hangs.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), name=name, daemon=True).start()
    return future
