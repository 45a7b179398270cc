"""Audit events in Kubernetes' own format, at Metadata level, one to a line."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from kubefront.config import AuditConfig, ConfigError
from kubefront.kube.exchange import Request
from kubefront.kube.info import RequestInfo
from kubefront.kube.status import StatusError, readable
from kubefront.kube.user import User
from kubefront.runtime.lines import LineWriter
from kubefront.runtime.metrics import Metrics

# What stands for the status of a request whose client left before any answer.
CLIENT_LEFT = 499
MAX_USER_AGENT = 1024


class AuditLog:
    """Records every request, also those that no API server sees: cache hits and refusals."""

    def __init__(self, config: AuditConfig, metrics: Metrics) -> None:
        path = config.file
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ConfigError(f"audit.file: cannot write to {path}")
        self._lines = LineWriter("audit", AppendFile(path).write, metrics)

    def record(self, request: Request, started_status: int | None = None) -> None:
        """Queue the event for a request that has ended, or for a long-running one whose answer has begun."""
        self._lines.add(_encode(_event(request, started_status)))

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


def _event(request: Request, started_status: int | None) -> dict[str, Any]:
    info = _info(request)
    peer = request.peer.address
    event: dict[str, Any] = {
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "level": "Metadata",
        "auditID": request.audit_id,
        "stage": "ResponseComplete" if started_status is None else "ResponseStarted",
        "requestURI": request.incoming.target,
        "verb": info.verb,
        # As in the API server's log, a request that was not authenticated has an empty user.
        "user": _user(request.caller) if request.claimed else {},
        "sourceIPs": [peer] if request.source == peer else [request.source, peer],
        "responseStatus": {"metadata": {}, "code": started_status or request.status or CLIENT_LEFT},
        "requestReceivedTimestamp": _timestamp(request.started),
        "stageTimestamp": _timestamp(time.time()),
    }
    if request.user is not request.caller:
        event["impersonatedUser"] = _user(request.user)
    if agent := request.headers.get("user-agent"):
        event["userAgent"] = agent[:MAX_USER_AGENT]
    if info.is_resource:
        event["objectRef"] = _present(
            resource=info.resource,
            namespace=info.namespace,
            name=info.name,
            apiGroup=info.group,
            apiVersion=info.version,
            subresource=info.subresource,
        )
    notes = _present(
        cluster=request.cluster, workspace=request.workspace, server=request.server, cache=request.cache
    )
    event["annotations"] = {f"kubefront/{key}": value for key, value in notes.items()}
    return event


def _info(request: Request) -> RequestInfo:
    try:
        return request.info
    except StatusError:
        return RequestInfo(verb=request.method.lower())


def _user(user: User) -> dict[str, Any]:
    return _present(username=user.name, uid=user.uid, groups=user.groups, extra=dict(user.extra))


def _present(**members: object) -> dict[str, Any]:
    return {key: value for key, value in members.items() if value}


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _encode(event: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(event)
    except UnicodeEncodeError:
        # Bytes that are not UTF-8, in a header or a path, must not keep a request out of the log.
        return readable(json.dumps(event, ensure_ascii=False, separators=(",", ":"))).encode()
