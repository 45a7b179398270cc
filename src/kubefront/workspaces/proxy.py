"""The stages that stand in for kcp's front proxy: route before authentication, forward after it."""

import asyncio
from typing import Any, cast

import msgspec

from kubefront.client.dispatch import failure, may_repeat
from kubefront.client.forward import forward
from kubefront.client.jwt import KeyStore
from kubefront.config import ConfigError, KcpConfig
from kubefront.kube.exchange import Handler, Request, Response
from kubefront.kube.paths import encode_path
from kubefront.kube.status import StatusError, forbidden
from kubefront.kube.user import ANONYMOUS, User
from kubefront.runtime.metrics import Metrics
from kubefront.runtime.tasks import Tasks
from kubefront.wire.client import HttpClient
from kubefront.wire.errors import UpstreamError
from kubefront.wire.origin import Origin
from kubefront.workspaces.backend import Backend
from kubefront.workspaces.check import check_all
from kubefront.workspaces.index import Index, Place, Unresolved
from kubefront.workspaces.logins import Logins
from kubefront.workspaces.mappings import SHARDS, load_mappings
from kubefront.workspaces.paths import after_segments, is_path, service_account_cluster
from kubefront.workspaces.shards import Follower


class Route(msgspec.Struct, frozen=True, gc=False):
    """Chosen once, so that authentication and forwarding cannot disagree about the workspace."""

    backend: Backend
    origin: Origin
    prefix: str  # goes before the request's path
    place: Place | None


class Kcp:
    def __init__(self, config: KcpConfig, http: HttpClient, metrics: Metrics) -> None:
        self._http = http
        mappings = load_mappings(config.mapping_file)
        self._backends = []
        for position, mapping in enumerate(mappings):
            try:
                self._backends.append(Backend(mapping, metrics))
            except ConfigError as error:
                raise ConfigError(f"{config.mapping_file}: [{position}] {mapping.path}: {error}") from None
        self._backends.sort(key=lambda backend: backend.pattern.rank)
        # Two mappings may lead to one server, so a header that any of them trusts is dropped on all.
        # Forwarding drops the usual ones.
        trusted = {
            h.lower() for m in mappings for h in (m.user_header, m.group_header, m.extra_header_prefix)
        }
        self._special_headers = tuple(name for name in trusted if not name.startswith("x-remote-"))
        self._index = Index()
        self._keys = KeyStore(http, metrics)
        self._logins = Logins(self._keys)
        sharded = any(mapping.path == SHARDS for mapping in mappings)
        self._follower = Follower(config, self._index, http, metrics) if sharded else None
        self.ready = self._follower.ready if self._follower else asyncio.Event()
        self._unresolved = metrics.counter(
            "kcp_unresolved_total", "Requests for a workspace that could not be reached.", ("reason",)
        )

    async def run(self) -> None:
        async with Tasks() as tasks:
            if self._follower is None:
                self.ready.set()
            else:
                tasks.spawn(self._follower.run(), "follow kcp's workspaces")
            await self._keys.run()

    def describe(self) -> dict[str, Any]:
        return self._follower.describe() if self._follower else {"problem": "", "shards": []}

    async def check(self) -> list[tuple[str, str]]:
        """Tries every login and right that serving needs. Gives each attempt with its problem, or ""."""
        return await check_all(self._http, self._backends, self._follower)

    async def route(self, request: Request, call_next: Handler) -> Response:
        """Leaves in `request.path` the API path within the workspace."""
        request.cluster = "kcp"  # a metric label, so not the workspace
        try:
            if not request.path.startswith(("/clusters/", "/services/")):
                _add_service_account_cluster(request)
            route = request.route = self._choose(request)
        except Unresolved as error:
            raise self._refusal(request, error.reason) from None
        if request.explaining:
            request.note("route", _explain(route))
        return await call_next(request)

    async def authenticate_token(self, request: Request, token: str) -> User | None:
        """The user, if one of the workspace's own issuers made the token."""
        place = cast(Route, request.route).place
        if place is None or not (configurations := self._index.issuers(place)):
            return None
        return await self._logins.verify(configurations, place.name, token)

    async def forward(self, request: Request) -> Response:
        route, fields = cast(Route, request.route), request.headers.fields
        if self._special_headers:
            for name in [name for name in fields if name.startswith(self._special_headers)]:
                del fields[name]
        if not request.explaining:
            route.backend.requests.inc()
        identity = route.backend.passing if request.user.name == ANONYMOUS.name else route.backend.vouching
        request.server = route.origin.url
        try:
            return await forward(self._http, request, route.origin, identity, route.prefix)
        except UpstreamError as error:
            raise failure(error, may_repeat(request), "the backend") from error

    def _choose(self, request: Request) -> Route:
        segments = request.path[1:].split("/")
        for backend in self._backends:
            if backend.pattern.matches(segments):
                break
        else:
            raise StatusError(404, "no mapping has this path; a workspace is at /clusters/PATH")
        origin, at = backend.origin, backend.pattern.workspace_at(segments)
        if at is None:
            assert origin is not None  # the shards' pattern always holds a workspace
            return Route(backend, origin, "", None)
        request.raw_path = after_segments(request.raw_path, at + 1)
        if origin is None:
            place = self._resolve(request, segments[at])
            return Route(backend, place.origin, f"/clusters/{place.name}" if place.shard else "", place)
        prefix = encode_path("/" + "/".join(segments[: at + 1]))
        if segments[at] == "*" or self._follower is None:
            request.workspace = segments[at]
            return Route(backend, origin, prefix, None)
        return Route(backend, origin, prefix, self._resolve(request, segments[at]))

    def _resolve(self, request: Request, path: str) -> Place:
        place = self._index.resolve(path)
        request.workspace = place.name
        return place

    def _refusal(self, request: Request, reason: str) -> StatusError:
        if not request.explaining:
            self._unresolved.labels(reason).inc()
        request.note("route", f"the workspace is {reason.replace('_', ' ')}")
        if reason == "unavailable":
            return StatusError(503, "the workspace is not available")
        if reason == "not_synced":
            return StatusError(
                503, "a shard that may hold this workspace has not been read yet", retry_after=1
            )
        return forbidden(request.info, request.user, "workspace access not permitted")


def _add_service_account_cluster(request: Request) -> None:
    """A client in a pod knows no workspace path, but its token names the logical cluster."""
    headers = request.headers
    if headers.get("x-kubernetes-sharded-request"):
        return
    if cluster := service_account_cluster(headers.get("authorization") or ""):
        if not is_path(cluster):
            raise Unresolved("malformed")
        request.raw_path = f"/clusters/{cluster}{request.raw_path}"


def _explain(route: Route) -> str:
    text = f"the mapping {route.backend.path} leads to {route.origin.url}{route.prefix}"
    if route.place is None:
        return text
    if route.place.shard is None:
        return f"{text}; the workspace is the mount {route.place.name}"
    return f"{text}; the workspace is logical cluster {route.place.name} on shard {route.place.shard.name}"
