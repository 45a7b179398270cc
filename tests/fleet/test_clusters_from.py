"""Clusters come and go with the files of a folder, and with Secrets."""

import pytest

from tests.fleet.entries import argo_secret, cluster_api_secret, kubeconfig
from tests.support import eventually, rule, unique

PATH = "/api/v1/namespaces/default"


def found(gateway):
    return gateway.admin_get("/status.json").json()["clustersFrom"]


def comes_to(client, cluster, code):
    eventually(lambda: client.get(f"/clusters/{cluster}{PATH}").status_code == code)


@pytest.mark.slow
def test_a_folder_is_followed_with_no_reload(plane, run_gateway, tmp_path):
    settings = {"allow": [{"users": ["admin"], "clusters": ["east", "west"]}]}
    gateway = run_gateway(clusters=None, clustersFrom=[{"directory": tmp_path, "settings": settings}])
    client = gateway.client()
    assert client.get(f"/clusters/east{PATH}").status_code == 404

    (tmp_path / "east.kubeconfig").write_text(kubeconfig(plane))
    (tmp_path / "west.kubeconfig").write_text("clusters: 3")
    (tmp_path / "notes.txt").write_text("not a cluster")
    comes_to(client, "east", 200)  # over a connection that was made before there was any cluster
    assert gateway.client("bob").get(f"/clusters/east{PATH}").status_code == 403
    assert "no default cluster" in client.get(PATH).json()["message"]
    [problem] = eventually(lambda: found(gateway)["problems"])
    assert problem == f"skipped {tmp_path}/west.kubeconfig:1: clusters: must be a list"
    assert client.get(f"/clusters/west{PATH}").status_code == 404

    (tmp_path / "east.kubeconfig").write_text("{")
    eventually(lambda: any("cluster east is down" in problem for problem in found(gateway)["problems"]))
    assert client.get(f"/clusters/east{PATH}").status_code == 503
    assert gateway.client("bob").get(f"/clusters/east{PATH}").status_code == 403

    for name in ("east", "west"):
        (tmp_path / f"{name}.kubeconfig").write_text(kubeconfig(plane))
        comes_to(client, name, 200)
    (tmp_path / "east.kubeconfig").unlink()
    comes_to(client, "east", 404)
    assert gateway.metric("kubefront_reloads_total") == 0
    eventually(lambda: gateway.metric("kubefront_requests_total", cluster="east") == 0)
    assert gateway.metric("kubefront_requests_total", cluster="west") > 0


@pytest.mark.parametrize("max_retired", [8, 1])  # with 1, the chain of the request is dropped before it ends
def test_a_request_that_outlasts_its_cluster_leaves_no_series(
    plane, run_gateway, tmp_path, monkeypatch, max_retired
):
    monkeypatch.setattr("kubefront.gateway.generations.MAX_RETIRED", max_retired)
    for name in ("east", "west"):
        (tmp_path / f"{name}.kubeconfig").write_text(kubeconfig(plane))
    gateway = run_gateway(clusters=None, clustersFrom=[{"directory": tmp_path}])
    client, watch = gateway.client(), f"{PATH}/configmaps?watch=1"
    with client.stream("GET", f"/clusters/east{watch}") as east:
        assert east.status_code == 200
        (tmp_path / "east.kubeconfig").unlink()
        comes_to(client, "east", 404)
        eventually(lambda: list(found(gateway)["clusters"]) == ["west"])
        with client.stream("GET", f"/clusters/west{watch}"):
            assert gateway.reload(accessLog=False)
    eventually(lambda: gateway.metric("kubefront_open_requests") == 0)
    eventually(lambda: gateway.metric("kubefront_open_sessions") == 0)
    eventually(lambda: 'cluster="east"' not in gateway.admin_get("/metrics").text, timeout=5)
    assert gateway.metric("kubefront_requests_total", cluster="west", verb="watch") == 1


def test_a_name_in_use_stays_and_the_default_is_only_the_named_one(plane, run_gateway, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir(), second.mkdir()
    (first / "main.kubeconfig").write_text(kubeconfig(plane))
    (second / "east.kubeconfig").write_text(kubeconfig(plane))
    closed = {"allow": [{"users": ["nobody"]}]}
    sources = [{"directory": first, "settings": closed}, {"directory": second}]
    gateway = run_gateway(clustersFrom=sources)
    client = gateway.client()
    (first / "east.kubeconfig").write_text(kubeconfig(plane))
    eventually(lambda: len(found(gateway)["problems"]) == 2)
    assert [client.get(prefix + PATH).status_code for prefix in ("", "/clusters/main", "/clusters/east")] == [
        200
    ] * 3

    assert gateway.reload(defaultCluster="later")
    assert client.get(f"/clusters/east{PATH}").status_code == 200
    assert 'no cluster "later"' in client.get(PATH).json()["message"]
    (second / "later.kubeconfig").write_text(kubeconfig(plane))
    eventually(lambda: client.get(PATH).status_code == 200)

    (second / "east.kubeconfig").unlink()
    comes_to(client, "east", 403)


def test_secrets_of_both_formats_are_followed(plane, admin, namespace, run_gateway, tmp_path):
    secrets, marker = f"/api/v1/namespaces/{namespace}/secrets", tmp_path / "ran"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(marker)]}
    for secret in (
        argo_secret(plane, "one", "argo"),
        argo_secret(plane, "plugin", "plugin", execProviderConfig=plugin),
        cluster_api_secret("capi", kubeconfig(plane)),
        cluster_api_secret("capi", "a private key", "ca"),
    ):
        plane.request("POST", secrets, secret)
    hub = {"kubeconfig": plane.kubeconfig("kubefront-reader"), "namespace": namespace}
    sources = [{"secrets": {**hub, "format": format}} for format in ("argocd", "clusterAPI")]
    gateway = run_gateway(clusters=None, clustersFrom=sources)
    client = gateway.client()
    assert [client.get(f"/clusters/{name}{PATH}").status_code for name in ("argo", "capi", "plugin")] == [
        200,
        200,
        404,
    ]
    assert found(gateway)["problems"] == [
        f"skipped Secret {namespace}/plugin: names an exec plugin, which needs secrets.allowExec"
    ]
    assert not marker.exists()

    # A new credential takes effect in the chain that is serving.
    chain = gateway.gateway._generations.chain
    weak = argo_secret(plane, "one", "argo", bearerToken=plane.token(namespace, "weak"))
    admin.put(f"{secrets}/one", json=weak).raise_for_status()
    eventually(lambda: f"{namespace}:weak" in client.get(f"/clusters/argo{PATH}").text)
    assert gateway.gateway._generations.chain is chain

    admin.put(f"{secrets}/capi-kubeconfig", json=cluster_api_secret("capi", "{")).raise_for_status()
    comes_to(client, "capi", 503)
    admin.delete(f"{secrets}/capi-kubeconfig").raise_for_status()
    comes_to(client, "capi", 404)


def test_no_name_gets_404_until_the_secrets_have_been_read(plane, namespace, run_gateway):
    user = unique("hub")
    plane.request("POST", f"/api/v1/namespaces/{namespace}/secrets", argo_secret(plane, "one", "argo"))
    hub = {"kubeconfig": plane.kubeconfig(user), "namespace": namespace, "format": "argocd"}
    gateway = run_gateway(clustersFrom=[{"secrets": hub}])
    client = gateway.client()
    assert client.get(f"/clusters/argo{PATH}").status_code == 503
    assert client.get(f"/clusters/main{PATH}").status_code == 200
    assert "cannot list resource" in found(gateway)["problems"][0]

    plane.grant([rule("list watch", "secrets")], user=user, namespace=namespace)
    comes_to(client, "argo", 200)
    assert client.get(f"/clusters/other{PATH}").status_code == 404
    eventually(lambda: found(gateway)["problems"] == [])
