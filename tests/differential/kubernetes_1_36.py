"""What is new in Kubernetes 1.36, through a gateway and straight from real servers: `make test-1.36`."""

import shlex

import pytest

from kubefront.kube.impersonation import IMPERSONATOR
from kubefront.testing.binaries import Binaries
from tests.differential import compare
from tests.policy.constrained_cases import CASES, make_callers, send
from tests.support import Plane, eventually
from tests.support.documents import listed, versions

VERSION = "1.36"
JOBS = "/apis/batch/v1/jobs"


@pytest.fixture(scope="module")
def plane():
    with Plane([VERSION]) as plane:
        yield plane


def test_constrained_impersonation(plane, gateway):
    tokens = make_callers(plane)
    clients = {name: (plane.client(token=t), gateway.client(token=t)) for name, t in tokens.items()}
    differences = []
    for caller, headers, status, *path in CASES:
        direct, through = (send(client, headers, *path) for client in clients[caller])
        assert direct.status_code == status, (caller, headers)
        if (through.status_code, _comparable(through)) != (status, _comparable(direct)):
            differences.append((caller, headers, direct.text, through.text))
    assert not differences, "\n".join(map(str, differences))


def _comparable(response):
    """The body without its time, and without the extra in which the gateway names the real caller."""
    body = response.json() | {"metadata": None}
    if body.get("kind") == "SelfSubjectReview":
        body["status"]["userInfo"].setdefault("extra", {}).pop(IMPERSONATOR, None)
    return body


def test_generated_requests(plane):
    _, faults = compare.run(plane, 3000, seed=1)
    assert not faults


@pytest.fixture
def peers(tmp_path):
    """Two servers that merge their discovery. The second lacks `batch/v1`."""
    # Servers tell each other apart by host name, so each gets a UTS namespace.
    program = shlex.quote(str(Binaries().path("kube-apiserver", VERSION)))
    renamed = f'hostname "server-$$" && exec {program} "$@"'
    wrapper = tmp_path / "kube-apiserver"
    wrapper.write_text(
        f'#!/bin/sh\nexec unshare --map-root-user --uts sh -c {shlex.quote(renamed)} sh "$@"\n'
    )
    wrapper.chmod(0o755)
    with Plane([VERSION], binaries=Binaries({"kube-apiserver": wrapper})) as plane:
        serving = plane.ca.server(["127.0.0.1", "kubernetes.default.svc"])
        flags = [
            f"--peer-ca-file={plane.ca.cert}",
            f"--tls-cert-file={serving.cert}",
            f"--tls-private-key-file={serving.key}",
        ]
        plane.add_server(VERSION, flags=[*flags, "--runtime-config=batch/v1=false"])
        first, second = plane.servers
        first.stop()
        first.flags += flags
        first.start()
        direct = plane.client(url=second.url)
        eventually(lambda: listed(direct, "batch") and direct.get(JOBS).is_success, 120)
        yield plane


def test_merged_discovery(peers, run_gateway):
    urls = [server.url for server in peers.servers]
    expected = versions(peers.client(url=urls[1]))
    # A balancer that always picks the server without Jobs, and then the servers named one by one.
    for cluster in (
        {"kubeconfig": peers.kubeconfig(server=urls[1])},
        {"servers": urls[1:]},
        {"servers": urls},
    ):
        client = run_gateway(cluster, plane=peers).client()
        assert versions(client) == expected
        assert {client.get(JOBS).status_code for _ in range(4)} == {200}
