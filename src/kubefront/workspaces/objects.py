"""Reads the fields of kcp's objects that the index needs. Each reader raises on a malformed object."""

import functools

import msgspec

from kubefront.informer.mirror import Item
from kubefront.kube.workspace_names import is_name, is_path
from kubefront.wire.origin import Origin
from kubefront.workspaces.paths import home_cluster


class WorkspaceTarget(msgspec.Struct, frozen=True, gc=False):
    """Where a Workspace leads: to a logical cluster, or to a mount."""

    cluster: str = ""
    mount: Origin | None = None
    unavailable: bool = False


class LogicalCluster(msgspec.Struct, frozen=True, gc=False):
    kind: str  # its WorkspaceType, or ""
    home: str  # `user:NAME` if it is that user's home workspace, or ""


class _Named(msgspec.Struct):
    name: str


class _Spec(msgspec.Struct, gc=False):
    """No two of the kinds give one key different meanings, so one decoder serves them all."""

    base_url: str = msgspec.field(name="baseURL", default="")
    cluster: str = ""
    mount: dict[str, object] | None = None
    url: str = msgspec.field(name="URL", default="")
    authentication: tuple[_Named, ...] | None = msgspec.field(
        name="authenticationConfigurations", default=None
    )
    jwt: msgspec.Raw = msgspec.Raw(b"[]")


class _Status(msgspec.Struct, gc=False):
    phase: str = ""


class _Object(msgspec.Struct, gc=False):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def cluster_of(item: Item) -> str:
    """The logical cluster that an object lives in."""
    cluster = item.meta.annotations.get("kcp.io/cluster", "")
    if not is_path(cluster):
        raise ValueError("its annotation kcp.io/cluster is missing or malformed")
    return cluster


def cluster_and_name(item: Item) -> str:
    return f"{cluster_of(item)}:{item.meta.name}"


def type_name(item: Item) -> str:
    """A WorkspaceType's name as LogicalClusters spell it."""
    return f"{item.meta.annotations.get('kcp.io/path') or cluster_of(item)}:{item.meta.name}"


def read_shard(item: Item) -> Origin:
    return shard_origin(_decode(item.raw).spec.base_url)


def shard_origin(base_url: str) -> Origin:
    # Tokens are sent there. Only TLS with the mapping's CA limits the hosts that an object can name.
    if not base_url.startswith("https://"):
        raise ValueError("spec.baseURL is not an https URL")
    return Origin.parse(base_url)


def read_logical_cluster(item: Item) -> LogicalCluster:
    annotations = item.meta.annotations
    path = annotations.get("kcp.io/path", "")
    # A home's name is a hash of its user's, so this annotation need not be trusted.
    is_home = path.startswith("user:") and home_cluster(path.removeprefix("user:")) == cluster_of(item)
    return _logical_cluster(annotations.get("internal.tenancy.kcp.io/type", ""), path if is_home else "")


# Most logical clusters share one of a few values.
_logical_cluster = functools.lru_cache(1024)(LogicalCluster)


def read_workspace(item: Item) -> WorkspaceTarget | None:
    """None while it has neither a logical cluster nor a mount."""
    workspace = _decode(item.raw)
    spec, phase = workspace.spec, workspace.status.phase
    unavailable = phase == "Unavailable"
    if phase == "Scheduling":
        return None
    if spec.cluster:
        if not is_name(spec.cluster):
            raise ValueError("spec.cluster is not the name of a logical cluster")
        return WorkspaceTarget(spec.cluster, None, unavailable)
    if spec.mount is not None and spec.url:
        if "?" in spec.url:  # a shard that follows the mount would add it to each request, unjudged
            raise ValueError("spec.URL has a query")
        return WorkspaceTarget("", Origin.parse(spec.url), unavailable)
    return None


def read_workspace_type(item: Item) -> tuple[str, ...]:
    """The keys of its WorkspaceAuthenticationConfigurations, which live in its own logical cluster."""
    return tuple(f"{cluster_of(item)}:{entry.name}" for entry in _decode(item.raw).spec.authentication or ())


def read_authentication(item: Item) -> bytes:
    """Its issuers as JSON. They are compiled when the first token arrives."""
    return bytes(_decode(item.raw).spec.jwt)
