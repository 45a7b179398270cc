"""Refuses a mount that would make the server read another request than the one that is judged.

Policy, filters and the audit log see the path after the workspace. Whoever owns a mount chooses what goes
before that path, so a URL that ends in `/api/v1` would turn a harmless `/secrets` into a list of Secrets.
"""

import re

from kubefront.kube.info import request_info
from kubefront.kube.paths import decode_path, percent_decode
from kubefront.kube.query import Query
from kubefront.kube.status import StatusError
from kubefront.workspaces.index import Index, Unresolved
from kubefront.workspaces.paths import API_ROOT, SECOND_PREFIX

MAX_CHAIN = 8

_NAMED = re.compile(r"(?<=/clusters/)[^/]+")


def check_mount(prefix: str, rest: str, index: Index, guarded: bool) -> None:
    """`prefix` is the raw path that the mount puts before `rest`. Raises StatusError or Unresolved.

    A shard follows a mount by itself, so each further mount that a URL names is checked too.
    """
    if SECOND_PREFIX.match(percent_decode(rest)):
        raise StatusError(403, "through a mount, an API path must come right after the workspace")
    prefixes = [prefix]
    for raw in prefixes:
        path = decode_path(raw or "/").rstrip("/")
        _check_path(path, guarded)
        for name in _NAMED.findall(path):
            if (further := _mount_prefix(name, index, guarded)) is not None:
                prefixes.append(further)
            if len(prefixes) > MAX_CHAIN:
                raise StatusError(403, f"this mount leads through more than {MAX_CHAIN} mounts")


def _check_path(path: str, guarded: bool) -> None:
    if path.endswith("/clusters"):
        raise StatusError(403, "this mount's URL ends before the name of a workspace")
    for root in API_ROOT.finditer(path):
        # Behind `proxy` is another server, with API paths of its own. A rule could mean either request.
        if guarded or not _is_proxy(path[root.start() :]):
            raise StatusError(403, "this mount's URL ends inside an API path")


def _is_proxy(api_path: str) -> bool:
    """Whether it ends in the `proxy` of one object, and not in an object of that name."""
    return api_path.endswith("/proxy") and request_info("GET", api_path, Query("")).subresource != ""


def _mount_prefix(name: str, index: Index, guarded: bool) -> str | None:
    """The path of the URL of the mount with this name, or None if it is no mount."""
    try:
        location = index.resolve(name)
    except Unresolved as error:
        # Only a path with a parent can be a mount, and a shard may know one that the index lacks.
        if not guarded or ":" not in name or name.startswith("system:"):
            return None
        if error.reason in ("not_synced", "unavailable"):
            raise
        raise StatusError(403, "this mount's URL names a workspace that the gateway does not know") from None
    return None if location.shard else location.origin.prefix
