"""Read-your-writes: turns each write that passes through into a barrier on the views that it touches.

The barrier is up before the client sees the answer. Most answers name the version to wait for. For the rest
the server is asked what became of the objects, unless the informer gets there first.
"""

import contextlib
from typing import NamedTuple

from kubefront.cache.barriers import Barrier
from kubefront.cache.view import View
from kubefront.cache.views import Views
from kubefront.client.cluster import Cluster
from kubefront.client.workqueue import WorkQueue
from kubefront.kube import protobuf as pb
from kubefront.kube.exchange import Handler, Request, Response
from kubefront.kube.info import RequestInfo
from kubefront.kube.meta import STATUS, deleted_uid, read_meta, read_type
from kubefront.kube.names import is_dns_label
from kubefront.kube.selectors import FieldSelector, Requirement
from kubefront.kube.watch import read_page
from kubefront.wire.errors import NotSent

WRITE_VERBS = frozenset({"create", "update", "patch", "delete", "deletecollection"})

# The informer's head start, which saves most questions.
ASK_AFTER_SECONDS = 0.02
MAX_ITEMS = 500
MAX_PARSED_BYTES = 8 << 20
# How the authorizer refuses, in JSON and protobuf alike. Admission, which may refuse halfway, does not.
_UNAUTHORIZED = b" cannot deletecollection resource "

# Resources whose writes change another resource.
_CHANGES = {
    ("", "bindings"): [("", "pods")],
    ("", "events"): [("", "events"), ("events.k8s.io", "events")],
    ("events.k8s.io", "events"): [("", "events"), ("events.k8s.io", "events")],
}


class _Question(NamedTuple):
    """What became of the objects behind a barrier."""

    barrier: Barrier
    views: tuple[View, ...]
    label_selector: str

    def __str__(self) -> str:
        return f"checking a write to {self.views[0].resource.path(self.barrier.namespace)}"


class Writes:
    def __init__(self, views: Views, cluster: Cluster) -> None:
        self._views = views
        self._cluster = cluster
        self._questions: WorkQueue[_Question] = WorkQueue("cache", max_delay=5, max_keys=10_000)

    async def run(self) -> None:
        await self._questions.run(self._ask, workers=4)

    async def track(self, request: Request, call_next: Handler) -> Response:
        info = request.info
        if _changes_nothing(request):
            return await call_next(request)
        if self._touched(info):
            request.headers.pop("accept-encoding")  # The answer is read here.
        try:
            response = await call_next(request)
            # Asked again, since a view may have begun to list in the meantime.
            if 200 <= response.status < 300 and self._touched(info):
                self._raise(info, _barrier_from(info, response, await response.read()))
            elif await _may_have_happened(info, response):
                self._raise(info, _unknown(info))
        except NotSent:
            raise
        except BaseException:
            self._raise(info, _unknown(info))  # It may have been carried out all the same.
            raise
        return response

    def _touched(self, info: RequestInfo) -> list[View]:
        kind = info.group, info.resource
        views = [view for changed in _CHANGES.get(kind, (kind,)) for view in self._views.of_kind(*changed)]
        return [view for view in views if not view.namespace or info.namespace in ("", view.namespace)]

    def _raise(self, info: RequestInfo, barrier: Barrier) -> None:
        views = self._touched(info)
        for view in views:
            view.hold(barrier)
        if views and (barrier.version is None or barrier.uids):
            # Only an answer that names objects proves that the server can read the selector.
            question = _Question(barrier, tuple(views), info.label_selector if barrier.uids else "")
            self._questions.add_after(question, ASK_AFTER_SECONDS)

    async def _ask(self, question: _Question) -> None:
        barrier = question.barrier
        views = [view for view in question.views if _waits_for(view, barrier)]
        if not views:
            return
        query = {"limit": str(MAX_ITEMS if barrier.uids else 1), "labelSelector": question.label_selector}
        if barrier.name:
            by_name = Requirement("metadata.name", "in", frozenset({barrier.name}))
            query["fieldSelector"] = str(FieldSelector((by_name,)))
        body = await self._cluster.list_metadata(views[0].resource.path(barrier.namespace), query)
        page = read_page(body, protobuf=False)
        survivors = [read_meta(bytes(item), protobuf=False) for item in page.items]
        barrier.revision = int(page.version)
        if survivors and (barrier.name or barrier.uids):
            barrier.version = max(barrier.version or 0, *(int(meta.resource_version) for meta in survivors))
            barrier.uids -= {meta.uid for meta in survivors}
        for view in views:
            view.announce()


def _waits_for(view: View, barrier: Barrier) -> bool:
    # A view whose list has failed will begin another, which is past the write.
    will_list = view.store is None and view.informer.error is not None
    return not view.closed and not will_list and barrier in view.open_barriers()


def _changes_nothing(request: Request) -> bool:
    info = request.info
    # A DELETE with a body ignores the dryRun in its query.
    dry_run = request.method != "DELETE" and "dryRun" in request.query
    nowhere = bool(info.namespace) and not is_dns_label(info.namespace)
    return dry_run or nowhere or info.long_running or info.subresource == "token" or request.explaining


async def _may_have_happened(info: RequestInfo, response: Response) -> bool:
    if response.status >= 500:
        return True
    # A delete-collection stops at the first object that it cannot delete, and keeps what it has done.
    if info.verb != "deletecollection" or response.status in (401, 429):
        return False
    # A caller with no right at all must not be able to hold back the reads of others.
    return response.status != 403 or _UNAUTHORIZED not in await response.read()


def _unknown(info: RequestInfo) -> Barrier:
    # A Namespace counts as its own namespace in a request, but not in a store.
    namespace = "" if (info.group, info.resource) == ("", "namespaces") else info.namespace
    return Barrier(namespace, info.name if info.name.isprintable() else "")  # It goes into a question.


def _barrier_from(info: RequestInfo, response: Response, body: bytes) -> Barrier:
    """The barrier for a write that succeeded. An answer that cannot be read leaves its effects unknown."""
    barrier = _unknown(info)
    if len(body) > MAX_PARSED_BYTES or "content-encoding" in response.headers:
        return barrier
    protobuf = body.startswith(pb.MAGIC)
    with contextlib.suppress(ValueError):
        api_version, kind = read_type(body, protobuf)
        if (api_version, kind) == STATUS:
            if info.verb == "delete" and (uid := deleted_uid(body, protobuf)):
                barrier.version, barrier.uids = 0, {uid}
        elif kind == "Table":
            pass  # It does not show whether the object is being deleted.
        elif info.verb == "deletecollection":
            items = read_page(body, protobuf).items
            if len(items) <= MAX_ITEMS:
                barrier.uids = {read_meta(bytes(item), protobuf).uid for item in items}
                barrier.version = 0
        else:
            meta = read_meta(body, protobuf)
            barrier.version = int(meta.resource_version)
            barrier.name = barrier.name or meta.name
            # The write that removes the last finalizer deletes the object, yet answers with its old version.
            if meta.deleting or info.verb == "delete":
                barrier.uids = {meta.uid}
    return barrier
