"""Home workspaces, and the parts of a request that name a workspace."""

import base64
import hashlib
import re
import string

import msgspec

# Where an API path may begin. Before `/clusters/`, `api` is a name, such as an APIExport's.
API_ROOT = re.compile(r"/apis?(?=/|\Z)(?!/clusters/)")
# A path within a workspace that could name another, or that has a resource's path further in.
# In an API path, `clusters` and `api` are only names.
SECOND_PREFIX = re.compile(
    r"/services/|(?!/api/v1/|/apis/(?!clusters/)[^/]+/[^/]+/).*/(?:clusters/|(?:api|apis/[^/]+)/[^/]+/.)",
    re.DOTALL,
)

_SLASH = re.compile("/|%2[Ff]")
_BASE36 = string.digits + string.ascii_lowercase


def home_cluster(user: str) -> str:
    """The logical cluster that `user:NAME` stands for."""
    digest = hashlib.sha224(user.encode()).digest()[:8]
    number, digits = int.from_bytes(digest), ""
    while number:
        number, digit = divmod(number, 36)
        digits = _BASE36[digit] + digits
    return "0" * (len(digest) - len(digest.lstrip(b"\0"))) + digits


def after_segments(raw_path: str, count: int) -> str:
    """What follows the first `count` segments, still escaped as the client wrote it.

    An escaped slash ends a segment too, since that is how the backend will read it.
    """
    parts = _SLASH.split(raw_path, count + 1) if "%" in raw_path else raw_path.split("/", count + 1)
    return "/" + parts[-1] if len(parts) > count + 1 else "/"


class _BoundClaims(msgspec.Struct, rename="camel"):
    cluster_name: str = ""


class _Claims(msgspec.Struct):
    bound: _BoundClaims | None = msgspec.field(name="kubernetes.io", default=None)
    legacy: str = msgspec.field(name="kubernetes.io/serviceaccount/clusterName", default="")


_decode_claims = msgspec.json.Decoder(_Claims).decode


def service_account_cluster(authorization: str) -> str:
    """The logical cluster that a service account's token names, or "".

    The token is not verified, so this only says where to send it.
    """
    parts = authorization.split(".")
    if len(parts) != 3 or not authorization.startswith("Bearer "):
        return ""
    try:
        claims = _decode_claims(base64.urlsafe_b64decode(parts[1] + "=="))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return ""
    return (claims.bound and claims.bound.cluster_name) or claims.legacy
