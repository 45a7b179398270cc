"""A `Cluster` with no gateway around it loads what it needs on demand."""

import asyncio

import pytest

from kubefront.credentials.sources import load_credentials
from kubefront.kube.status import StatusError
from kubefront.runtime.metrics import Metrics
from kubefront.upstream.cluster import Cluster
from kubefront.upstream.health import Event
from kubefront.upstream.servers import ServerPool
from kubefront.wire.client import HttpClient
from tests.support import async_eventually
from tests.support.documents import aggregated_group, aggregated_list


@pytest.fixture
async def connect(plane):
    async with HttpClient() as http:
        yield lambda *urls: Cluster("test", http, load_credentials(plane.kubeconfig()), Metrics(), urls)


@pytest.mark.parametrize(
    "name", ["deployments", "deployments.apps", "deployments.v1.apps", "Deployment", "deploy"]
)
async def test_names_are_read_as_kubectl_reads_them(connect, name):
    found = await connect().catalog.find(name)
    assert (found.path("shop"), found.kind) == ("/apis/apps/v1/namespaces/shop/deployments", "Deployment")
    assert (found.extension, found.custom) == (False, False)
    assert "scale" in found.subresources


async def test_the_core_group_and_the_preferred_version_come_first(connect):
    catalog = connect().catalog
    assert (await catalog.find("events")).api_version == "v1"
    assert (await catalog.find("hpa")).api_version == "autoscaling/v2"
    assert (await catalog.find("HorizontalPodAutoscaler.v1.autoscaling")).version == "v1"
    for name in ("", "nothing", "deployments.batch"):
        assert await catalog.find(name) is None


async def test_the_scope_of_a_resource_is_known_once_discovery_is_read(connect):
    catalog = connect().catalog
    assert not catalog.is_cluster_scoped("", "nodes")
    await catalog.find("nodes")
    names = [("", "nodes"), ("storage.k8s.io", "csinodes"), ("", "pods"), ("apps", "nodes")]
    assert [catalog.is_cluster_scoped(*name) for name in names] == [True, True, False, False]


async def test_a_miss_reads_discovery_again(plane, connect):
    catalog = connect().catalog
    await catalog.find("pods")
    group = await asyncio.to_thread(plane.install_crd)
    widgets = await async_eventually(lambda: catalog.find(f"Widget.v1.{group}"))
    assert widgets.extension, "nothing has said yet that it is a CRD"
    heard = []
    catalog.subscribe(lambda: heard.append(catalog.get(group, "v1", "widgets")))
    catalog.set_crd(f"widgets.{group}", "uid/1")
    catalog.set_crd(f"widgets.{group}", "uid/2")
    assert [(entry.custom, entry.extension) for entry in heard] == [(True, False)] * 2
    assert heard[0] != heard[1]


async def test_discovery_that_cannot_be_read_is_not_taken_for_absence(upstream, connect):
    stale = {"metadata": {"name": "pets.example"}, "versions": [{"version": "v1", "freshness": "Stale"}]}
    for handler in (lambda call: call.fail(500), lambda call: call.respond(body=aggregated_list(stale))):
        upstream.on("^GET /apis$", handler)
        with pytest.raises(StatusError) as raised:
            await connect(upstream.url).catalog.find("Cat.v1.pets.example")
        assert raised.value.code == 503


async def test_the_gateways_own_calls_find_the_server_that_serves_them(plane, upstream, connect):
    upstream.on(
        "^GET /apis$", lambda call: call.respond(body=aggregated_list(aggregated_group("a.b", v1="cats")))
    )
    upstream.on("/cats", lambda call: call.respond(body={"items": []}))
    cluster = connect(plane.url, f"https://127.0.0.1:{plane.sandbox.port()}", upstream.url)
    for _ in range(6):
        assert await cluster.json("GET", "/apis/a.b/v1/cats") == {"items": []}
    with pytest.raises(StatusError, match='"absent" not found'):
        await cluster.json("GET", "/api/v1/namespaces/absent")


def test_a_resumed_watch_avoids_a_server_that_has_just_come_back():
    pool = ServerPool("test", "", ["https://a", "https://b"], "")
    old, new = pool.members
    pool.record(new, Event.CONNECTION_FAILED)
    new.changed_at -= 10
    pool.record(new, Event.PASSED)
    assert {pool.pick(pool.members, resuming=True) for _ in range(4)} == {old}
    assert {pool.pick(pool.members) for _ in range(4)} == {old, new}
    pool.record(old, Event.CONNECTION_FAILED)
    assert pool.pick(pool.members, resuming=True) is new
