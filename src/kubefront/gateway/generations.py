"""Runs the parts of the current chain, and those of earlier ones while requests still use them."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kubefront.gateway.chain import Chain
from kubefront.gateway.parts import Part, Start
from kubefront.kube.exchange import Request, Response
from kubefront.runtime.tasks import Tasks
from kubefront.wire.message import Incoming

READY_SECONDS = 15.0  # the longest that a start or a reload waits for new parts
# A forwarded stream needs no part, so these bounds only ever end watches on a replaced cache.
MAX_RETIRED = 8
RETIRED_SECONDS = 3600.0
_LAST_ANSWERS_SECONDS = 65.0


@dataclass(eq=False)
class _Generation:
    chain: Chain
    open: set[Request] = field(default_factory=set)
    retired_at: float = 0.0

    @property
    def answering(self) -> bool:
        """Whether a request still waits for its answer to begin."""
        return any(not request.incoming.status for request in self.open)

    def parts_in_use(self) -> list[Part]:
        """Of a retired chain. A cache is large, so a forwarded stream does not keep it."""
        caches = self.answering or any(request.cache == "HIT" for request in self.open)
        return [part for part in self.chain.parts if caches or part.start is not Start.WHEN_ALONE]


class Generations:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._current: _Generation
        self._retired: list[_Generation] = []
        self._coming: Chain | None = None
        self._running: set[Part] = set()

    @property
    def chain(self) -> Chain:
        return self._current.chain

    @property
    def ready(self) -> bool:
        return all(part.ready is None or part.ready.is_set() for part in self.chain.parts)

    @property
    def open_requests(self) -> int:
        return sum(len(generation.open) for generation in (self._current, *self._retired))

    def handle(self, incoming: Incoming) -> Awaitable[Response]:
        generation, request = self._current, Request(incoming)
        generation.open.add(request)
        incoming.deferred.append(partial(generation.open.discard, request))
        return generation.chain.handle(request)

    def begin(self, chain: Chain, caches: bool = True) -> None:
        self._current = _Generation(chain)
        self._start(chain, Start.AT_ONCE)
        if caches:
            self._start(chain, Start.WHEN_ALONE)

    async def replace(self, chain: Chain) -> None:
        """The old chain serves until the new one is ready."""
        self._coming = chain
        try:
            self._start(chain, Start.AT_ONCE)
            await wait_until_ready(chain)
        finally:
            self._coming = None
        self._current.retired_at = time.monotonic()
        self._retired.append(self._current)
        self._current = _Generation(chain)
        self.tidy()

    def wake(self, cluster: str) -> None:
        self._start(self.chain, Start.ON_FIRST_USE, cluster)

    def tidy(self) -> None:
        """Stop the parts that nothing uses any more, and start those that waited for that."""
        now = time.monotonic()
        self._retired = [g for g in self._retired if g.open and now - g.retired_at < RETIRED_SECONDS][
            -MAX_RETIRED:
        ]
        if not any(g.answering and now - g.retired_at < _LAST_ANSWERS_SECONDS for g in self._retired):
            self._start(self.chain, Start.WHEN_ALONE)
        used = {*self.chain.parts, *(self._coming.parts if self._coming else ())}
        for part in self._running.difference(used, *(g.parts_in_use() for g in self._retired)):
            self._running.remove(part)
            if part.task is not None:
                part.task.cancel()

    def describe(self) -> dict[str, Any]:
        """What the parts say of themselves, for the status page."""
        whole: dict[str, Any] = {"clusters": {}}
        for part in self.chain.parts:
            if hasattr(part.value, "describe"):
                home = whole["clusters"].setdefault(part.cluster, {}) if part.cluster else whole
                home[part.name] = part.value.describe()
        return whole

    def _start(self, chain: Chain, when: Start, cluster: str | None = None) -> None:
        for part in chain.parts:
            if part.start is when and cluster in (None, part.cluster) and part not in self._running:
                self._running.add(part)
                if hasattr(part.value, "run"):
                    part.task = self._tasks.spawn(part.value.run(), f"{part.name} {part.cluster}".strip())


async def wait_until_ready(chain: Chain) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(READY_SECONDS):
            for part in chain.parts:
                if part.ready is not None:
                    await part.ready.wait()
