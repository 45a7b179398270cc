"""Starts watches for the kinds of an owner's dependents, and maps their events to reconciles."""

from collections import Counter
from typing import Protocol

from kubefront.cache import Cache
from kubefront.kube.meta import read_meta
from kubefront.kube.request import Handler, Request
from kubefront.kube.response import Response
from kubefront.operator.options import KindOptions, is_event
from kubefront.operator.own_writes import DELETED, ObjectVersion, OwnWrites
from kubefront.operator.watches import Change, Summary, Watches
from kubefront.operator.write_results import changes_objects, send_write
from kubefront.owners import OwnerId, OwnerKey, Placement, owner_of
from kubefront.owners.injection import InjectionMode
from kubefront.owners.ownership import NAME_ANNOTATION
from kubefront.upstream.catalog import Resource
from kubefront.upstream.cluster import Cluster


class KindController(Protocol):
    """The controller of one owner kind."""

    options: KindOptions

    def add(self, owner: OwnerKey) -> None:
        """Reconcile this owner soon."""

    def owner_seen(self, owner: OwnerKey, state: Summary | None) -> None:
        """The watch has a new state of this owner, whether or not it starts a reconcile."""

    async def record_place(self, place: Placement) -> None:
        """Record the place on the owner, so that its dependents there are deleted with it."""


class Dependents:
    """A stage that notes an owner's own writes, and starts a watch when an answer holds a dependent."""

    def __init__(self, cluster: Cluster, cache: Cache | None, namespaces: tuple[str, ...]) -> None:
        self._cluster = cluster
        self._kinds: dict[str, KindController] = {}
        self._resources: dict[str, Resource] = {}
        self._annotated: dict[OwnerKey, Counter[tuple[Resource, str]]] = {}
        self.watches = Watches(cluster, cache, namespaces, self._resources, self._changed)
        self.own_writes = OwnWrites(self._trigger)

    def register(self, owner_type: str, resource: Resource, kind: KindController) -> None:
        """Call this for every owner kind before any watch starts."""
        self._kinds[owner_type] = kind
        self._resources[owner_type] = resource

    def annotated(self, owner: OwnerKey) -> list[tuple[Resource, str]]:
        """The kinds and namespaces in which a watch sees dependents that this owner has by annotation."""
        return list(self._annotated.get(owner, ()))

    def injection_mode(self, owner: OwnerId) -> InjectionMode:
        kind = self._kinds.get(owner.key.type)
        return kind.options.inject if kind else "all"

    async def prepare(self, place: Placement) -> None:
        """Before a dependent is written, record its place if need be, and start the watch of its kind."""
        if kind := self._kinds.get(place.owner.key.type):
            if place.annotated and not is_event(place.resource):  # Events expire by themselves
                await kind.record_place(place)
            if "watch" in place.resource.verbs and kind.options.watches(place.resource):
                await self._watch(place.owner.key, place.resource, place.namespace)

    async def __call__(self, request: Request, call_next: Handler) -> Response:
        owner, info = owner_of(request), request.info
        kind = self._kinds.get(owner.key.type) if owner else None
        if owner is None or kind is None or not info.is_resource or info.long_running:
            return await call_next(request)
        if await changes_objects(request):
            response = await self._write(request, call_next, owner.key, kind.options)
            # Checked after the write, so that a watch which `prepare` started for it counts.
            resource = self._unwatched(request, owner, kind.options)
            if resource and await self._watch_if_owned(request, response, owner, resource):
                # The watch began after the write, and may have missed a change in between.
                self._trigger(owner.key)
            return response
        if request.method == "GET" and self._bypasses_cache(request, kind.options):
            accept = {"accept": request.headers.get("accept") or "*/*"}
            return await self._cluster.send("GET", request.target, accept)
        # Checked before the read, since another owner may start the watch while the answer is on its way.
        if request.method != "GET" or not (resource := self._unwatched(request, owner, kind.options)):
            return await call_next(request)
        request.headers.fields.pop("accept-encoding", None)
        response = await call_next(request)
        if await self._watch_if_owned(request, response, owner, resource):
            # Read again, or a change between the first answer and the start of the watch would be lost.
            return await call_next(request)
        return response

    async def _write(
        self, request: Request, call_next: Handler, owner: OwnerKey, options: KindOptions
    ) -> Response:
        if options.on_own_writes:
            return (await send_write(request, call_next))[0]
        with self.own_writes.writing(owner):
            response, written = await send_write(request, call_next)
            for meta in written:
                version = DELETED if request.method == "DELETE" else meta.resource_version
                self.own_writes.expect(owner, ObjectVersion(meta.uid, version))
        return response

    def _bypasses_cache(self, request: Request, options: KindOptions) -> bool:
        """The cache would start a watch of its own for any kind that is read."""
        if options.cache_ignored:
            return False
        info = request.info
        resource = self._cluster.catalog.get(info.group, info.version, info.resource)
        return resource is not None and options.ignores(resource)

    def _unwatched(self, request: Request, owner: OwnerId, options: KindOptions) -> Resource | None:
        """The kind that the request is about, if it could hold dependents and is not watched yet."""
        info = request.info
        resource = self._cluster.catalog.get(info.group, info.version, info.resource)
        if resource is None or info.subresource or "watch" not in resource.verbs:
            return None
        watch = self.watches.get(resource, info.namespace or owner.namespace)
        return resource if options.watches(resource) and not (watch and watch.synced.is_set()) else None

    async def _watch_if_owned(
        self, request: Request, response: Response, owner: OwnerId, resource: Resource
    ) -> bool:
        """Start the kind's watch if the answer names the owner, as after a restart. True if that worked."""
        if response.status >= 300 or request.method == "DELETE":
            return False
        # Searching the bytes works for every encoding, list and table. A false hit only costs a watch.
        body = await response.read()
        marks = [text.encode() for text in (NAME_ANNOTATION, *owner.annotations.values())]
        if owner.reference.uid.encode() not in body and not all(mark in body for mark in marks):
            return False
        return await self._watch(owner.key, resource, request.info.namespace or owner.namespace)

    async def _watch(self, owner: OwnerKey, resource: Resource, namespace: str) -> bool:
        """Whether the watch works. If not, the owner is reconciled once it does."""
        watch = self.watches.start(resource, namespace)
        await watch.started()
        if not watch.synced.is_set():
            watch.trigger_when_synced(owner, self._trigger)
        return watch.synced.is_set()

    def _trigger(self, owner: OwnerKey) -> None:
        self._kinds[owner.type].add(owner)

    def _changed(self, change: Change) -> None:
        watch, old, new = change.watch, change.old, change.new
        self._count_annotated(change)
        if kind := self._kinds.get(watch.type):
            self._owner_changed(kind, change)
        # The first list starts no reconcile: its objects are older than the request that began the watch.
        if watch.synced.is_set():
            for owner in {*(old.owners if old else ()), *(new.owners if new else ())}:
                options = self._kinds[owner.type].options
                if options.watches(watch.resource) and (old or options.on_creation):
                    self._trigger_unless_own(owner, change)

    def _owner_changed(self, kind: KindController, change: Change) -> None:
        owner, old, new = OwnerKey(change.watch.type, change.namespace, change.name), change.old, change.new
        kind.owner_seen(owner, new)
        if old is None or new is None or old.uid != new.uid or old.deleting != new.deleting:
            kind.add(owner)
        elif _edit_counts(kind.options, old, new):
            self._trigger_unless_own(owner, change)

    def _trigger_unless_own(self, owner: OwnerKey, change: Change) -> None:
        old, new = change.old, change.new
        if old and new and (old.uid, old.deleting, old.content) == (new.uid, new.deleting, new.content):
            options = self._kinds[owner.type].options
            status_counts = options.on_status_change and old.status != new.status
            managers_count = options.on_managed_fields and old.managers != new.managers
            if not (status_counts or managers_count):
                return
        is_itself = owner == (change.watch.type, change.namespace, change.name)
        if change.watch.listing:
            # A list shows only the last state, so the owner's write may hide someone else's change.
            self._trigger(owner)
        elif new and (is_itself or not new.deleting):
            self.own_writes.on_event(owner, ObjectVersion(new.uid, new.version))
        elif last := new or old:
            self.own_writes.on_event(owner, ObjectVersion(last.uid, DELETED), gone=new is None)

    def _count_annotated(self, change: Change) -> None:
        place = change.watch.resource, change.namespace
        for seen, step in ((change.new, 1), (change.old, -1)):
            if seen and seen.annotated:
                counts = self._annotated.setdefault(seen.annotated, Counter())
                counts[place] += step
                if not counts[place]:
                    del counts[place]
                if not counts:
                    del self._annotated[seen.annotated]


def _edit_counts(options: KindOptions, old: Summary, new: Summary) -> bool:
    if options.owner_changed is None:
        return True
    before, after = (read_meta(state.raw, protobuf=False) for state in (old, new))
    if options.labels and options.labels.matches(before.labels) != options.labels.matches(after.labels):
        return True
    return bool(options.owner_changed(before, after))
