"""The stages that take the place of kcp's front proxy: route before authentication, forward after it."""

import asyncio
import html
from collections.abc import Awaitable
from typing import Any, cast

from kubefront.config import ConfigError, KcpConfig
from kubefront.kube.paths import percent_decode
from kubefront.kube.request import Handler, Request
from kubefront.kube.response import Response
from kubefront.kube.status import StatusError, quoted
from kubefront.kube.user import ANONYMOUS
from kubefront.kube.workspace_names import is_path
from kubefront.runtime.metrics import Metrics
from kubefront.upstream.cluster import Cluster
from kubefront.upstream.send import forward_to
from kubefront.wire.client import HttpClient
from kubefront.workspaces.backend import Backend
from kubefront.workspaces.check import check_all
from kubefront.workspaces.index import Index, Unresolved
from kubefront.workspaces.mappings import SHARDS, load_mappings
from kubefront.workspaces.paths import SECOND_PREFIX, service_account_cluster
from kubefront.workspaces.router import WILDCARD, Route, Router
from kubefront.workspaces.shards import IndexController

_PREFIXES = ("/clusters/", "/services/")


class Kcp:
    """`guarded` is for a policy that judges workspaces by `workspace_paths`.

    The shards are then followed whatever the mappings are, and a path may name only one workspace.
    """

    def __init__(self, config: KcpConfig, http: HttpClient, metrics: Metrics, guarded: bool = False) -> None:
        self._http = http
        self._guarded = guarded
        mappings = load_mappings(config.mapping_file)
        self._backends = []
        for position, mapping in enumerate(mappings):
            try:
                self._backends.append(Backend(mapping, metrics))
            except ConfigError as error:
                raise ConfigError(f"{config.mapping_file}: [{position}] {mapping.path}: {error}") from None
        # Two mappings may lead to one server, so a header that any of them trusts is dropped on all.
        # `send` already drops X-Remote-*.
        trusted = {
            h.lower() for m in mappings for h in (m.user_header, m.group_header, m.extra_header_prefix)
        }
        self._identity_headers = tuple(name for name in trusted if not name.startswith("x-remote-"))
        self._index = Index()
        self._indexed = guarded or any(mapping.path == SHARDS for mapping in mappings)
        self._router = Router(self._backends, self._index if self._indexed else None, guarded)
        self._controller = IndexController(config, self._index, http, metrics)
        self.ready = self._controller.ready if self._indexed else asyncio.Event()
        self._unresolved = metrics.counter(
            "kcp_unresolved_total", "Requests for a workspace that could not be reached.", ("reason",)
        )

    async def run(self) -> None:
        if self._indexed:
            await self._controller.run()
        else:
            self.ready.set()

    def describe(self) -> dict[str, Any]:
        return self._controller.describe()

    def certificates(self) -> list[tuple[str, bytes]]:
        logins = [backend.front_proxy.credentials for backend in self._backends]
        logins += self._controller.logins
        return [certificate for login in logins for certificate in login.certificates()]

    async def check(self) -> list[tuple[str, str]]:
        """Tries every login and right that serving needs. Gives each attempt with its problem, or ""."""
        return await check_all(self._http, self._backends, self._controller if self._indexed else None)

    def decide(self, request: Request) -> Route:
        """Raises Unresolved, or a StatusError if no mapping matches or a mount is refused."""
        path, raw_path = request.path, request.raw_path
        if not path.startswith(_PREFIXES) and (cluster := _service_account_cluster(request)):
            if not is_path(cluster):
                raise Unresolved("malformed")
            path, raw_path = f"/clusters/{cluster}{path}", f"/clusters/{cluster}{raw_path}"
        route = self._router.route(path, raw_path)
        if self._guarded and route.workspace and SECOND_PREFIX.match(percent_decode(route.raw_path)):
            raise Unresolved("malformed")  # a shard takes the first prefix off, and may act on the second
        return route

    def __call__(self, request: Request, call_next: Handler) -> Awaitable[Response]:
        """The stage that routes. It leaves in `request.path` the API path within the workspace."""
        request.cluster = "kcp"  # a metric label, so not the workspace
        try:
            route = self.decide(request)
        except Unresolved as error:
            refusal = self._refusal(request, error.reason)
            request.raw_path = error.raw_path or request.raw_path  # so that the logs name the resource
            raise refusal from None
        request.route, request.workspace, request.raw_path = route, route.workspace, route.raw_path
        return call_next(request)

    def workspace_paths(self, request: Request) -> tuple[str, ...]:
        """What a policy judges: the own path of each workspace that a routed request reaches.

        That is one path, such as `root:org:team`, however the client spelt it. It is "" for a request outside
        all workspaces, and `*` for one that could reach any. A mount whose URL names a workspace gives its
        own path and then that one's. Raises a 503 StatusError while an ancestor's shard has not been read.
        """
        if request.route is None:  # to a cluster, from before a reload that brought kcp
            return (WILDCARD,)
        route = cast(Route, request.route)
        if route.location is None and route.workspace in ("", WILDCARD):
            return (route.workspace,)
        try:
            if route.location is None:  # an open stream, from before a reload that began the index
                return (self._path_spelt(route.workspace),)
            path = self._index.path_of(route.location)
            return (path, self._path_spelt(route.mounted)) if route.mounted else (path,)
        except Unresolved as error:
            raise self._refusal(request, error.reason) from None

    def workspace_issuers(self, request: Request) -> tuple[str, tuple[bytes, ...]]:
        """The logical cluster of a routed request, and the JWT issuers that its workspace's type names."""
        location = cast(Route, request.route).location
        return ("", ()) if location is None else (location.name, self._index.issuers(location))

    def client_of(self, cluster: str) -> Cluster | None:
        """The gateway's own client for a logical cluster, or None if there is no such cluster."""
        if not self._indexed:
            return self._controller.client_within(cluster, None)
        try:
            shard = self._index.resolve(cluster).shard
        except Unresolved as error:
            if error.reason == "not_synced":
                raise _not_synced() from None
            return None
        return self._controller.client_within(cluster, shard) if shard else None

    def forward(self, request: Request) -> Awaitable[Response]:
        route, fields = cast(Route, request.route), request.headers.fields
        if self._identity_headers:
            for name in [name for name in fields if name.startswith(self._identity_headers)]:
                del fields[name]
        route.backend.requests.inc()
        anonymous = request.identity.user.name == ANONYMOUS.name
        identity = route.backend.passthrough if anonymous else route.backend.front_proxy
        return forward_to(self._http, request, route.origin, identity, "the backend", route.prefix)

    def _path_spelt(self, spelling: str) -> str:
        try:
            location = self._index.resolve(spelling)
        except Unresolved:
            return WILDCARD
        return self._index.path_of(location) if location.shard else WILDCARD

    def _refusal(self, request: Request, reason: str) -> StatusError:
        self._unresolved.labels(reason).inc()
        if reason == "unavailable":
            return StatusError(503, "the workspace is not available")
        if reason == "not_synced":
            return _not_synced()
        # In the words of kcp's front proxy, which has neither a user nor a resource at this point.
        path = request.path
        if not path.startswith(_PREFIXES) and (cluster := _service_account_cluster(request)):
            path = f"/clusters/{cluster}{path}"
        asked = html.escape(f"{request.method.lower()} path {quoted(path)}", quote=False)
        return StatusError(
            403, f'forbidden: User "" cannot {asked}: workspace access not permitted', details={}
        )


def _not_synced() -> StatusError:
    return StatusError(503, "a shard that may hold this workspace has not been read yet", retry_after=1)


def _service_account_cluster(request: Request) -> str:
    """A client in a pod knows no workspace path, but its token names the logical cluster."""
    headers = request.headers
    if headers.get("x-kubernetes-sharded-request"):
        return ""
    return service_account_cluster(headers.get("authorization") or "")
