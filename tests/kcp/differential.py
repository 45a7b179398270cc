"""The same requests to kubefront and to `kcp-front-proxy`, before the same two real shards."""

import base64
import json
import os
import socket
import subprocess
import sys
import time

import pytest
import yaml

from tests.authn.issuer import Issuer, new_key
from tests.docs.pages import blocks
from tests.kcp.compare import Pair
from tests.kcp.installation import ADMIN, SETTLE_SECONDS, WORKSPACES, Server, program
from tests.support import eventually, unique
from tests.workspaces.kcp import chart_volumes

ITSELF = "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster"
MAPS = "/api/v1/namespaces/default/configmaps"
TENANCY = "tenancy.kcp.io/v1alpha1"
ANN = ("ann", ["dev", "ops", "system:masters"])
WATCH_SECONDS = 180


def cluster_at(both, spelling):
    return both.agree(f"/clusters/{spelling}{ITSELF}", 200)["metadata"]["annotations"]["kcp.io/cluster"]


@pytest.fixture(scope="module")
def chart(plane, kcp):
    """Both proxies, as the guide's section on moving over starts them."""
    folder = plane.directory / unique("chart")
    folder.mkdir()
    chart_volumes(plane, folder, kcp.root.url)
    port = plane.sandbox.port()
    texts = [
        block.text.replace("/etc/", f"{folder}/").replace("https://kcp:6443", kcp.root.url)
        for block in blocks("docs/kcp.md")
        if "/etc/kcp" in block.text
    ]
    mapping_file, flags, config = texts
    (folder / "path-mapping.yaml").write_text(mapping_file)
    (folder / "kubefront.yaml").write_text(config.replace("0.0.0.0:8443", f"127.0.0.1:{port}"))
    peer = Server(plane, "kcp-front-proxy").configure(*flags.split()).start().wait_ready()
    command = [sys.executable, "-m", "kubefront", "serve", "--config", folder / "kubefront.yaml"]
    ours = plane.sandbox.spawn("kubefront", command)
    pair = Pair(plane, f"https://127.0.0.1:{port}", peer.url)
    ours.wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
    yield pair
    ours.kill()
    peer.process.kill()


@pytest.fixture(scope="module", autouse=True)
def watches(both, chart, tree):
    """Opened first and read near the end, so that the other tests run during their three minutes."""
    target = f"/clusters/{tree.team}{MAPS}?watch=true&fieldSelector=metadata.name=late"
    clients = [*both.clients(), *chart.clients()]
    streams = [client.send(client.build_request("GET", target), stream=True) for client in clients]
    yield time.monotonic(), streams
    for stream in streams:
        stream.close()


def test_each_spelling_of_a_nested_workspace(both, tree):
    for spelling in ("root:org:team", "root%3Aorg%3ateam", "%72oot:org:team", f"{tree.org}:team", tree.team):
        assert cluster_at(both, spelling) == tree.team
    assert cluster_at(both, "root:org") == tree.org


@pytest.mark.parametrize(
    "path",
    [
        *("nowhere", "root:nowhere", "root:org:team:nowhere", "Root", "root:", ":root", "root::org"),
        *("root%00", "root%2Fapi", "root:<b>&", "user:nobody", "user", "system:admin", "system:shard"),
        *("*", "%2A", "root:*", "a" * 64, "a:" * 100 + "a"),
    ],
)
def test_a_path_that_leads_nowhere(both, path):
    for login in (ADMIN, None):
        both.agree(f"/clusters/{path}/api/v1/pods", 403, login)
    both.agree(f"/clusters/{path}{MAPS}/a", 403, method="DELETE")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/clusters/root:org", 200),
        ("/clusters/root:org/", 200),
        ("/clusters/root:org/version", 200),
        ("/clusters/root:org/api", 200),
        ("/clusters/root:org/apis/apps/v1/deployments", 404),
        (f"/clusters/root:org{MAPS}/", 200),
        (f"/clusters/root:org{MAPS}/no%20such", 404),
        (f"/clusters/root:org{MAPS}?labelSelector=a%3Db&limit=1", 200),
        (f"/clusters/root:org{MAPS}?labelSelector=%28", 400),
        ("/services/nothing/clusters/nowhere/api", 403),
        ("/readyz", 200),
        ("/livez", 200),
    ],
)
def test_ordinary_paths(both, path, status):
    both.agree(path, status)


@pytest.mark.parametrize("path", ["/", "/api", "/version", "/healthz", "/clusters", "/clusters/"])
def test_a_path_with_no_mapping(both, path):
    both.agree(path, 404, own_words=True)


def test_a_workspace_that_is_deleted_and_made_again(both, admin):
    old = admin.workspace("root:org", "again", "root")
    assert cluster_at(both, "root:org:again") == old
    admin.client.delete(f"/clusters/root:org{WORKSPACES}/again").raise_for_status()
    eventually(
        lambda: admin.client.get(f"/clusters/root:org{WORKSPACES}/again").status_code == 404, SETTLE_SECONDS
    )
    for spelling in ("root:org:again", old):
        both.agree(f"/clusters/{spelling}/api", 403)
    new = admin.workspace("root:org", "again", "edge")
    assert cluster_at(both, "root:org:again") == new != old


def test_an_apiexports_virtual_workspace(both, admin, tree):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    names = {"plural": "widgets", "singular": "widget", "kind": "Widget", "listKind": "WidgetList"}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    resource = "v1.widgets.example.com"
    described = {"group": "example.com", "names": names, "scope": "Cluster", "versions": versions}
    for kind, name, spec in (
        ("APIResourceSchema", resource, described),
        ("APIExport", "widgets", {"latestResourceSchemas": [resource]}),
        ("APIBinding", "widgets", {"reference": {"export": {"path": "root:org:team", "name": "widgets"}}}),
    ):
        body = {"apiVersion": "apis.kcp.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        admin.create(tree.team, f"/apis/apis.kcp.io/v1alpha1/{kind.lower()}s", body)
    widgets = "/apis/example.com/v1/widgets"
    admin.create(
        tree.team, widgets, {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
    )

    export = f"/services/apiexport/{tree.team}/widgets/clusters"
    for workspace in ("*", tree.team):
        assert len(both.agree(f"{export}/{workspace}{widgets}", 200)["items"]) == 1
        both.agree(f"{export}/{workspace}{widgets}", 403, ANN)
    both.agree(f"{export}/nowhere{widgets}", 403)
    for client in both.clients():
        with client.stream("GET", f"{export}/*{widgets}?watch=true") as watch:
            assert json.loads(next(watch.iter_lines()))["object"]["metadata"]["name"] == "w"


@pytest.fixture(scope="module")
def mount(admin, tree):
    """Points the mount `root:org:team:mounted` at a URL."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "example.org",
        "scope": "Cluster",
        "names": {"kind": "Target", "plural": "targets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": "targets.example.org"}, "spec": spec}
    admin.create(tree.team, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    kind, targets = {"apiVersion": "example.org/v1", "kind": "Target"}, "/apis/example.org/v1/targets"
    admin.create(tree.team, targets, {**kind, "metadata": {"name": "t"}, "status": {"phase": "Initializing"}})
    workspace = {"metadata": {"name": "mounted"}, "spec": {"mount": {"ref": {**kind, "name": "t"}}}}
    admin.create(tree.team, WORKSPACES, {"apiVersion": TENANCY, "kind": "Workspace", **workspace})

    def point(url, phase="Ready"):
        admin.patch(tree.team, f"{targets}/t", {"status": {"URL": url, "phase": phase}})
        # kcp does not always notice a change of the target alone.
        admin.patch(tree.team, f"{WORKSPACES}/mounted", {"metadata": {"labels": {"changed": unique()}}})
        admin.wait(tree.team, f"{WORKSPACES}/mounted", lambda found: found["spec"].get("URL") == url)

    return point


def test_mounts(both, kcp, tree, mount):
    path = "root:org:team:mounted"
    for url in (f"{kcp.edge.url}/clusters/{tree.org}", f"{kcp.gateway.url}/clusters/root:org"):
        mount(url)
        assert cluster_at(both, path) == cluster_at(both, f"{path}:below") == tree.org
        assert both.identity(path, "static")["username"] == "sam"

    mount("https://127.0.0.1:1/services/mounts/a")
    eventually(lambda: all("seen" in c.get(f"/clusters/{path}/api").text for c in both.clients()))
    seen = both.agree(f"/clusters/{path}/api/v1/pods?a=b", 200, "static")["seen"]
    assert seen == ["/services/mounts/a/api/v1/pods?a=b", "mounts", "sam", None]

    mount("https://127.0.0.1:1/unmapped")
    both.agree(f"/clusters/{path}/api", 404, own_words=True)
    mount("https://127.0.0.1:1/unmapped", "Connecting")
    both.agree(f"/clusters/{path}/api", 503, own_words=True)


def test_certificates_the_token_file_and_the_webhook(both, tree):
    for login, name in ((ANN, "ann"), ("static", "sam"), ("for-the-webhook", "hooked")):
        for workspace in (tree.org, tree.team):
            seen = both.identity(workspace, login)
            assert (seen["username"], seen["groups"]) == (name, ["dev", "system:authenticated"])
        both.agree(f"/clusters/root:org{MAPS}", 403, login)
    for login in (None, "made-up"):
        both.agree("/clusters/root:org/api", 401, login)
    claimed = {"X-Remote-User": "root", "X-Remote-Group": "system:masters", "X-Remote-Extra-A": "b"}
    assert both.identity(tree.org, ANN, headers=claimed) == both.identity(tree.org, ANN)


def test_service_accounts(both, admin, tree):
    token = admin.token(tree.team, "robot")
    for workspace in ("root:org:team", ""):
        seen = both.identity(workspace, token)
        assert seen["username"] == "system:serviceaccount:default:robot"
        assert seen["extra"]["authentication.kcp.io/scopes"] == [f"cluster:{tree.team}"]
    both.agree(f"/clusters/root:org{MAPS}", 403, token)
    both.agree("/api", 401, token[:-8] + "A" * 8)
    admin.client.delete(f"/clusters/{tree.team}/api/v1/namespaces/default/serviceaccounts/robot")
    both.agree("/api", 401, token)


def test_a_legacy_token(both, admin, tree):
    admin.token(tree.team, "old")
    secrets = "/api/v1/namespaces/default/secrets"
    metadata = {"name": "old", "annotations": {"kubernetes.io/service-account.name": "old"}}
    admin.create(tree.team, secrets, {"metadata": metadata, "type": "kubernetes.io/service-account-token"})
    secret = admin.wait(tree.team, f"{secrets}/old", lambda found: "token" in found.get("data", {}))
    token = base64.b64decode(secret["data"]["token"]).decode()
    assert both.identity("", token)["username"] == "system:serviceaccount:default:old"


def test_only_kubefront_looks_a_service_account_up_on_its_own_shard(both, admin, tree):
    """A listed difference: kcp's proxy asks the root shard about every account."""
    ours, theirs = both.clients(admin.token(tree.org, "robot"))
    eventually(lambda: ours.get("/api").is_success)
    assert theirs.get("/api").status_code == 401


def test_a_workspaces_own_issuer(plane, both, admin, cleanup):
    issuer, name = cleanup.enter_context(Issuer(plane)), unique("own")
    issuer.keys = {"first": new_key("RS256")}  # kcp's proxy accepts no other algorithm here
    for kind, spec in (
        ("WorkspaceAuthenticationConfiguration", {"jwt": [issuer.spec()]}),
        ("WorkspaceType", {"authenticationConfigurations": [{"name": name}]}),
    ):
        body = {"apiVersion": TENANCY, "kind": kind, "metadata": {"name": name}, "spec": spec}
        admin.create("root", f"/apis/{TENANCY}/{kind.lower()}s", body)
    cluster = admin.workspace("root", name, "edge", type={"name": name, "path": "root"})
    admin.bind(cluster, "cluster-admin", "User", "ann")

    token = issuer.token(alg="RS256", groups=["ops", "system:masters"])
    seen = both.identity(f"root:{name}", token)
    assert seen["groups"] == ["ops", "system:authenticated"]
    assert seen["extra"]["authentication.kcp.io/scopes"] == [f"cluster:{cluster}"]
    both.agree("/clusters/root:org/api", 401, token)
    for claims in ({"sub": "system:admin"}, {"aud": "other"}, {"key": new_key("RS256")}):
        both.agree(f"/clusters/root:{name}/api", 401, issuer.token(alg="RS256", **claims))


def test_as(both, tree):
    as_bob = {"Impersonate-User": "bob", "Impersonate-Group": "dev"}
    assert both.identity(tree.org, ADMIN, headers=as_bob)["username"] == "bob"
    both.agree("/clusters/root:org/api", 403, ANN, headers=as_bob)
    both.agree("/clusters/root:org/api", 403, headers=as_bob | {"Impersonate-Group": "system:masters"})


def test_the_charts_mapping_and_flags(chart, admin, tree):
    assert cluster_at(chart, tree.team) == tree.team
    assert chart.identity(tree.team, ANN)["groups"] == ["dev", "ops", "system:authenticated"]
    assert chart.identity("", admin.token(tree.team, unique("chart")))["username"].startswith(
        "system:serviceaccount:default:chart"
    )
    for path, status in (
        ("/readyz", 200),
        ("/healthz", 200),
        ("/version", 403),
        ("/clusters/root:no/api", 404),
    ):
        chart.agree(path, status)
    chart.agree("/clusters/*/api/v1/configmaps", 403)
    chart.agree("/clusters/root/api", 401, "made-up")


def test_kubectl_ws(plane, both, tree):
    def session(url):
        kubeconfig = plane.kubeconfig(*ADMIN, server=f"{url}/clusters/root")
        env = {**os.environ, **plane.environment(kubeconfig)}
        for words in (
            ".",
            "org",
            "team",
            "..",
            "-",
            ":root:org",
            "tree",
            "nowhere",
            f":{tree.team}",
            ":root",
        ):
            done = subprocess.run([program("kubectl-ws"), words], env=env, capture_output=True, text=True)
            yield words, done.returncode, (done.stdout + done.stderr).replace(url, "")

    ours, theirs = (list(session(url)) for url in both.urls)
    assert ours == theirs
    assert [words for words, status, _ in ours if status] == ["nowhere"], ours


@pytest.mark.parametrize("path", ["/clusters/", "/"])
def test_allow_before_real_shards(plane, kcp, tree, admin, mount, run_gateway, tmp_path, path):
    entries = yaml.safe_load(kcp.section["mappingFile"].read_text())
    (tmp_path / "mappings.yaml").write_text(yaml.safe_dump([entries[0] | {"path": path}]))
    allow = [{"users": ["kcp-admin"], "clusters": ["root:org:*"]}]
    gateway = run_gateway(kcp=kcp.section | {"mappingFile": tmp_path / "mappings.yaml", "allow": allow})
    client = gateway.client(*ADMIN)
    mount(f"{kcp.edge.url}/clusters/{tree.org}")
    assert client.get(f"/clusters/{tree.team}{ITSELF}").status_code == 200
    for spelling in ("root", "root:org", tree.org, f"{tree.team}/clusters/root", f"{tree.team}:mounted"):
        eventually(lambda at=spelling: client.get(f"/clusters/{at}{ITSELF}").status_code == 403)


@pytest.mark.parametrize("path", ["/clusters/", "/"])
def test_a_mount_into_an_api_path_passes_no_rule(plane, kcp, both, tree, mount, run_gateway, tmp_path, path):
    entries = yaml.safe_load(kcp.section["mappingFile"].read_text())
    (tmp_path / "mappings.yaml").write_text(yaml.safe_dump([entries[0] | {"path": path}]))
    mount(f"{kcp.edge.url}/clusters/{tree.org}/api/v1")
    secrets = f"/clusters/{tree.team}:mounted/secrets"
    assert both.agree(secrets, 200)["kind"] == "SecretList"
    deny = [{"match": {"resources": ["secrets"]}, "reason": "no secrets"}]
    gateway = run_gateway(kcp=kcp.section | {"mappingFile": tmp_path / "mappings.yaml"}, deny=deny)
    answer = gateway.client(*ADMIN).get(secrets)
    assert answer.status_code == 403
    assert ("inside an API path" if path == "/" else "no secrets") in answer.text


def test_a_watch_lasts_three_minutes(admin, tree, watches):
    opened, streams = watches
    time.sleep(max(0, opened + WATCH_SECONDS - time.monotonic()))
    admin.create(tree.team, MAPS, {"metadata": {"name": "late"}})
    events = [json.loads(next(stream.iter_lines())) for stream in streams]
    assert events[0]["type"] == "ADDED" and events == events[:1] * len(streams)


def test_a_shard_that_restarts(both, kcp, admin, tree):
    kcp.edge.process.kill()
    # A listed difference: clients try again after kubefront's 503.
    assert [client.get("/clusters/root:org/api").status_code for client in both.clients()] == [503, 502]
    both.agree("/clusters/root:org:nowhere/api", 403)
    assert cluster_at(both, "root:org:team") == tree.team
    kcp.edge.start().wait_ready()
    assert cluster_at(both, "root:org") == tree.org
    name = unique("after")
    assert admin.workspace("root:org", name, "edge") == cluster_at(both, f"root:org:{name}")
