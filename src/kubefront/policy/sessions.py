"""The open watches, logs and tunnels. They are listed, and ended when their caller loses access."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Iterable
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from kubefront.kube.errors import forbidden
from kubefront.kube.identity import Identity
from kubefront.kube.info import RequestInfo
from kubefront.kube.request import Handler, Request, Stage
from kubefront.kube.response import Response
from kubefront.kube.status import readable
from kubefront.policy.access import Access, Refusal
from kubefront.policy.allow import Allow
from kubefront.runtime.metrics import Metrics
from kubefront.runtime.time_slice import TimeSlice
from kubefront.wire.exchange import Exchange
from kubefront.wire.incoming import Incoming

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.25
KINDS = ("exec", "attach", "portforward", "proxy", "log", "watch")
MAX_DESCRIBED = 100
MAX_LOGGED = 20  # lines for one sweep
_MAX_TEXT = 253
_EXPIRED = Refusal("expiry", "the credential has expired")


class _Admitted(NamedTuple):
    """A request, with the parts that later stages may change as `deny` and `allow` saw them."""

    request: Request
    identity: Identity
    info: RequestInfo
    filtered: tuple[Identity, RequestInfo] | None = None  # what filters made of those, which `deny` saw too

    def refusal(self, access: Access) -> Refusal | None:
        refusal = access.refusal(self.request, self.identity, self.info)
        if refusal or self.filtered is None:
            return refusal
        refusal = access.refusal(self.request, *self.filtered)
        return refusal if refusal and refusal.cause == "deny" else None


class _Session:
    """One exchange with a client. A joined watch is one session, with a request for each source."""

    __slots__ = ("exchange", "first", "kind", "sources")

    def __init__(self, exchange: Exchange, admitted: _Admitted) -> None:
        self.exchange = exchange
        self.first = admitted
        self.sources: dict[Incoming, _Admitted] | None = None
        self.kind = _kind_of(admitted.filtered[1] if admitted.filtered else admitted.info)

    def requests(self) -> Iterable[_Admitted]:
        return (self.first,) if self.sources is None else self.sources.values()

    def describe(self) -> dict[str, Any]:
        request, identity, info, _ = self.first
        resource = ".".join(filter(None, (info.resource, info.group))) or info.path
        texts = {
            "user": identity.caller.name,
            "as": identity.user.name if identity.impersonating else "",
            "source": request.source,
            "kind": self.kind,
            "cluster": request.workspace or request.cluster,
            "namespace": info.namespace,
            "resource": resource,
            "name": info.name,
        }
        if any(other.request.cluster != request.cluster for other in self.requests()):
            texts["cluster"] = "*"
        if any(other.info.namespace != info.namespace for other in self.requests()):
            texts["namespace"] = ""
        return {key: readable(text[:_MAX_TEXT]) for key, text in texts.items()} | {"since": request.started}


class Sessions:
    """One for the process: it outlives reloads, and judges every session by the newest rules.

    It holds one entry for each open exchange, so `capacity` bounds it.
    """

    def __init__(self, access: Access, metrics: Metrics) -> None:
        self._access = access
        self._open: dict[Incoming, _Session] = {}
        self._by_kind: dict[str, dict[_Session, None]] = {kind: {} for kind in KINDS}  # oldest first
        # A request that began before a reload may be admitted by the old rules after it.
        self._unjudged: set[_Session] = set()
        self._judged_by: object = None
        self._ending: set[_Session] = set()
        gauge = metrics.gauge("open_sessions", "Open watches, logs and tunnels.", ("kind",))
        for kind, sessions in self._by_kind.items():
            gauge.labels(kind).set_function(sessions.__len__)
        self._ended = metrics.counter(
            "sessions_ended_total", "Sessions that were ended because their caller lost access.", ("cause",)
        )
        for cause in ("deny", "allow", "expiry"):
            self._ended.labels(cause)

    def enforce(self, access: Access) -> None:
        self._access = access

    def stage(self, access: Access) -> Stage:
        """For the chain whose rules these are. It comes after them."""

        def register(request: Request, call_next: Handler) -> Awaitable[Response]:
            if self._access is not access:
                self._apply_newer_rules(request)
            if request.info.long_running or request.upgrade:  # an extension's tunnel may have any path
                self._register(_Admitted(request, request.identity, request.info))
            return call_next(request)

        return register

    @staticmethod
    def before_filters(request: Request, call_next: Handler) -> Awaitable[Response]:
        request.admitted_as = request.identity, request.info
        return call_next(request)

    def after_filters(self, request: Request, call_next: Handler) -> Awaitable[Response]:
        """The stage for a stream that a filter has made or changed."""
        if request.info.long_running or request.upgrade:
            now = request.identity, request.info
            before = getattr(request, "admitted_as", None)  # a filter may build a request from nothing
            if before != now:
                identity, info = before or now
                self._register(_Admitted(request, identity, info, filtered=now))
        return call_next(request)

    def _apply_newer_rules(self, request: Request) -> None:
        """An old chain serves on while a reload's new parts start. A lockout must not wait for those."""
        refusal = self._access.refusal(request, request.identity, request.info)
        if refusal and refusal.cause == "deny":
            raise forbidden(request.info, request.user, refusal.why)
        # `kcp.allow` may refuse everyone until its new parts have read the workspaces.
        if refusal and isinstance(self._access.allow.get(request.cluster), Allow):
            raise forbidden(request.info, request.caller, refusal.why)

    def _register(self, admitted: _Admitted) -> None:
        exchange = incoming = admitted.request.incoming
        while exchange.parent is not None:
            exchange = exchange.parent
        if not isinstance(exchange, Exchange) or exchange.task is None:
            return  # no client is waiting for it
        if (session := self._open.get(exchange)) is None:
            session = self._open[exchange] = _Session(exchange, admitted)
            self._by_kind[session.kind][session] = None
            exchange.deferred.append(partial(self._close, session))
            if incoming is not exchange:
                session.sources = {}
        elif session.sources is None:
            session.sources = {exchange: session.first}
        if session.sources is not None:
            if incoming is not exchange and incoming not in session.sources:
                incoming.deferred.append(partial(session.sources.pop, incoming))
            session.sources[incoming] = admitted
        self._unjudged.add(session)

    def _close(self, session: _Session) -> None:
        del self._open[session.exchange], self._by_kind[session.kind][session]
        self._unjudged.discard(session)
        self._ending.discard(session)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await self._sweep()

    async def _sweep(self) -> None:
        # These have had their chance to end in good order. Their clients may have stopped reading.
        while self._ending:
            self._ending.pop().exchange.cut()

        access, now = self._access, time.time()
        rules = access, access.deny and access.deny.in_force()
        due, self._unjudged = self._unjudged, set()
        if rules != self._judged_by:
            self._judged_by = rules
            due.update(self._open.values())
        elif access.ends_at_expiry:
            due.update(s for s in self._open.values() if s.first.identity.expires <= now)

        ended: Counter[tuple[str, str, str]] = Counter()
        time_slice = TimeSlice()
        for session in due:
            if session.exchange in self._open and (refusal := _refusal(session, access, now)):
                self._end(session)
                self._ended.labels(refusal.cause).inc()
                ended[session.first.identity.caller.name, session.kind, refusal.why] += 1
            await time_slice.yield_if_used_up()
        for (user, kind, why), count in islice(ended.items(), MAX_LOGGED):
            log.warning("ended %d %s of %.253r: %s", count, f"{kind} session{'s' * (count > 1)}", user, why)
        if len(ended) > MAX_LOGGED:
            log.warning("ended %d more sessions", sum(islice(ended.values(), MAX_LOGGED, None)))

    def _end(self, session: _Session) -> None:
        """A watch ends cleanly, so that its client asks again and is told why. A log must not look whole."""
        exchange = session.exchange
        self._ending.add(session)
        if exchange.endless:
            exchange.end()
        elif exchange.task is not None:
            exchange.task.cancel()

    def describe(self) -> dict[str, Any]:
        in_order = chain.from_iterable(map(reversed, self._by_kind.values()))
        return {
            "total": len(self._open),
            "kinds": {kind: len(sessions) for kind, sessions in self._by_kind.items()},
            "open": [session.describe() for session in islice(in_order, MAX_DESCRIBED)],
        }


def _refusal(session: _Session, access: Access, now: float) -> Refusal | None:
    if access.ends_at_expiry and session.first.identity.expires <= now:
        return _EXPIRED
    return next(filter(None, (each.refusal(access) for each in session.requests())), None)


def _kind_of(info: RequestInfo) -> str:
    if info.verb == "watch":
        return "watch"
    return info.subresource if info.subresource in KINDS else "proxy"
