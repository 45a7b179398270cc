"""Runs the parts of the current chain, and those of earlier ones while requests still use them."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kubefront.gateway.chain import Chain
from kubefront.gateway.parts import Part, Reconfiguration, Start
from kubefront.gateway.runner import Runner
from kubefront.kube.request import Request
from kubefront.kube.response import Response
from kubefront.routing import cluster_in
from kubefront.runtime.metrics import Metrics
from kubefront.runtime.tasks import Tasks
from kubefront.wire.incoming import Incoming

READY_SECONDS = 15.0  # the longest that a start or a reload waits for new parts
MAX_HANDOVERS = 4  # reloads that may wait at once. One more ends the wait of the oldest.
# A forwarded stream needs no part, so these bounds only ever end watches on a replaced cache.
MAX_RETIRED = 8
RETIRED_SECONDS = 3600.0
_LAST_ANSWERS_SECONDS = 65.0  # a little above an API server's default --request-timeout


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
        """The parts that a retired chain still needs. A cache is large, so it stays only while in use."""
        answering = self.answering
        return [part for part in self.chain.parts if answering or getattr(part.value, "in_use", True)]


class _Handover:
    """A reload under way. A cluster stays with the old chain only while its own new parts are starting."""

    def __init__(self, old: _Generation, new: _Generation, waiting: asyncio.Task[None]) -> None:
        self.new = new
        self.waiting = waiting  # for the new parts
        before, after = old.chain.config, new.chain.config
        self._starting: dict[str, list[Part]] = {cluster.name: [] for cluster in before.clusters}
        self._common: list[Part] = []
        for part in new.chain.parts:
            if not part.is_ready and not part.cluster:
                self._common.append(part)
            elif not part.is_ready and part.cluster in self._starting:
                self._starting[part.cluster].append(part)
        old_default, new_default = before.default_name, after.default_name
        self._default = new_default if new_default == old_default else ""

    def takes(self, request: Request) -> bool:
        name = cluster_in(request.path)
        own = self._starting.get(self._default if name is None else name, ())
        return all(part.is_ready for part in (*own, *self._common))


class Generations:
    def __init__(self, tasks: Tasks, metrics: Metrics) -> None:
        self._metrics = metrics
        # Found clusters under whose names a retired chain may have counted something.
        self._counted_late: set[str] = set()
        self._tasks = tasks
        self._runner = Runner(tasks)
        self._current: _Generation
        self._retired: list[_Generation] = []
        self._handovers: list[_Handover] = []  # oldest first
        self._ready = False
        self._began = 0.0
        self._needs_cleanup = False
        self.wake = self._runner.wake

    @property
    def chain(self) -> Chain:
        return self._current.chain

    @property
    def newest(self) -> Chain:
        """The chain that was built last. It differs from `chain` while a reload waits for its parts."""
        return self._serving()[-1].chain

    def _serving(self) -> list[_Generation]:
        return [self._current, *(handover.new for handover in self._handovers)]

    @property
    def ready(self) -> bool:
        """Whether the start is over. Clusters that are still waiting by then start on their first request."""
        if not self._ready:
            overdue = time.monotonic() - self._began >= READY_SECONDS
            self._ready = (overdue or not self.chain.roster.outdated) and all(
                part.is_ready or (overdue and part.cluster) for part in self.chain.parts
            )
        return self._ready

    @property
    def open_requests(self) -> int:
        return sum(len(generation.open) for generation in (*self._serving(), *self._retired))

    def handle(self, incoming: Incoming) -> Awaitable[Response]:
        request = Request(incoming)
        generation = self._generation_for(request) if self._handovers else self._current
        generation.open.add(request)
        incoming.deferred.append(partial(generation.open.discard, request))
        return generation.chain.handle(request)

    def _generation_for(self, request: Request) -> _Generation:
        return next((each.new for each in reversed(self._handovers) if each.takes(request)), self._current)

    def begin(self, chain: Chain) -> None:
        self._current, self._began = _Generation(chain), time.monotonic()
        _reconfigure(chain)
        self._runner.add(chain.parts)

    def replace(self, chain: Chain) -> asyncio.Task[None]:
        """Moves each cluster to the new chain as it becomes ready. The task ends when all have moved.

        An earlier chain may still be waiting for its parts. A lockout must not queue behind that.
        """
        _reconfigure(chain)
        self._runner.add(part for part in chain.parts if part.start is not Start.AFTER_HANDOVER)
        waiting = self._tasks.spawn(wait_until_ready(chain), "wait for new parts")
        handover = _Handover(self._serving()[-1], _Generation(chain), waiting)
        self._handovers.append(handover)
        if len(self._handovers) > MAX_HANDOVERS:
            self._complete(self._handovers[0])
        return self._tasks.spawn(self._hand_over(handover), "hand over")

    async def _hand_over(self, handover: _Handover) -> None:
        await asyncio.wait([handover.waiting])
        self._complete(handover)

    def _complete(self, handover: _Handover) -> None:
        """Ends this handover, and the earlier ones that it has overtaken."""
        while handover in self._handovers:
            oldest = self._handovers.pop(0)
            oldest.waiting.cancel()
            self._retire(self._current)
            self._current = oldest.new
        self.tidy()

    def _retire(self, generation: _Generation) -> None:
        generation.retired_at = time.monotonic()
        self._retired.append(generation)
        self._needs_cleanup = True
        if found := generation.chain.roster.clusters:
            # Each request reports for itself, since it may outlast its place among the retired.
            for request in generation.open:
                if request.cluster in found:
                    request.defer(partial(self._counted_late.add, request.cluster))

    def _forget_gone_clusters(self) -> None:
        """A cluster's series are dropped when it goes, but its last requests and parts make them again."""
        for chain in (generation.chain for generation in self._serving()):
            self._counted_late.difference_update(chain.roster.clusters)
            self._counted_late.difference_update(cluster.name for cluster in chain.config.clusters)
        if self._counted_late:
            self._metrics.forget_clusters(self._counted_late)
            self._counted_late.clear()

    def tidy(self) -> None:
        """Stop the parts that nothing uses any more, and start those that waited for that."""
        if self._counted_late:
            self._forget_gone_clusters()
        if not self._needs_cleanup:
            return
        now = time.monotonic()
        kept = [g for g in self._retired if g.open and now - g.retired_at < RETIRED_SECONDS][-MAX_RETIRED:]
        self._counted_late.update(*(g.chain.roster.clusters for g in self._retired if g not in kept))
        self._retired = kept
        serving = {part for generation in self._serving() for part in generation.chain.parts}
        self._runner.keep_only(serving.union(*(g.parts_in_use() for g in self._retired)))
        if not any(g.answering and now - g.retired_at < _LAST_ANSWERS_SECONDS for g in self._retired):
            self._runner.add(self.chain.parts)
        self._needs_cleanup = bool(self._retired)

    def describe(self) -> dict[str, Any]:
        """Each part's description, for the status page."""
        whole: dict[str, Any] = {"clusters": {}}
        for part in self.chain.parts:
            if hasattr(part.value, "describe"):
                home = whole["clusters"].setdefault(part.cluster, {}) if part.cluster else whole
                home[part.name] = part.value.describe()
        return whole


def _reconfigure(chain: Chain) -> None:
    for part in chain.parts:
        if isinstance(part.value, Reconfiguration):
            part.value.apply()


async def wait_until_ready(chain: Chain, cluster: str | None = None) -> None:
    """Waits for every part, or only for those that one cluster needs."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(READY_SECONDS):
            for part in chain.parts:
                if part.ready is not None and (cluster is None or part.cluster in ("", cluster)):
                    await part.ready.wait()
