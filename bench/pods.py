"""Fills a control plane with realistic pods of about 5 KB, faster than its API could take them."""

import base64
import uuid

from tests.support import eventually

PER_APP, PER_NAMESPACE, PER_NODE = 50, 500, 100
_PER_TRANSACTION = 125


def place(number):
    """The namespace and name of a pod."""
    return f"ns-{number // PER_NAMESPACE:04}", f"pod-{number:06}"


def pod_path(number):
    return "/api/v1/namespaces/{}/pods/{}".format(*place(number))


def app(number):
    return f"app-{number // PER_APP:05}"


def _names(number):
    return [*place(number), app(number), f"node-{number // PER_NODE:05}"]


def _manifest():
    _, name, application, node = _names(0)
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
    container = {
        "name": "server",
        "image": "registry.example/shop/server:1.42.0",
        "args": ["--listen=:8080", "--log-format=json"],
        "env": [{"name": f"SETTING_{n}", "value": f"the value of setting {n}"} for n in range(7)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/server"}],
    }
    labels = {"app": application, "tier": "backend", "team": "shop", "pod-template-hash": "5d8f7c9b6d"}
    volumes = [{"name": "settings", "configMap": {"name": "settings"}}]
    return {
        "metadata": {"name": name, "labels": labels, "annotations": {"prometheus.io/scrape": "true"}},
        "spec": {"nodeName": node, "containers": [container], "volumes": volumes},
    }


def _status():
    kinds = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    conditions = [
        {"type": kind, "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"} for kind in kinds
    ]
    return {"status": {"phase": "Running", "podIP": "10.0.0.1", "conditions": conditions}}


class Pods:
    """Makes one pod through the API, and the others as copies of it straight in etcd."""

    def __init__(self, plane):
        self._plane = plane
        self.count = 1
        namespace = place(0)[0]
        plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        self._uid = plane.request("POST", f"/api/v1/namespaces/{namespace}/pods", _manifest())["metadata"][
            "uid"
        ]
        plane.request(
            "PATCH", f"{pod_path(0)}/status", _status(), content_type="application/merge-patch+json"
        )
        stored = plane.etcd.request("POST", "/v3/kv/range", {"key": _key(0)})
        self._template = base64.b64decode(stored["kvs"][0]["value"])

    def grow_to(self, count):
        for first in range(self.count, count, _PER_TRANSACTION):
            numbers = range(first, min(count, first + _PER_TRANSACTION))
            puts = [{"requestPut": {"key": _key(number), "value": self._copy(number)}} for number in numbers]
            self._plane.etcd.request("POST", "/v3/kv/txn", {"success": puts})
        self.count = count
        client = self._plane.client()
        eventually(lambda: client.get(f"{pod_path(count - 1)}?resourceVersion=0").is_success, timeout=300)

    def _copy(self, number):
        # Each new value is as long as the old one, so the protobuf around it stays valid.
        value = self._template
        for old, new in zip([*_names(0), self._uid], [*_names(number), str(uuid.uuid4())], strict=True):
            value = value.replace(old.encode(), new.encode())
        return value


def _key(number):
    return "/registry/pods/{}/{}".format(*place(number)).encode()
