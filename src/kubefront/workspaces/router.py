"""Chooses the mapping, the workspace and the server for a request's path."""

from collections.abc import Sequence

import msgspec

from kubefront.kube.paths import decode_path, encode_path, percent_decode
from kubefront.kube.status import StatusError
from kubefront.wire.origin import Origin
from kubefront.workspaces.backend import Backend
from kubefront.workspaces.index import Index, Location, Unresolved
from kubefront.workspaces.mounts import check_mount
from kubefront.workspaces.paths import API_ROOT, after_segments

WILDCARD = "*"


class Route(msgspec.Struct, frozen=True, gc=False):
    """Chosen once, so that authentication, policy and forwarding cannot disagree about the workspace."""

    backend: Backend
    origin: Origin
    prefix: str  # goes before the request's path
    location: Location | None
    workspace: str
    raw_path: str  # within the workspace
    mounted: str = ""  # the workspace that a mount's URL names, as it is spelt there


class Router:
    """Without an `index`, a workspace is known only as the client spelt it.

    With `guarded`, a path that a policy could read in two ways is refused.
    """

    def __init__(self, backends: Sequence[Backend], index: Index | None, guarded: bool) -> None:
        self._backends = sorted(backends, key=lambda backend: backend.pattern.rank)
        self._index = index
        self._guarded = guarded

    def route(self, path: str, raw_path: str) -> Route:
        """Raises Unresolved, or a StatusError if no mapping matches or a mount is refused."""
        segments = path[1:].split("/")
        backend = self._backend_for(segments)
        origin, at = backend.origin, backend.pattern.workspace_at(segments)
        if at is None:
            assert origin is not None  # the shards' pattern always holds a workspace
            prefix, rest = _split(segments, raw_path, backend.pattern.api_at(segments))
            return Route(backend, origin, prefix, None, "", rest)
        if origin is None:
            rest = after_segments(raw_path, at + 1)
            if "%" in raw_path and "%2f" in raw_path.split("/", 3)[2].lower():
                raise Unresolved("malformed", rest)  # to kcp, an escaped slash is part of the name
            location = self._resolve(segments[at], rest)
            if location.shard is None:
                return self._through_mount(location, rest)
            return Route(
                backend, location.origin, f"/clusters/{location.name}", location, location.name, rest
            )
        prefix, rest = _split(segments, raw_path, at + 1)
        if self._guarded and API_ROOT.search(prefix):
            raise Unresolved("malformed", rest)  # to the backend, this `clusters` may be part of an API path
        if segments[at] == WILDCARD or self._index is None:
            return Route(backend, origin, prefix, None, segments[at], rest)
        location = self._resolve(segments[at], rest)
        if location.shard:
            return Route(backend, origin, prefix, location, location.name, rest)
        # The backend follows a mount itself, to wherever its own mappings lead.
        self._check_mount(location.origin.prefix, rest)
        return Route(backend, origin, prefix, location, location.name, rest, _named_in(location.origin))

    def _through_mount(self, mount: Location, rest: str) -> Route:
        """The path of a mount's URL is matched against the mappings. Only the shards' one uses its host."""
        url = mount.origin
        raw_path = url.prefix + rest
        segments = decode_path(raw_path)[1:].split("/")
        backend = self._backend_for(segments, "no mapping has the path of this mount's URL")
        if backend.origin is None and not url.secure:
            # Only TLS with the mapping's CA limits the hosts that an object can send callers to.
            raise StatusError(502, "this mount's URL is not https")
        origin = backend.origin or url._replace(url=url.url.removesuffix(url.prefix), prefix="")
        at = backend.pattern.workspace_at(segments)
        prefix, mounted = url.prefix, ""
        before_api = API_ROOT.split(percent_decode(prefix), maxsplit=1)[0]
        if at is not None and at <= before_api.count("/"):
            (prefix, rest), mounted = _split(segments, raw_path, at + 1), segments[at]
        self._check_mount(prefix, rest)
        return Route(backend, origin, prefix, mount, mount.name, rest, mounted)

    def _check_mount(self, prefix: str, rest: str) -> None:
        assert self._index is not None
        check_mount(prefix, rest, self._index, self._guarded)

    def _backend_for(
        self, segments: list[str], refusal: str = "no mapping has this path; a workspace is at /clusters/PATH"
    ) -> Backend:
        for backend in self._backends:
            if backend.pattern.matches(segments):
                return backend
        raise StatusError(404, refusal)

    def _resolve(self, workspace: str, raw_path: str) -> Location:
        assert self._index is not None
        try:
            return self._index.resolve(workspace)
        except Unresolved as error:
            raise Unresolved(error.reason, raw_path) from None


def _split(segments: list[str], raw_path: str, count: int) -> tuple[str, str]:
    """The first `count` segments, and the raw path after them."""
    if not count:
        return "", raw_path
    return encode_path("/" + "/".join(segments[:count])), after_segments(raw_path, count)


def _named_in(url: Origin) -> str:
    """The workspace at the end of a URL's path, `*` if the path leaves it open, or "" if it names none."""
    _, found, rest = f"{percent_decode(url.prefix)}/".partition("/clusters/")
    if not found:
        return ""
    return rest[:-1] if rest.count("/") == 1 else WILDCARD
