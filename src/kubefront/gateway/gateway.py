"""The gateway's lifecycle: start, reload, drain and stop."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Iterable
from contextlib import AsyncExitStack
from typing import Self

from prometheus_client import ProcessCollector

from kubefront.config import Config, ConfigError
from kubefront.gateway.admin import PROBES, Admin, probe
from kubefront.gateway.capacity import admin_capacity, totals_for
from kubefront.gateway.chain import Chain
from kubefront.gateway.embedding import Embedding
from kubefront.gateway.file_watch import FileWatch
from kubefront.gateway.generations import Generations, wait_until_ready
from kubefront.gateway.shared import Shared
from kubefront.gateway.status import GatewayStatus
from kubefront.gateway.tracing import tracing_from_environment
from kubefront.kube.request import Stage
from kubefront.kube.response import Response
from kubefront.kube.upgrades import may_be_honoured
from kubefront.observe.page import Activity, StatusPage
from kubefront.runtime.metrics import Metrics
from kubefront.runtime.tasks import Tasks
from kubefront.wire.capacity import Capacity
from kubefront.wire.client import HttpClient
from kubefront.wire.incoming import Incoming
from kubefront.wire.listener import Listener, bind
from kubefront.wire.origin import join_host_port

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
# A reload may have failed on a file that does not exist yet. Nothing watches that file, so retry.
RETRY_SECONDS = 3.0
# With the last flush of the logs, a shutdown stays within 60 s.
DRAIN_SECONDS = 50.0
WATCHES_ENDED_PER_SECOND = 200


class Gateway:
    """An async context manager. Inside it the gateway is listening, and ready if its upstreams answer.

    `filters` run after those that the configuration names.
    """

    def __init__(self, config: Config, filters: Iterable[Stage] = ()) -> None:
        self._config = config
        self._filters = tuple(filters)
        self._embedding = Embedding()
        self._listener: Listener | None = None
        self._admin: Listener | None = None
        self._problem, self._retry_at = "", 0.0
        self._found_problem, self._found_retry_at = "", 0.0

    @property
    def url(self) -> str:
        """Where clients reach the gateway from this host."""
        return _url("https", self._config.listen.host, self._running().port)

    @property
    def admin_url(self) -> str | None:
        """The admin port, if there is one."""
        if self._admin is None or self._config.admin is None:
            return None
        return _url("http", self._config.admin.host, self._admin.port)

    async def __aenter__(self) -> Self:
        if self._listener is not None:
            raise RuntimeError("the gateway is already running")
        async with AsyncExitStack() as stack:
            stack.callback(self._stopped)
            await self._start(stack)
            await wait_until_ready(self._generations.chain)
            if handover := await self._serve_found_clusters():
                await asyncio.wait([handover])
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def reload(self) -> bool:
        """Read the files again. Open streams go on. A bad file is logged, changes nothing and gives False."""
        self._running()
        if handover := await self._reload(retrying=False):
            await asyncio.wait([handover])
        return handover is not None

    def _running(self) -> Listener:
        if self._listener is None:
            raise RuntimeError("the gateway is not running: use it in `async with`")
        return self._listener

    async def _reload(self, retrying: bool) -> asyncio.Task[None] | None:
        """Gives the task that ends when every cluster has the new settings, or None if they are refused."""
        async with self._reloading:
            try:
                chain = await asyncio.to_thread(self._load, self._generations.newest)
            except Exception as error:
                if not retrying or str(error) != self._problem:
                    unexpected = None if isinstance(error, ConfigError) else error
                    log.error("not reloaded, the old settings stay: %s", error, exc_info=unexpected)
                    self._reloads.labels("failure").inc()
                self._problem, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
                return None
            self._problem = ""
            self._files.only(chain.config.files())
            handover = self._put_to_use(chain)
            handover.add_done_callback(self._note_reloaded)
            return handover

    def _note_reloaded(self, handover: asyncio.Task[None]) -> None:
        if not handover.cancelled():
            log.info("reloaded")
            self._reloads.labels("success").inc()

    async def _serve_found_clusters(self) -> asyncio.Task[None] | None:
        """If clusters have come or gone, builds a new chain from the configuration that is in use."""
        async with self._reloading:
            earlier = self._generations.chain
            if earlier is not self._generations.newest:
                return None  # or clusters that keep coming would cut short the wait of a reload
            if not earlier.roster.outdated or time.monotonic() < self._found_retry_at:
                return None
            try:
                chain = await asyncio.to_thread(Chain, self._config, self._shared, earlier)
            except Exception as error:
                if str(error) != self._found_problem:
                    unexpected = None if isinstance(error, ConfigError) else error
                    log.error("the changes of clustersFrom must wait: %s", error, exc_info=unexpected)
                self._found_problem, self._found_retry_at = str(error), time.monotonic() + RETRY_SECONDS
                return None
            self._found_problem = ""
            return self._put_to_use(chain)

    def _put_to_use(self, chain: Chain) -> asyncio.Task[None]:
        self._config = chain.config
        self._shared.capacity.resize(totals_for(chain.config, len(chain.roster.clusters)))
        if self._listener is not None:
            self._listener.tls = chain.tls
        return self._generations.replace(chain)

    async def drain(self) -> None:
        """Fail readiness, stop accepting, finish requests, and end watches a few at a time."""
        if self._listener is None:
            return
        self._draining = True
        delay = self._config.listen.shutdown_delay
        await asyncio.sleep(delay)
        left = DRAIN_SECONDS - delay
        spread = min(left / 2, max(1.0, self._listener.endless_count() / WATCHES_ENDED_PER_SECOND))
        await self._listener.drain(spread, left)

    async def _start(self, stack: AsyncExitStack) -> None:
        listen, admin, metrics = self._config.listen, self._config.admin, Metrics()
        self._draining = False
        self._reloading = asyncio.Lock()
        self._files = FileWatch()
        capacity = Capacity(totals_for(self._config), metrics)
        if tracing := await asyncio.to_thread(tracing_from_environment):
            stack.push_async_callback(tracing.aclose)
        http = tracing.client(capacity) if tracing else HttpClient(capacity=capacity)
        await stack.enter_async_context(http)
        tasks = await stack.enter_async_context(Tasks())
        self._generations = Generations(tasks, metrics)
        activity = Activity() if admin and admin.status_page != "off" else None
        self._shared = Shared(
            http,
            metrics,
            self._filters,
            self._embedding,
            activity,
            self._generations.wake,
            capacity,
            tracing=tracing,
        )
        chain = await asyncio.to_thread(self._load, None)
        if found := len(chain.roster.clusters):
            capacity.resize(totals_for(self._config, found))

        sock = stack.enter_context(await asyncio.to_thread(bind, listen.host, listen.port, listen.reuse_port))
        self._generations.begin(chain)
        if admin is not None:
            status = GatewayStatus(self._generations, lambda: self._problem or self._found_problem)
            metrics.registry.register(status)
            page = StatusPage(activity, status.for_page, admin.status_page) if activity else None
            admin_sock = await asyncio.to_thread(bind, admin.host, admin.port)
            handle = Admin(metrics, self._why_not_ready, page).handle
            self._admin = await stack.enter_async_context(
                Listener(admin_sock, None, handle, _refuse, capacity=admin_capacity())
            )
        self._listener = await stack.enter_async_context(
            Listener(sock, chain.tls, self._handle, _refuse, capacity=capacity, keep_upgrade=may_be_honoured)
        )
        self._add_metrics(metrics, self._listener)
        tasks.spawn(self._follow_files(), "file watch")

    def _stopped(self) -> None:
        self._listener = self._admin = None

    def _load(self, earlier: Chain | None) -> Chain:
        """Blocks."""
        config = self._config
        if earlier is not None and config.path is not None:
            self._files.about_to_load(config.files())
            config = Config.load(config.path)
            if _ports(config) != _ports(self._config):
                raise ConfigError("a change to listen.address, listen.reusePort or admin takes a restart")
            self._files.about_to_load(set(config.files()) - set(self._config.files()))
        else:
            self._files.about_to_load(config.files())
        return Chain(config, self._shared, earlier)

    async def _follow_files(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._generations.tidy()
            if self._draining or self._reloading.locked():
                continue
            if await self._files.changed():
                await self._reload(retrying=False)
            elif self._problem and time.monotonic() > self._retry_at:
                await self._reload(retrying=True)
            await self._serve_found_clusters()

    def _handle(self, incoming: Incoming) -> Awaitable[Response]:
        if incoming.target.startswith(PROBES) and (path := incoming.target.partition("?")[0]) in PROBES:
            # A load balancer sends no credential. A client that sends one wants the cluster's health,
            # but kcp has no single cluster, and its own front proxy answers these two for everyone.
            has_login = incoming.peer.certificates or "authorization" in incoming.headers
            if not has_login or (self._config.kcp and path != "/healthz"):
                return self._probe(path)
        return self._generations.handle(incoming)

    async def _probe(self, path: str) -> Response:
        return probe(path, self._why_not_ready())

    def _why_not_ready(self) -> str:
        return "shutting down" if self._draining else "" if self._generations.ready else "starting"

    def _add_metrics(self, metrics: Metrics, listener: Listener) -> None:
        loop = asyncio.get_running_loop()
        self._shared.capacity.publish(lambda: listener.connection_count, self._shared.http.busiest)
        ProcessCollector(registry=metrics.registry)
        self._reloads = metrics.counter("reloads_total", "Reloads of the configuration.", ("result",))
        for name, doc, read in (
            ("open_connections", "Connections of clients.", lambda: listener.connection_count),
            ("open_requests", "Requests and streams under way.", lambda: self._generations.open_requests),
            ("tasks", "Tasks on the event loop.", lambda: len(asyncio.all_tasks(loop))),
        ):
            metrics.gauge(name, doc).set_function(read)


def embed(config: Config, embedding: Embedding, filters: Iterable[Stage] = ()) -> Gateway:
    gateway = Gateway(config, filters)
    gateway._embedding = embedding
    return gateway


def _refuse(status: int, message: str) -> Response:
    return Response.error(status, message, retry_after=1 if status == 429 else None)


def _ports(config: Config) -> object:
    return config.listen.address, config.listen.reuse_port, config.admin


def _url(scheme: str, host: str, port: int) -> str:
    if host in ("", "0.0.0.0", "::"):
        # `::` accepts IPv4 too, except on a system that has no dual-stack sockets.
        host = "::1" if host == "::" and not socket.has_dualstack_ipv6() else "127.0.0.1"
    return f"{scheme}://{join_host_port(host, port)}"
