"""A real controller manager and scheduler do their work from the cache."""

import pytest

from tests.cache.helpers import MERGE, named, ok, path_of, pod
from tests.support import Plane, eventually

ROOM = {"cpu": "4", "memory": "8Gi", "pods": "100"}


@pytest.fixture(scope="module")
def cluster():
    """A control plane of its own, since controllers act on everything. Its node has no kubelet."""
    with Plane(["1.34"]) as plane:
        plane.request("POST", "/api/v1/nodes", named("node", status={"capacity": ROOM, "allocatable": ROOM}))
        yield plane


@pytest.mark.slow
@pytest.mark.parametrize(
    ("consistency", "streaming"), [("strict", False), ("strict", True), ("readYourWrites", True)]
)
def test_a_deployment_is_rolled_out_and_collected(
    request, cluster, run_gateway, cleanup, consistency, streaming
):
    if streaming and consistency == "strict":
        request.getfixturevalue("current_etcd")
    reads = []

    async def record(request, call_next):
        response = await call_next(request)
        if request.info.verb in ("list", "watch") and request.info.resource != "secrets":
            reads.append((request.info.resource, dict(request.query.items()), request.outcome.cache))
        return response

    cache = {"resources": ["*"], "consistency": consistency}
    gateway = run_gateway({"cache": cache}, plane=cluster, filters=[record])
    flags = [f"--feature-gates=WatchListClient={str(streaming).lower()}", "--kube-api-qps=500"]
    flags.append("--kube-api-burst=500")
    for process in (
        cluster.controller_manager(
            *flags, "--controllers=*,-node-lifecycle-controller", kubeconfig=gateway.kubeconfig()
        ),
        cluster.scheduler(*flags, kubeconfig=gateway.kubeconfig()),
    ):
        cleanup.callback(process.kill)

    admin, namespace, labels = cluster.client(), cluster.namespace(), {"app": "web"}
    deployments = path_of("deployments", namespace, "apps")
    template = pod("", labels, tolerations=[{"operator": "Exists"}], terminationGracePeriodSeconds=0)
    spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": template}

    def nodes_of_pods():
        return [
            item["spec"].get("nodeName") for item in admin.get(path_of("pods", namespace)).json()["items"]
        ]

    ok(admin.post(deployments, json=named("web", spec=spec)))
    eventually(lambda: nodes_of_pods() == ["node"] * 3, timeout=120)
    ok(admin.patch(f"{deployments}/web/scale", json={"spec": {"replicas": 5}}, headers=MERGE))
    eventually(lambda: nodes_of_pods() == ["node"] * 5)
    ok(admin.delete(f"{deployments}/web"))
    eventually(lambda: nodes_of_pods() == [], timeout=120)

    # An informer's requests name a version or stream their list. Others ask for the most recent state.
    informers = [read for read in reads if "resourceVersion" in read[1] or "sendInitialEvents" in read[1]]
    assert {"pods", "replicasets", "deployments", "nodes"} < {resource for resource, _, _ in informers}
    assert len(informers) > 50
    assert [read for read in informers if read[2] != "HIT"] == []
    assert {"watch" in query for _, query, _ in informers} == ({True} if streaming else {True, False})
