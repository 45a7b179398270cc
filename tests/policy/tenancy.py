"""What the scope tests share: one scope, and objects on both sides of it."""

GATEWAY = "kubefront-scopes"
INSIDE, OUTSIDE = {"tenant": "a"}, {"tenant": "b"}
SCOPED = [
    *("configmaps", "pods", "namespaces", "nodes", "events", "serviceaccounts", "services"),
    *("deployments.apps", "leases.coordination.k8s.io", "horizontalpodautoscalers.autoscaling"),
]
SCOPE = {"resources": SCOPED, "labelSelector": "tenant=a", "match": {"userGroups": ["confined", "guests"]}}

MERGE = {"content-type": "application/merge-patch+json"}
STRATEGIC = {"content-type": "application/strategic-merge-patch+json"}
JSON_PATCH = {"content-type": "application/json-patch+json"}
APPLY = {"content-type": "application/apply-patch+yaml"}
PROTOBUF = "application/vnd.kubernetes.protobuf"
TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"

POD_SPEC = {"containers": [{"name": "main", "image": "none"}]}
_TEMPLATE = {"metadata": {"labels": {"app": "x"}}, "spec": POD_SPEC}
_KINDS = {
    "configmaps": ("v1", "ConfigMap", None),
    "serviceaccounts": ("v1", "ServiceAccount", None),
    "services": ("v1", "Service", {"ports": [{"port": 80}], "clusterIP": "None"}),
    "pods": ("v1", "Pod", POD_SPEC),
    "leases": ("coordination.k8s.io/v1", "Lease", None),
    "deployments": (
        "apps/v1",
        "Deployment",
        {"selector": {"matchLabels": {"app": "x"}}, "template": _TEMPLATE},
    ),
    "horizontalpodautoscalers": (
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        {"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "x"}},
    ),
}


class Space:
    """A new namespace, worked on directly with every right."""

    def __init__(self, plane, widget_group):
        self.name = plane.namespace()
        self.admin = plane.client()
        self._kinds = _KINDS | {"widgets": (f"{widget_group}/v1", "Widget", None)}

    def path(self, resource, *rest):
        version = self._kinds[resource][0]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        return "/".join([root, "namespaces", self.name, resource, *rest])

    def manifest(self, resource, name, labels, **metadata):
        version, kind, spec = self._kinds[resource]
        metadata = {"name": name, "labels": labels, **metadata}
        return {"apiVersion": version, "kind": kind, "metadata": metadata} | ({"spec": spec} if spec else {})

    def add(self, resource, name, labels, *, fields=None, **metadata):
        """Create an object, and return its path."""
        manifest = self.manifest(resource, name, labels, **metadata) | (fields or {})
        self.admin.post(self.path(resource), json=manifest).raise_for_status()
        return self.path(resource, name)

    def read(self, path):
        response = self.admin.get(path)
        return None if response.status_code == 404 else response.raise_for_status().json()

    def relabel(self, path, labels):
        self.admin.patch(path, json={"metadata": {"labels": labels}}, headers=MERGE).raise_for_status()


def names(response):
    return [item["metadata"]["name"] for item in response.raise_for_status().json()["items"]]


def assert_refused_by_scope(response):
    assert response.status_code == 403, response.text
    assert 'scope "tenant=a"' in response.json()["message"]
