"""Decides which bodies an event may hold, and puts them in the form that it holds them in."""

import msgspec

from kubefront.kube.info import RequestInfo
from kubefront.kube.writes import REVIEW_GROUPS

MAX_OBJECT_BYTES = 256 << 10

# The values of the annotation `kubefront/body-omitted`.
SENSITIVE = "sensitive"
UNKNOWN_RESOURCE = "unknown resource"
STREAM = "stream"
NOT_JSON = "not JSON"
TOO_LARGE = "too large"
INCOMPLETE = "incomplete"
BACKLOG = "backlog"

_SENSITIVE_KINDS = frozenset({"Secret", "SecretList", "TokenRequest", "TokenReview"})
_Members = dict[str, msgspec.Raw]


class BodyOmitted(Exception):
    """The event stays at Metadata level. The argument says why."""


class _Typed(msgspec.Struct):
    kind: object = ""


def why_never_recorded(info: RequestInfo) -> str:
    """Why no body of this request is recorded, whatever it holds, or ""."""
    resource = info.resource.partition(":")[0]  # across kcp's workspaces, a hash follows the name
    if (
        resource == "secrets"
        or resource.endswith(("tokens", "reviews", "tokenrequests", "credentialrequests"))
        or info.subresource == "token"
        or info.group in REVIEW_GROUPS
    ):
        return SENSITIVE
    return STREAM if info.long_running else ""


def as_object(body: bytes, omit_managed_fields: bool) -> bytes:
    """The body as JSON on one line. Raises `BodyOmitted`.

    The content decides and not its media type, since clients send a server-side apply as JSON called YAML.
    """
    if len(body) > MAX_OBJECT_BYTES:
        raise BodyOmitted(TOO_LARGE)
    try:
        body.decode()
        line = msgspec.json.format(body, indent=-1)
        if not line.startswith(b"{"):
            return line  # a JSON patch
        # A Secret that was sent to the wrong path is refused there, and is a Secret all the same.
        kind = str(msgspec.json.decode(line, type=_Typed).kind)
        if kind in _SENSITIVE_KINDS or (kind == "List" and b'"kind":"Secret"' in line):
            raise BodyOmitted(SENSITIVE)
        return _without_managed_fields(line) if omit_managed_fields else line
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise BodyOmitted(NOT_JSON) from None


def _without_managed_fields(line: bytes) -> bytes:
    """For an object, a list or a Table. All other values keep their exact text."""
    if b'"managedFields"' not in line:
        return line
    top = _members(line)
    kind = bytes(top.get("kind", b""))
    if kind == b'"Table"' and "rows" in top:
        rows = [_members(row) for row in msgspec.json.decode(top["rows"], type=list[msgspec.Raw])]
        for row in rows:
            if "object" in row:
                row["object"] = _cleaned(row["object"])
        top["rows"] = msgspec.Raw(msgspec.json.encode(rows))
    elif kind.endswith(b'List"') and bytes(top.get("items", b"")).startswith(b"["):
        items = msgspec.json.decode(top["items"], type=list[msgspec.Raw])
        top["items"] = msgspec.Raw(msgspec.json.encode([_cleaned(item) for item in items]))
    return bytes(_cleaned(msgspec.Raw(msgspec.json.encode(top))))


def _cleaned(raw: msgspec.Raw) -> msgspec.Raw:
    members = _members(raw)
    metadata = _members(members.get("metadata", b""))
    if metadata.pop("managedFields", None) is None:
        return raw
    return msgspec.Raw(msgspec.json.encode({**members, "metadata": metadata}))


def _members(raw: bytes | msgspec.Raw) -> _Members:
    """Empty for anything but an object."""
    return msgspec.json.decode(raw, type=_Members) if bytes(raw).startswith(b"{") else {}
