"""Requests through the gateway to two real API servers that stand in for kcp's shards."""

import json
from urllib.parse import unquote

import pytest

from kubefront.workspaces.paths import home_cluster
from tests.authn.issuer import whoami
from tests.observe.audit_file import event_for, write_policy
from tests.support import eventually, rule, unique
from tests.support.kubelet import Kubelet
from tests.workspaces.kcp import in_cluster, mapping, settings

FORBIDDEN = "workspace access not permitted"


@pytest.fixture(scope="module")
def team(kcp, front):
    """`root:ORG:team`: its parent is on the edge shard, and it is on the root shard."""
    org, cluster = kcp.edge.add_cluster(), kcp.root.add_cluster()
    path = f"root:{kcp.root.add_workspace('root', org)}:{kcp.edge.add_workspace(org, cluster, name='team')}"
    eventually(lambda: front.client().get(f"/clusters/{path}/api").is_success)
    return {"path": path, "cluster": cluster, "org": org}


def test_paths_and_cluster_names_reach_the_same_place(kcp, front, team):
    client = front.client()
    for spelling in (team["path"], team["path"].replace(":", "%3A"), team["cluster"], f"{team['org']}:team"):
        mark = unique()
        assert client.get(f"/clusters/{spelling}/api/v1/pods?x={mark}").json()["kind"] == "PodList"
        assert [call.target for call in kcp.root.seen(mark)] == [
            f"/clusters/{team['cluster']}/api/v1/pods?x={mark}"
        ]
        assert not kcp.edge.seen(mark)


def test_workspaces_of_one_name_under_two_parents(kcp, front, settles):
    parents = [kcp.edge.add_cluster() for _ in range(2)]
    children = [kcp.edge.add_cluster() for _ in range(2)]
    for parent, child in zip(parents, children, strict=True):
        kcp.edge.add_workspace(parent, child, name="same")
    for parent, child in zip(parents, children, strict=True):
        settles(front, f"{parent}:same")
        assert kcp.edge.seen(f"/clusters/{child}/api")
    kcp.edge.delete("Workspace", parents[0], "same")
    settles(front, f"{parents[0]}:same", 403)
    settles(front, f"{parents[1]}:same")


def test_home_workspaces(kcp, front, settles):
    user = unique("ann")
    home = kcp.edge.add_cluster(home_cluster(user))
    child = kcp.root.add_cluster()
    settles(front, f"user:{user}")
    settles(front, f"user:{user}:{kcp.edge.add_workspace(home, child)}")
    assert kcp.edge.seen(f"/clusters/{home}/api")
    assert kcp.root.seen(f"/clusters/{child}/api")


@pytest.mark.parametrize(
    "path",
    [
        "nowhere",
        "root:nowhere",
        "*",
        "Root",
        "root:",
        "root::a",
        "root%00",
        "root%2Fapi",
        "user:nobody",
        "a:" * 2000 + "a",
    ],
)
def test_unknown_and_malformed_paths_get_403_before_authentication(front, path):
    answer = front.client(None).get(f"/clusters/{path}/api/v1/pods")
    assert answer.status_code == 403
    asked = f'"/clusters/{unquote(path)}/api/v1/pods"'.replace("\0", "\\x00")
    assert answer.json()["message"] == f'forbidden: User "" cannot get path {asked}: {FORBIDDEN}'


def test_a_path_with_no_mapping_is_404(front):
    assert "/clusters/PATH" in front.client().get("/api").json()["message"]
    for path in ("/clusters", "/clusters/", "/healthz"):
        assert front.client().get(path).status_code == 404


def test_the_proxy_answers_its_own_probes_for_everyone(front):
    for client in (front.client(), front.client(token="made-up"), front.client(None)):
        assert [client.get(path).text for path in ("/readyz", "/livez?verbose")] == ["ok", "ok"]


@pytest.mark.parametrize("holder", ["root", "edge"])
def test_phases(kcp, front, settles, holder):
    shard = getattr(kcp, holder)
    cluster = shard.add_cluster()
    below = shard.add_workspace(cluster, shard.add_cluster())
    name = kcp.root.add_workspace("root", cluster, phase="Unavailable")
    assert settles(front, f"root:{name}", 503).json()["message"] == "the workspace is not available"
    settles(front, f"root:{name}:{below}", 503)
    kcp.root.add_workspace("root", cluster, name=name)
    settles(front, f"root:{name}:{below}")
    kcp.root.add_workspace("root", cluster, name=name, phase="Scheduling")
    settles(front, f"root:{name}", 403)


def test_a_workspace_made_again_on_another_shard(kcp, front, settles):
    old = kcp.root.add_cluster()
    name = kcp.root.add_workspace("root", old)
    settles(front, f"root:{name}")
    kcp.root.delete("Workspace", "root", name)
    new = kcp.edge.add_cluster()
    kcp.root.add_workspace("root", new, name=name)
    # The old logical cluster outlives its name, and must not take the new one along when it goes.
    kcp.root.delete("LogicalCluster", old, "cluster")
    settles(front, old, 403)
    eventually(lambda: settles(front, f"root:{name}") and kcp.edge.seen(f"/clusters/{new}/api"))


def test_a_mount_is_matched_against_the_mappings(plane, kcp, run_gateway, upstream, settles):
    upstream.on("", lambda call: call.respond(200, [call.target, call.user, call.headers["Who"]]))
    own = plane.front_proxy_ca.client("own-proxy")
    login = {"proxy_client_cert": str(own.cert), "proxy_client_key": str(own.key), "user_header": "Who"}
    mappings = [mapping(plane), mapping(plane, "/services/mounts/", f"{upstream.url}/base", **login)]
    gateway = run_gateway(kcp=settings(plane, kcp.root.url, mappings))

    def mount(url):
        return f"root:{kcp.root.add_workspace('root', mount={'ref': {'name': 'any'}}, URL=url)}"

    mapped = settles(gateway, mount("http://unused.invalid/services/mounts/a"))
    assert mapped.json() == ["/base/services/mounts/a/api", "own-proxy", "admin"]

    mark = unique()
    settles(gateway, mount(f"{kcp.edge.url}/clusters/{mark}"))
    assert [call.user for call in kcp.edge.seen(f"/clusters/{mark}/api")] == ["front-proxy"]

    assert "mount's URL" in settles(gateway, mount(f"{kcp.edge.url}/{mark}/unmapped"), 404).text
    assert not kcp.edge.seen("/unmapped")
    assert "not https" in settles(gateway, mount("http://127.0.0.1:1/clusters/a"), 502).text


@pytest.mark.parametrize(
    ("broken", "why"),
    [
        ({"spec": {"cluster": 5}}, "spec.cluster"),
        ({"spec": {"cluster": "../x"}}, "spec.cluster"),
        ({"spec": "text"}, "spec"),
        ({"spec": {"mount": {}, "URL": "ftp://a"}}, "not an http or https URL"),
        ({"spec": {"mount": {}, "URL": "https://127.0.0.1:1/clusters/b?watch=1"}}, "has a query"),
        ({"spec": {"cluster": "root"}, "annotations": {"kcp.io/cluster": ""}}, "kcp.io/cluster"),
    ],
)
def test_a_malformed_object_is_logged_and_skipped(kcp, front, settles, caplog, broken, why):
    name = unique("broken")
    kcp.root.put("Workspace", "root", name, **broken)
    settles(front, f"root:{kcp.root.add_workspace('root', 'root')}")
    settles(front, f"root:{name}", 403)
    assert any(name in message and why in message for message in caplog.messages)
    kcp.root.delete("Workspace", "root", name)


def test_kubectl_and_watches(plane, front, team, namespace):
    kubeconfig = front.kubeconfig(prefix=f"/clusters/{team['path']}", namespace=namespace)
    client = front.client(prefix=f"/clusters/{team['path']}")
    with client.stream(
        "GET", f"/api/v1/namespaces/{namespace}/configmaps?watch=1&resourceVersion=0"
    ) as watch:
        plane.kubectl("create", "configmap", "seen", kubeconfig=kubeconfig)
        assert json.loads(next(watch.iter_lines()))["object"]["metadata"]["name"] == "seen"


def test_upgrades(plane, front, team, namespace):
    kubeconfig = front.kubeconfig(prefix=f"/clusters/{team['path']}", namespace=namespace)
    with Kubelet(plane, namespace) as kubelet:
        result = plane.kubectl("exec", "-i", kubelet.pod, "--", "cat", kubeconfig=kubeconfig, stdin="hello")
    assert result.stdout == "hello"


def test_privileged_groups_are_dropped(front):
    groups = [
        "system:masters",
        "system:kcp:logical-cluster-admin",
        "system:kcp:initializer:x",
        "system:kcp:admin",
    ]
    seen = whoami(
        front.client("system:someone", [*groups, "system:kcp:terminator:x"], prefix="/clusters/root")
    )
    assert seen["username"] == "system:someone"
    assert set(seen["groups"]) == {"system:kcp:admin", "system:authenticated"}


def test_a_caller_that_we_cannot_judge_gets_nothing_of_ours(kcp, front):
    claims = {"X-Remote-User": "admin", "X-Remote-Extra-A": "b"}
    for token, status in ((None, 403), ("made-up", 401)):
        mark = unique()
        answer = front.client(None, token=token, headers=claims).get(f"/clusters/root/api/v1/pods?{mark}")
        assert answer.status_code == status
        (call,) = kcp.root.seen(mark)
        assert call.user is None
        assert call.headers["Authorization"] == (token and f"Bearer {token}")
        assert not [name for name in call.headers if name.lower().startswith("x-remote-")]


def test_the_shard_judges_as_by_the_callers_rights(plane, front, namespace):
    user, account = unique("ann"), f"system:serviceaccount:{namespace}:robot"
    options = {"prefix": "/clusters/root", "headers": {"Impersonate-User": "bob"}}
    callers = [front.client(user, **options), front.client(token=plane.token(namespace, "robot"), **options)]
    assert [whoami(caller) for caller in (*callers, front.client(None, **options))] == [403] * 3
    for name in (user, account):
        plane.grant([rule("impersonate", "users", names=["bob"])], user=name)
    eventually(lambda: all(whoami(caller) != 403 for caller in callers))
    assert [whoami(caller)["username"] for caller in callers] == ["bob", "bob"]


def test_service_accounts_in_pods_are_sent_to_their_cluster(plane, kcp, front, team, namespace):
    plain = plane.token(namespace, "robot")
    token = in_cluster(plane, plain, team["cluster"])
    directly = whoami(plane.client(token=token))
    assert directly["extra"]
    assert whoami(front.client(token=token)) == directly
    assert kcp.root.calls[-1].headers["Authorization"] == f"Bearer {token}"
    assert kcp.root.seen(f"POST /clusters/{team['cluster']}/apis/authentication")

    assert whoami(front.client(token=plain)) == 404
    assert whoami(front.client(token=token, headers={"X-Kubernetes-Sharded-Request": "true"})) == 404
    assert whoami(front.client(token=in_cluster(plane, plain, "root/api/v1/secrets"))) == 403
    # The claim picks a shard and proves nothing.
    assert whoami(front.client(token=in_cluster(plane, plain, team["org"]))) == 401


def test_a_service_account_that_a_shard_vouches_for_keeps_its_extras(plane, kcp, run_gateway):
    """A shard that serves a mount comes back through the front proxy in this way."""
    proxy = {"clientCAFile": plane.front_proxy_ca.cert, "allowedNames": ["front-proxy"]}
    gateway = run_gateway(kcp=settings(plane, kcp.root.url), authentication={"requestHeader": proxy})
    headers = {
        "X-Remote-User": "system:serviceaccount:a:b",
        "X-Remote-Group": "system:serviceaccounts",
        "X-Remote-Extra-authentication.kcp.io%2Fcluster-name": "root",
    }
    options = {"verify": plane.ca.client_context(plane.front_proxy), "headers": headers}
    directly = whoami(plane.client(**options))
    assert directly["extra"] == {"authentication.kcp.io/cluster-name": ["root"]}
    assert whoami(gateway.client(prefix="/clusters/root", **options)) == directly


def test_filters_limits_audit_and_metrics_know_the_workspace(plane, kcp, team, run_gateway, tmp_path):
    seen = []

    async def look(request, call_next):
        seen.append((request.workspace, request.path, request.info.verb, request.info.resource))
        return await call_next(request)

    gateway = run_gateway(
        kcp=settings(plane, kcp.root.url),
        filters=[look],
        audit={"file": tmp_path / "audit.log"},
        limits=[{"match": {"clusters": [team["cluster"]], "resources": ["pods"]}, "qps": 0.001}],
    )
    client = gateway.client()
    places = (team["path"], team["cluster"], "root", "root", "nowhere")
    assert [client.get(f"/clusters/{at}/api/v1/pods").status_code for at in places] == [
        200,
        429,
        200,
        200,
        403,
    ]
    assert seen[0] == (team["cluster"], "/api/v1/pods", "list", "pods")

    log = tmp_path / "audit.log"
    event = json.loads(eventually(lambda: log.exists() and log.read_text()).splitlines()[0])
    assert event["requestURI"] == f"/clusters/{team['path']}/api/v1/pods"
    assert event["objectRef"]["resource"] == "pods"
    assert team["cluster"] in event["annotations"].values()
    assert {shard.url for shard in kcp} & set(event["annotations"].values())

    assert gateway.metric("kubefront_kcp_requests_total", mapping="/clusters/") == 3
    assert gateway.metric("kubefront_kcp_unresolved_total", reason="unknown") == 1
    assert gateway.metric("kubefront_kcp_logical_clusters", shard="edge") >= 1
    shards = {shard["name"]: shard for shard in gateway.admin_get("/status.json").json()["kcp"]["shards"]}
    # Only the first 12 are named, and which those are depends on what other tests have left.
    for shard in shards.values():
        assert len(shard["paths"]) == min(12, shard["clusters"]) > 0
    assert not {"root", *shards["root"]["paths"]} & set(shards["edge"]["paths"])
    metrics = gateway.admin_get("/metrics").text
    assert not [name for name in (*team.values(), "nowhere") if name in metrics]


@pytest.mark.slow
def test_secrets_stay_out_of_the_audit_log_under_every_prefix(
    plane, kcp, team, run_gateway, upstream, namespace, settles
):
    def virtual_workspace(call):
        call.target = call.target[call.target.index("/api/") :].replace(":hash", "")
        call.relay()

    upstream.on("/services/", virtual_workspace)
    password, core = unique("password"), f"/api/v1/namespaces/{namespace}"
    for kind in ("secrets", "configmaps"):
        notes = {"note": password if kind == "secrets" else "public"}
        plane.request("POST", f"{core}/{kind}", {"metadata": {"name": "a", "annotations": notes}})
    file, policy = (plane.directory / unique(name) for name in ("audit", "policy"))
    gateway = run_gateway(
        kcp=settings(plane, kcp.root.url, [mapping(plane), mapping(plane, "/services/", upstream.url)]),
        audit={"file": file, "policyFile": write_policy(policy, {"level": "RequestResponse"})},
    )
    settles(gateway, team["path"])
    # A Table does not say that it holds Secrets, so only the path can.
    client = gateway.client(headers={"accept": "application/json;as=Table;g=meta.k8s.io;v=v1"})
    for prefix, suffix in [
        (f"/clusters/{team['path']}", ""),
        (f"/services/apiexport/root/export/clusters/{team['cluster']}", ""),
        ("/services/apiexport/root/export/clusters/*", ":hash"),
        ("/services/other", ""),
    ]:
        secrets, public = (client.get(f"{prefix}{core}/{kind}{suffix}") for kind in ("secrets", "configmaps"))
        assert password in secrets.text
        event = event_for(file, secrets)
        assert (event["level"], event["annotations"]["kubefront/body-omitted"]) == ("Metadata", "sensitive")
        assert event_for(file, public)["responseObject"] == public.json()
    assert password not in file.read_text()
