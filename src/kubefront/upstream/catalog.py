"""The resources of a cluster, by name, kind or short name."""

import asyncio
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator

from kubefront.kube.discovery import (
    BUILT_IN_GROUPS,
    STALE,
    APIResource,
    collection_path,
    group_version,
)
from kubefront.kube.info import RequestInfo
from kubefront.kube.status import StatusError
from kubefront.upstream.routing_table import RoutingTable

log = logging.getLogger(__name__)

# A server updates its discovery a moment after it announces a CRD or an APIService.
SETTLING = 5.0


@dataclasses.dataclass(frozen=True)
class Resource:
    """One version of one resource. Any change to its CRD gives a value that compares unequal."""

    group: str
    version: str
    name: str
    kind: str
    namespaced: bool
    verbs: tuple[str, ...] = ()
    subresources: tuple[str, ...] = ()
    extension: bool = False  # served by an extension server, or possibly so
    custom: bool = False  # defined by a CRD, or possibly so
    revision: str = ""  # the CRD's UID and generation, where the gateway may watch CRDs

    @property
    def api_version(self) -> str:
        return group_version(self.group, self.version)

    def path(self, namespace: str = "") -> str:
        """The path of the collection, in one namespace or in all."""
        return collection_path(self.group, self.version, self.name, namespace if self.namespaced else "")


@dataclasses.dataclass(frozen=True)
class Service:
    """Where an extension server is, and how to verify it."""

    namespace: str
    name: str
    port: int = 443
    ca_bundle: bytes = dataclasses.field(default=b"", repr=False)
    insecure: bool = False

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclasses.dataclass(frozen=True)
class APIService:
    group: str
    version: str
    group_priority: int = 0
    version_priority: int = 0
    service: Service | None = None  # None: the API servers serve it themselves
    available: bool = True  # only compared, so that a change causes discovery to be fetched again


class Catalog:
    """Answers from the union of the servers' discovery.

    `find` loads it on demand. In a running gateway, `routing.Monitor` also keeps it current and reports CRDs
    and APIServices to it.
    """

    def __init__(self, routes: RoutingTable) -> None:
        self._routes = routes
        self._entries: dict[tuple[str, str, str], APIResource] = {}
        self._resources: dict[tuple[str, str, str], Resource] = {}
        self._cluster_scoped: set[tuple[str, str]] = set()
        self._crds: dict[str, str] = {}
        self._listeners: list[Callable[[], None]] = []
        self._changed_at = -math.inf
        self.api_services: dict[tuple[str, str], APIService] = {}
        self.extensions: dict[tuple[str, str], APIService] = {}  # those with a Service
        # Whether changes to CRDs and APIServices are being watched. Set by whoever watches them.
        self.watched: Callable[[], bool] = lambda: False
        self.tried = asyncio.Event()  # the first list of each of those has succeeded or failed
        routes.subscribe(self._index)

    def subscribe(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Calls back whenever `get` may answer differently. Returns a function that unsubscribes."""
        self._listeners.append(callback)
        return lambda: self._listeners.remove(callback)

    def get(self, group: str, version: str, resource: str) -> Resource | None:
        key = group, version, resource
        found = self._resources.get(key)
        if found is None and key in self._entries:
            found = self._resources[key] = self._describe(group, version, self._entries[key])
        return found

    def __iter__(self) -> Iterator[Resource]:
        """Every resource, in order of preference."""
        return filter(None, (self.get(*key) for key in list(self._entries)))

    def serves(self, info: RequestInfo) -> bool:
        """Whether discovery lists the request's resource, and its subresource if it names one."""
        found = self.get(info.group, info.version, info.resource)
        return found is not None and (not info.subresource or info.subresource in found.subresources)

    def is_cluster_scoped(self, group: str, resource: str) -> bool:
        """False also for a resource that is not known."""
        return (group, resource) in self._cluster_scoped

    async def find(self, name: str) -> Resource | None:
        """Reads a name as kubectl does: a plural, singular, kind or short name, then `[.VERSION].GROUP`.

        None means that the cluster has no such resource. Raises a 503 if discovery cannot be read.
        """
        name = name.lower()
        if found := self._by_name(name):
            return found
        await self._routes.refresh_all()
        if found := self._by_name(name):
            return found
        self._require_readable(name.partition(".")[2])
        return None

    @property
    def settling(self) -> bool:
        """Whether discovery is expected to change about now."""
        return time.monotonic() - self._changed_at < SETTLING

    @property
    def current(self) -> bool:
        """Whether any change to discovery would have been noticed."""
        return not self.settling and self.watched()

    def expect_change(self) -> None:
        self._changed_at = time.monotonic()

    def set_crd(self, name: str, revision: str | None) -> None:
        if revision is None:
            self._crds.pop(name, None)
        else:
            self._crds[name] = revision
        self._notify()

    def set_api_service(self, group: str, version: str, api_service: APIService | None) -> None:
        if api_service is None:
            self.api_services.pop((group, version), None)
        else:
            self.api_services[group, version] = api_service
        if api_service is None or api_service.service is None:
            self.extensions.pop((group, version), None)
        else:
            self.extensions[group, version] = api_service
        self._notify()

    def _require_readable(self, where: str) -> None:
        states = self._routes.states.values()
        if all(state.error or state.discovery is None for state in states):
            reason = next((state.error for state in states if state.error), "no server answers")
            raise StatusError(503, f"the cluster's discovery cannot be read: {reason}", retry_after=1)
        for group in self._routes.groups:
            for entry in group.versions or ():
                if entry.freshness == STALE and where in (group.name, f"{entry.version}.{group.name}"):
                    stale = group_version(group.name, entry.version)
                    raise StatusError(503, f"the discovery of {stale} cannot be read", retry_after=1)

    def _by_name(self, text: str) -> Resource | None:
        name, _, where = text.partition(".")
        entries = [
            (key, entry)
            for key, entry in self._entries.items()
            if not where or where in (key[0], f"{key[1]}.{key[0]}")
        ]
        matches = [key for key, entry in entries if name == entry.resource]
        matches += [key for key, entry in entries if name in (entry.singular_resource, entry.kind.lower())]
        matches += [key for key, entry in entries if name in (entry.short_names or ())]
        return self.get(*matches[0]) if name and matches else None

    def _describe(self, group: str, version: str, entry: APIResource) -> Resource:
        revision = self._crds.get(f"{entry.resource}.{group}", "")
        built_in = group in BUILT_IN_GROUPS
        api_service = self.api_services.get((group, version))
        return Resource(
            group,
            version,
            entry.resource,
            entry.kind,
            entry.scope == "Namespaced",
            entry.verbs or (),
            tuple(child.subresource for child in entry.subresources or ()),
            extension=api_service.service is not None if api_service else not (built_in or revision),
            custom=not built_in and not (api_service and api_service.service),
            revision=revision,
        )

    def _index(self) -> None:
        self._entries = {
            (group.name, version.version, entry.resource): entry
            for group in self._routes.groups
            for version in group.versions or ()
            for entry in version.resources or ()
            if entry.kind
        }
        self._cluster_scoped = {
            (group, name) for (group, _, name), entry in self._entries.items() if entry.scope == "Cluster"
        }
        self._notify()

    def _notify(self) -> None:
        self._resources.clear()
        for callback in list(self._listeners):
            try:
                callback()
            except Exception:
                log.exception("a subscriber to discovery failed")
