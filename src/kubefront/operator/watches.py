"""One watch for each kind and namespace, shared by all owner kinds and, where it can be, with the cache."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from kubefront.cache import Cache
from kubefront.informer.informer import Informer
from kubefront.informer.mirror import Item, Mirror
from kubefront.kube import nesting
from kubefront.kube.status import StatusError
from kubefront.owners import OwnerKey
from kubefront.owners.ownership import annotated_owner, type_name
from kubefront.runtime.tasks import Tasks
from kubefront.upstream.catalog import Resource
from kubefront.upstream.cluster import Cluster

# How long a write waits for the first list of its kind.
START_SECONDS = 30
# A watch that has had no dependents for this long is stopped.
IDLE_SECONDS = 600
MAX_WAITING_OWNERS = 100_000


class _Manager(msgspec.Struct, rename="camel"):
    """An entry of `managedFields` without its time, which moves with every write."""

    manager: str = ""
    operation: str = ""
    subresource: str = ""
    fields_v1: msgspec.Raw = msgspec.Raw(b"null")


class _Managed(msgspec.Struct, rename="camel"):
    managed_fields: list[_Manager] | None = None


_decode_managed = msgspec.json.Decoder(_Managed).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")


class Summary(NamedTuple):
    """What is kept of an owner or a dependent. Objects that are neither are not kept."""

    uid: str
    version: str
    deleting: bool
    orphaning: bool  # it is being deleted with `--cascade=orphan`
    content: bytes  # a digest of all but the status and what the server maintains
    status: bytes  # a digest
    managers: bytes  # a digest of who has set which fields, for a dependent only
    referenced: tuple[OwnerKey, ...]
    annotated: OwnerKey | None
    raw: bytes  # the whole object, for an owner only

    def __repr__(self) -> str:
        return f"Summary({self.uid}, {self.version})"

    @property
    def owners(self) -> tuple[OwnerKey, ...]:
        return (*self.referenced, self.annotated) if self.annotated else self.referenced


class Change(NamedTuple):
    watch: "Watch"
    namespace: str
    name: str
    old: Summary | None
    new: Summary | None


class Watch(Mirror[Summary]):
    """The owners and dependents among the objects of one kind, by namespace and name."""

    def __init__(
        self,
        resource: Resource,
        namespace: str,
        owner_kinds: dict[str, Resource],
        on_change: Callable[[Change], None],
    ) -> None:
        super().__init__(
            self._summarize, lambda key, old, new: on_change(Change(self, key[0], key[1], old, new))
        )
        self.resource = resource
        self.namespace = namespace
        self.type = type_name(resource.api_version, resource.kind)
        self.synced = asyncio.Event()
        self.tried = asyncio.Event()
        self.listing = False  # whether changes now come from a list, and not from events
        self.used = time.monotonic()
        # Owners that were reconciled before the first list succeeded. Each is triggered when it does.
        self.waiting_owners: dict[OwnerKey, Callable[[OwnerKey], None]] = {}
        self._owner_kinds = owner_kinds

    async def replace(self, listing: AsyncIterable[Item]) -> None:
        self.listing = True
        try:
            await super().replace(listing)
        finally:
            self.listing = False
        self.synced.set()
        self.tried.set()
        while self.waiting_owners:
            owner, call = self.waiting_owners.popitem()
            call(owner)

    def trigger_when_synced(self, owner: OwnerKey, call: Callable[[OwnerKey], None]) -> None:
        """The watch may never succeed, so the number of owners is bounded. The least recent is dropped."""
        self.waiting_owners.pop(owner, None)
        self.waiting_owners[owner] = call
        if len(self.waiting_owners) > MAX_WAITING_OWNERS:
            del self.waiting_owners[next(iter(self.waiting_owners))]

    async def started(self) -> None:
        """Wait until the first list has succeeded or failed, but not for ever."""
        if not self.tried.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.tried.wait(), START_SECONDS)
            self.tried.set()

    def _summarize(self, item: Item) -> Summary | None:
        meta, kinds = item.meta, self._owner_kinds
        referenced = tuple(
            OwnerKey(owner_type, meta.namespace if kinds[owner_type].namespaced else "", reference.name)
            for reference in meta.owners
            if (owner_type := type_name(reference.api_version, reference.kind)) in kinds
        )
        annotated = annotated_owner(meta)
        if annotated and annotated.type not in kinds:
            annotated = None
        is_owner = self.type in kinds
        if not (is_owner or referenced or annotated):
            return None
        raw = nesting.prune(item.raw)
        members = _decode_members(raw)
        content = {key: value for key, value in members.items() if key not in _NOT_CONTENT}
        metadata = meta.labels, meta.annotations, meta.owners, meta.finalizers
        return Summary(
            uid=meta.uid,
            version=meta.resource_version,
            deleting=meta.deleting,
            orphaning=meta.deleting and "orphan" in meta.finalizers,
            content=_digest((content, metadata)),
            status=_digest(members.get("status")),
            managers=_digest_managers(members["metadata"]) if referenced or annotated else b"",
            referenced=referenced,
            annotated=annotated,
            raw=raw if is_owner else b"",
        )


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(value, order="deterministic"), digest_size=16).digest()


def _digest_managers(metadata: msgspec.Raw) -> bytes:
    try:
        entries = _decode_managed(metadata).managed_fields or []
    except msgspec.ValidationError:  # an extension server may store anything there
        return b""
    # The API server orders the entries by their times.
    return _digest(sorted(map(msgspec.json.encode, entries)))


class Watches:
    """Starts watches on first use. `owner_kinds` is keyed by `Kind.group`."""

    def __init__(
        self,
        cluster: Cluster,
        cache: Cache | None,
        namespaces: tuple[str, ...],
        owner_kinds: dict[str, Resource],
        on_change: Callable[[Change], None],
    ) -> None:
        self._cluster = cluster
        self._cache = cache
        self._namespaces = namespaces
        self._owner_kinds = owner_kinds
        self._on_change = on_change
        self._tasks = Tasks()
        self._closed = False
        self._watches: dict[tuple[str, str, str], tuple[Watch, asyncio.Task[None]]] = {}

    def get(self, resource: Resource, namespace: str) -> Watch | None:
        """The watch that covers this namespace, if it has been started."""
        found = self._watches.get(self._key(resource, namespace))
        return found[0] if found else None

    def start(self, resource: Resource, namespace: str) -> Watch:
        key = self._key(resource, namespace)
        if self._closed:
            raise StatusError(503, "the operator is stopping")
        if key not in self._watches:
            watch = Watch(resource, key[2], self._owner_kinds, self._on_change)
            name = f"watch {resource.path(watch.namespace)}"
            self._watches[key] = watch, self._tasks.spawn(self._follow(watch), name)
        watch = self._watches[key][0]
        watch.used = time.monotonic()
        return watch

    async def __aenter__(self) -> None:
        self._tasks.spawn(self._sweep(), "stop idle watches")

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        await self._tasks.aclose()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 4)
            self._stop_idle()

    def _key(self, resource: Resource, namespace: str) -> tuple[str, str, str]:
        # An operator that is confined to namespaces may have no right to watch the whole cluster.
        return resource.group, resource.name, namespace if self._namespaces and resource.namespaced else ""

    def _stop_idle(self) -> None:
        now = time.monotonic()
        for key, (watch, task) in list(self._watches.items()):
            starting = not watch.tried.is_set()  # a request may be waiting for it
            if starting or watch.items or watch.waiting_owners or watch.type in self._owner_kinds:
                watch.used = now
            elif now - watch.used > IDLE_SECONDS:
                del self._watches[key]
                task.cancel()

    async def _follow(self, watch: Watch) -> None:
        # The cache may not have this kind, may evict it, or may meet an object that is too deep to decode.
        # Then the watch gets an informer of its own.
        if self._cache and (follower := self._cache.follow(watch.resource, watch.namespace, watch)):
            await _run(follower.run, follower.tried, watch)
        informer = Informer(self._cluster, watch.resource.path(watch.namespace), watch, prune=True)
        await _run(informer.run, informer.tried, watch)


async def _run(run: Callable[[], Awaitable[None]], tried: asyncio.Event, watch: Watch) -> None:
    async def pass_on() -> None:
        await tried.wait()
        watch.tried.set()

    async with Tasks() as tasks:
        tasks.spawn(pass_on(), "first list")
        await run()
