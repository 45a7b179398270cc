"""A stand-in for kcp, which cannot be installed: real API servers that hold its kinds, behind a shim.

The shim takes `/clusters/NAME` off a path and insists on the identity after a wildcard's resource. The
kinds are namespaced, with a namespace for each logical cluster, so that objects can share names as in kcp.
All else that a shard holds is common to its logical clusters.
"""

import re

import yaml

from tests.support import FaultyUpstream, eventually, unique

IDENTITY = "5fdf7c7aaf407fd1594566869803f565bb84d22156cef5c445d2ee13ac2cfca6"
GROUPS = {
    "Shard": "core.kcp.io",
    "LogicalCluster": "core.kcp.io",
    "APIExport": "apis.kcp.io",
    "Workspace": "tenancy.kcp.io",
    "WorkspaceType": "tenancy.kcp.io",
    "WorkspaceAuthenticationConfiguration": "tenancy.kcp.io",
}
ROOT_KINDS = ("Shard", "APIExport")


def collection(kind, cluster=""):
    return f"/apis/{GROUPS[kind]}/v1alpha1{cluster and f'/namespaces/{cluster}'}/{kind.lower()}s"


def install_kinds(plane):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind, group in GROUPS.items():
        spec = {
            "group": group,
            "scope": "Cluster" if kind in ROOT_KINDS else "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{kind.lower()}s.{group}"}, "spec": spec}
        plane.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    client = plane.client()
    eventually(lambda: all(client.get(collection(kind)).is_success for kind in GROUPS))


class Shard(FaultyUpstream):
    """The shim before `plane`. Like all shards of one kcp, it uses the authorities of `root`."""

    def __init__(self, plane, root):
        super().__init__(plane, certificate=root.ca.server(), default=self._serve)
        self._tls.load_verify_locations(root.ca.cert)
        self._tls.load_verify_locations(root.front_proxy_ca.cert)
        self._client = plane.client()

    def _serve(self, call):
        found = re.fullmatch(r"/clusters/([^/]+)(/.*)", call.target)
        if not found:
            return call.fail(404, "no logical cluster in the path")
        cluster, call.target = found.groups()
        if cluster == "*" and "/tenancy.kcp.io/" in call.target:
            if f":{IDENTITY}" not in call.target:
                return call.fail(404, "no identity")
            call.target = call.target.replace(f":{IDENTITY}", "")
        return call.relay()

    def put(self, kind, cluster, name, annotations=None, **body):
        """Create or replace an object in a logical cluster."""
        namespace = "" if kind in ROOT_KINDS else cluster
        if namespace:
            self._client.post("/api/v1/namespaces", json={"metadata": {"name": namespace}})
        metadata = {"name": name, "annotations": {"kcp.io/cluster": cluster, **(annotations or {})}}
        self._client.patch(
            f"{collection(kind, namespace)}/{name}?fieldManager=test&force=true",
            json={"apiVersion": f"{GROUPS[kind]}/v1alpha1", "kind": kind, "metadata": metadata, **body},
            headers={"Content-Type": "application/apply-patch+yaml"},
        ).raise_for_status()

    def delete(self, kind, cluster, name):
        self.plane.request("DELETE", f"{collection(kind, '' if kind in ROOT_KINDS else cluster)}/{name}")

    def add_cluster(self, name=None, kind="root:universal"):
        name = name or unique("lc")
        self.put("LogicalCluster", name, "cluster", {"internal.tenancy.kcp.io/type": kind})
        return name

    def add_workspace(self, parent, cluster="", *, name=None, phase="Ready", **spec):
        name = name or unique("ws")
        self.put("Workspace", parent, name, spec={"cluster": cluster, **spec}, status={"phase": phase})
        return name


def mapping(plane, path="/clusters/", backend="https://unused.invalid", **more):
    return {
        "path": path,
        "backend": backend,
        "backend_server_ca": str(plane.ca.cert),
        "proxy_client_cert": str(plane.front_proxy.cert),
        "proxy_client_key": str(plane.front_proxy.key),
        **more,
    }


def settings(plane, root_url, mappings=None, user="admin"):
    """The `kcp` section, with files as kcp's own tools write them."""
    mapping_file = plane.directory / f"{unique('mappings')}.yaml"
    entries = mappings or [mapping(plane, extra_header_prefix="")]
    mapping_file.write_text(yaml.safe_dump(entries))
    shards_file = plane.kubeconfig(user)
    document = yaml.safe_load(shards_file.read_text())
    document["clusters"][0]["cluster"]["server"] = ""
    shards_file.write_text(yaml.safe_dump(document))
    return {
        "mappingFile": mapping_file,
        "rootKubeconfig": plane.kubeconfig(user, server=root_url),
        "shardsKubeconfig": shards_file,
        "workspaceAuthentication": True,
    }
