"""Audit events in Kubernetes' own format, at Metadata level, one to a line."""

import json
import os
import time
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import msgspec

from kubefront.config import AuditConfig, ConfigError
from kubefront.kube.exchange import Request
from kubefront.kube.status import readable
from kubefront.kube.user import User
from kubefront.runtime.lines import LineWriter
from kubefront.runtime.metrics import Metrics

MAX_USER_AGENT = 1024


class AuditLog:
    """Records every request, also those that no API server sees: cache hits and refusals."""

    def __init__(self, config: AuditConfig, metrics: Metrics) -> None:
        path = config.file
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ConfigError(f"audit.file: cannot write to {path}")
        self._lines = LineWriter("audit", AppendFile(path).write, metrics)
        self._user = lru_cache(1024)(_user)

    def record(self, request: Request, started_status: int | None = None) -> None:
        """Queue the event for a request that has ended, or for a long-running one whose answer has begun."""
        incoming, info = request.incoming, request.info
        peer, source = request.peer.address, request.source
        event = _Event(
            "audit.k8s.io/v1",
            "Metadata",
            request.audit_id,
            "ResponseComplete" if started_status is None else "ResponseStarted",
            incoming.target,
            info.verb,
            # As in the API server's log, a request that was not authenticated has an empty user.
            self._user(request.caller) if request.claimed else _User(),
            (peer,) if source == peer else (source, peer),
            {"metadata": {}, "code": started_status or incoming.status},
            _timestamp(request.started),
            _timestamp(time.time()),
            _Annotations(request.cluster, request.workspace, request.server, request.cache),
            request.headers.fields.get("user-agent", "")[:MAX_USER_AGENT].partition("\n")[0],
        )
        if info.is_resource:
            event.object_ref = _ObjectRef(
                info.resource, info.namespace, info.name, info.group, info.version, info.subresource
            )
        if request.user is not request.caller:
            event.impersonated_user = _user(request.user)
        self._lines.add(_encode(event))

    async def run(self) -> None:
        await self._lines.run()


class AppendFile:
    """Opens the file anew for each batch of lines, so it can be renamed, removed or truncated at any time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._torn = False

    def write(self, lines: bytes) -> None:
        """Blocks, and raises OSError. Other processes may append to the same file."""
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            # A full disk can cut a line short. Ending it keeps the next event readable.
            rest = memoryview(b"\n" + lines if self._torn and os.fstat(descriptor).st_size else lines)
            while rest:
                written = os.write(descriptor, rest)
                self._torn, rest = rest[written - 1] != ord("\n"), rest[written:]
        finally:
            os.close(descriptor)


class _User(msgspec.Struct, omit_defaults=True, gc=False):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}


class _ObjectRef(msgspec.Struct, omit_defaults=True, rename="camel", gc=False):
    resource: str = ""
    namespace: str = ""
    name: str = ""
    api_group: str = ""
    api_version: str = ""
    subresource: str = ""


class _Annotations(msgspec.Struct, omit_defaults=True, rename="kubefront/{}".format, gc=False):
    cluster: str = ""
    workspace: str = ""
    server: str = ""
    cache: str = ""


class _Event(msgspec.Struct, omit_defaults=True, rename="camel", tag_field="kind", tag="Event", gc=False):
    api_version: str
    level: str
    audit_id: str = msgspec.field(name="auditID")
    stage: str
    request_uri: str = msgspec.field(name="requestURI")
    verb: str
    user: _User
    source_ips: tuple[str, ...] = msgspec.field(name="sourceIPs")
    response_status: dict[str, object]
    request_received_timestamp: datetime
    stage_timestamp: datetime
    annotations: _Annotations
    user_agent: str = ""
    object_ref: _ObjectRef | None = None
    impersonated_user: _User | None = None


def _user(user: User) -> _User:
    return _User(user.name, user.uid, user.groups, dict(user.extra))


def _timestamp(seconds: float) -> datetime:
    """A whole second would be written without the six digits that Kubernetes insists on."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if moment.microsecond else moment.replace(microsecond=1)


def _encode(event: _Event) -> bytes:
    try:
        return msgspec.json.encode(event)
    except UnicodeEncodeError:
        # Bytes that are not UTF-8, in a header or a path, must not keep a request out of the log.
        text = json.dumps(msgspec.to_builtins(event), ensure_ascii=False, separators=(",", ":"))
        return readable(text).encode()
