"""Makes the events of each request, also of those that no API server sees: cache hits and refusals."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import cast

from kubefront.kube.dry_run import is_dry_run, is_dry_run_eviction
from kubefront.kube.info import RequestInfo
from kubefront.kube.outcome import CLIENT_LEFT
from kubefront.kube.request import MAX_BODY_BYTES, Handler, Request
from kubefront.kube.response import Response
from kubefront.kube.user import ANONYMOUS
from kubefront.kube.writes import REVIEW_GROUPS
from kubefront.observe.audit import objects
from kubefront.observe.audit.capture import AnswerCopy, read_request
from kubefront.observe.audit.event import (
    Annotations,
    Event,
    ObjectRef,
    UserInfo,
    encode,
    timestamp,
    truncate,
    user_info,
    with_objects,
)
from kubefront.observe.audit.names import name_in_answer, name_in_request
from kubefront.observe.audit.objects import MAX_OBJECT_BYTES, BodyOmitted, as_object, why_never_recorded
from kubefront.observe.audit.policy import WITHOUT_POLICY, AuditPolicy, Treatment
from kubefront.observe.failures import as_answer
from kubefront.observe.subject import subject_of
from kubefront.runtime.line_writer import LineWriter

MAX_USER_AGENT = 1024
# How far above or below its usual size the buffer may be filled by each class of event. Events that any
# caller can cause in bulk get less room, so that they cannot crowd out the events of writes.
OBJECTS_RESERVE = -(10 << 20)
UNAUTHENTICATED_RESERVE = -(8 << 20)
POSSIBLE_WRITE_RESERVE = 8 << 20
WRITE_RESERVE = 24 << 20

_READ_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
_WITH_BODIES = ("Request", "RequestResponse")
# Only a server that has read the body as an object of that resource gives these.
_OBJECT_WAS_READ = frozenset({200, 201, 202, 409, 422})


@dataclass(slots=True)
class _Seen:
    """What is known of a request between its events. It is kept in `Outcome.audit`."""

    treatment: Treatment
    info: RequestInfo  # as the caller asked, before any filter
    request_body: bytes | None = None
    omitted: str = objects.INCOMPLETE  # why `request_body` is None
    answer: AnswerCopy | None = None


class AuditLog:
    """As a stage it copies the bodies that events need. `Observe` calls `record`.

    `is_served` says whether the discovery of a cluster lists the resource that a request names.
    """

    def __init__(
        self,
        lines: LineWriter,
        policy: AuditPolicy | None = None,
        is_served: Callable[[str, RequestInfo], bool] = lambda cluster, info: False,
    ) -> None:
        self._lines = lines
        self._policy = policy
        self._is_served = is_served

    def __call__(self, request: Request, call_next: Handler) -> Awaitable[Response]:
        if (self._policy is None and request.method == "GET") or request.derived or request.explaining:
            return call_next(request)
        seen = self._begin(request)
        info, level = seen.info, seen.treatment.level
        if level == "None" or info.long_running or not info.is_resource:
            return call_next(request)
        recorded = level in _WITH_BODIES and not why_never_recorded(info)
        # Any level needs the name of a created object, and the dry run in the options of a delete.
        if not (
            recorded or _creates_object(info) or request.method == "DELETE" or info.subresource == "eviction"
        ):
            return call_next(request)
        return self._copy_bodies(request, call_next, seen, recorded and level == "RequestResponse")

    async def _copy_bodies(
        self, request: Request, call_next: Handler, seen: _Seen, answer_is_recorded: bool
    ) -> Response:
        seen.request_body = await read_request(request, MAX_OBJECT_BYTES)
        seen.omitted = objects.TOO_LARGE
        response = await as_answer(request, call_next)
        if _creates_object(seen.info) and response.status < 300:
            seen.answer = AnswerCopy(request, response, MAX_BODY_BYTES)
        elif answer_is_recorded and not request.info.long_running:
            seen.answer = AnswerCopy(request, response, MAX_OBJECT_BYTES)
        return response

    def record(self, request: Request, started_status: int | None = None) -> None:
        """Queue the event for a request that has ended, or for a long-running one whose answer has begun."""
        seen = cast("_Seen | None", request.outcome.audit)
        if seen is None and self._policy is not None:
            seen = self._begin(request)  # it was refused before it came to the stage
        stage = "ResponseComplete" if started_status is None else "ResponseStarted"
        self._write(request, seen, stage, started_status or request.outcome.status)

    def _begin(self, request: Request) -> _Seen:
        info, identity = subject_of(request), request.identity
        if self._policy is None:
            request.outcome.audit = seen = _Seen(WITHOUT_POLICY, info)
            return seen
        treatment = self._policy.decide(identity.caller if identity.claimed else None, info)
        request.outcome.audit = seen = _Seen(treatment, info)
        if identity.claimed:  # as on the API server, a failed login has one event
            self._write(request, seen, "RequestReceived", 0)
        return seen

    def _write(self, request: Request, seen: _Seen | None, stage: str, status: int) -> None:
        if seen is not None and (seen.treatment.level == "None" or stage in seen.treatment.omit_stages):
            return
        event = _event(request, stage, status)
        dry_run = request.method not in _READ_METHODS and (
            is_dry_run(request) or is_dry_run_eviction(request)
        )
        if dry_run:
            event.annotations.dry_run = "true"
        bodies = None if seen is None else self._add_seen(event, request, seen)
        reserve = _reserve(request, status, dry_run)
        if reserve < 0 or (reserve > 0 and not self._lines.has_room()):
            truncate(event)
        self._lines.add(with_objects(encode(event), bodies) if bodies else encode(event), reserve)

    def _add_seen(self, event: Event, request: Request, seen: _Seen) -> dict[str, bytes] | None:
        """Completes the event, and returns the bodies that go with it."""
        if event.object_ref is not None and _creates_object(seen.info):
            event.object_ref.name = _created_name(seen)
        if seen.treatment.level not in _WITH_BODIES:
            return None
        try:
            bodies = self._bodies(request, seen, event.stage)
        except BodyOmitted as omitted:
            event.annotations.body_omitted = str(omitted)
            return None
        event.level = seen.treatment.level
        return bodies

    def _bodies(self, request: Request, seen: _Seen, stage: str) -> dict[str, bytes]:
        """Raises `BodyOmitted`."""
        # A filter may have turned the request into another.
        if why := why_never_recorded(seen.info) or why_never_recorded(request.info):
            raise BodyOmitted(why)
        if stage != "ResponseComplete" or not seen.info.is_resource:
            return {}
        if seen.request_body is None:
            raise BodyOmitted(seen.omitted)
        if not self._lines.has_room(OBJECTS_RESERVE):
            raise BodyOmitted(objects.BACKLOG)
        found = {"requestObject": seen.request_body}
        if seen.treatment.level == "RequestResponse" and seen.answer is not None:
            if (answer := seen.answer.body()) is None:
                raise BodyOmitted(objects.TOO_LARGE if seen.answer.too_large else objects.INCOMPLETE)
            found["responseObject"] = answer
        omit_managed_fields = seen.treatment.omit_managed_fields
        bodies = {key: as_object(body, omit_managed_fields) for key, body in found.items() if body}
        # A patch has no `kind`, so nothing shows that one for a misspelt resource was meant for a Secret.
        if seen.request_body and not (
            request.outcome.status in _OBJECT_WAS_READ or self._is_served(request.cluster, seen.info)
        ):
            raise BodyOmitted(objects.UNKNOWN_RESOURCE)
        return bodies


def _event(request: Request, stage: str, status: int) -> Event:
    """The event at Metadata level. `status` is zero while there is no answer."""
    identity, info, outcome = request.identity, request.info, request.outcome
    peer, source = request.peer.address, request.source
    if not info.is_resource:
        info = subject_of(request)
    event = Event(
        "audit.k8s.io/v1",
        "Metadata",
        request.audit_id,
        stage,
        request.incoming.target,
        info.verb,
        # As in the API server's log, a request that was not authenticated has an empty user.
        user_info(identity.caller) if identity.claimed else UserInfo(),
        (peer,) if source == peer else (source, peer),
        timestamp(request.started),
        timestamp(time.time() if status else request.started),
        Annotations(request.cluster, request.workspace, outcome.server, outcome.cache),
        request.headers.fields.get("user-agent", "")[:MAX_USER_AGENT].partition("\n")[0],
        {"metadata": {}, "code": status} if status else None,
    )
    if info.is_resource:
        event.object_ref = ObjectRef(
            info.resource, info.namespace, info.name, info.group, info.version, info.subresource
        )
    if identity.user is not identity.caller:
        event.impersonated_user = user_info(identity.user)
    if info.long_running:
        event.annotations.recording = outcome.recording
        event.annotations.recording_error = outcome.recording_error
    return event


def _creates_object(info: RequestInfo) -> bool:
    """Whether the request creates an object that its path does not name."""
    return info.verb == "create" and not info.name and info.group not in REVIEW_GROUPS


def _created_name(seen: _Seen) -> str:
    """The answer has the last word, since the server may generate the name."""
    answer = seen.answer and seen.answer.body()
    if answer and seen.answer and (name := name_in_answer(answer, seen.answer.content_type)):
        return name
    return name_in_request(seen.request_body or b"")


def _reserve(request: Request, status: int, dry_run: bool) -> int:
    """The buffer room for this request's event: the likelier it changed something, the more."""
    info = request.info
    if not request.identity.claimed:
        return UNAUTHENTICATED_RESERVE
    if status == 101:  # such as an exec, which may be a GET
        return WRITE_RESERVE
    if status and request.method not in _READ_METHODS and info.group not in REVIEW_GROUPS:
        if status < 400 and not dry_run:
            return WRITE_RESERVE
        # A delete-collection can fail halfway.
        if status < 400 or status >= CLIENT_LEFT or info.verb == "deletecollection":
            return POSSIBLE_WRITE_RESERVE
    return UNAUTHENTICATED_RESERVE if request.identity.caller == ANONYMOUS else 0
