"""Exec and logs under a scope. kubectl and the API server are real; the kubelet is a stand-in."""

import pytest

from tests.policy.tenancy import INSIDE, OUTSIDE
from tests.support import eventually
from tests.support.kubelet import Kubelet, Spdy


@pytest.fixture
def kubelet(plane, space):
    with Kubelet(plane, space.name) as kubelet:
        space.relabel(space.path("pods", kubelet.pod), INSIDE)
        yield kubelet


def test_kubectl_reaches_a_pod_inside(scoped, space, kubelet):
    def kubectl(*args, **options):
        return scoped.kubectl("-n", space.name, *args, user="ann", groups=["confined"], **options).stdout

    assert kubectl("exec", "-i", kubelet.pod, "--", "cat", stdin="hello") == "hello"
    kubelet.log.put(b"line\n")
    kubelet.log.put(None)
    assert kubectl("logs", kubelet.pod) == "line\n"


def upgrade(client, path):
    headers = {
        "connection": "Upgrade",
        "upgrade": "SPDY/3.1",
        "x-stream-protocol-version": "v4.channel.k8s.io",
    }
    return client.post(path, params={"command": "ls", "stdout": 1, "ports": 80}, headers=headers)


@pytest.mark.parametrize("subresource", ["exec", "attach", "portforward"])
def test_nothing_is_opened_to_a_pod_outside(space, tenant, kubelet, subresource):
    pod = space.path("pods", kubelet.pod)
    space.relabel(pod, OUTSIDE)
    assert upgrade(tenant, f"{pod}/{subresource}").status_code == 404
    assert kubelet.seen() == []


def test_a_tunnel_is_closed_unused_if_the_pod_left_while_it_opened(space, tenant, kubelet):
    pod, received = space.path("pods", kubelet.pod), []

    def open_late(call):
        space.relabel(pod, OUTSIDE)
        Spdy(call, b"v4.channel.k8s.io")
        received.append(call.hang())

    kubelet.on("/exec/", open_late)
    assert upgrade(tenant, f"{pod}/exec").status_code == 404
    assert eventually(lambda: received) == [b""]


def test_a_log_is_withheld_if_the_pod_left_while_it_opened(space, tenant, kubelet):
    pod = space.path("pods", kubelet.pod)

    def answer_late(call):
        space.relabel(pod, OUTSIDE)
        call.respond(200, b"private\n")

    kubelet.on("/containerLogs/", answer_late)
    assert tenant.get(f"{pod}/log").json()["reason"] == "NotFound"
