"""Whom a scope applies to."""

import pytest

from tests.policy.tenancy import GATEWAY, INSIDE, MERGE, OUTSIDE, names
from tests.support import rule, unique

EVERYTHING = ["blue-a", "red-a", "red-b"]


@pytest.fixture
def collection(space):
    space.add("configmaps", "red-a", INSIDE | {"colour": "red"})
    space.add("configmaps", "blue-a", INSIDE | {"colour": "blue"})
    space.add("configmaps", "red-b", OUTSIDE | {"colour": "red"})
    return space.path("configmaps")


def scope(selector, **keys):
    return {"resources": ["configmaps"], "labelSelector": selector, **keys}


@pytest.fixture
def serve(run_gateway, tenancy):
    return lambda *scopes, **settings: run_gateway({"scopes": list(scopes)}, credential=GATEWAY, **settings)


def test_every_scope_that_matches_applies(serve, collection):
    gateway = serve(
        scope("tenant=a", **{"except": {"users": ["admin"]}}),
        scope("colour=red", match={"userGroups": ["red"]}),
    )
    both = gateway.client("ann", ["confined", "red"])
    assert names(both.get(collection)) == ["red-a"]
    assert names(gateway.client("ann", ["confined"]).get(collection)) == ["blue-a", "red-a"]
    assert names(gateway.client("admin").get(collection)) == EVERYTHING
    assert both.get(f"{collection}/blue-a").status_code == 404
    moved = both.patch(
        f"{collection}/red-a", json={"metadata": {"labels": {"colour": "blue"}}}, headers=MERGE
    )
    assert 'scope "colour=red"' in moved.json()["message"]


def test_as_sheds_no_scope_and_adds_those_of_the_other_user(serve, collection):
    gateway = serve(
        scope("tenant=a", **{"except": {"users": ["admin"], "userGroups": ["system:authenticated"]}})
    )
    as_admin, as_ann = (
        {"impersonate-user": "admin"},
        {"impersonate-user": "ann", "impersonate-group": "confined"},
    )
    assert names(gateway.client("ann", ["confined"]).get(collection, headers=as_admin)) == ["blue-a", "red-a"]
    assert names(gateway.client("admin").get(collection, headers=as_ann)) == ["blue-a", "red-a"]
    assert names(gateway.client("admin").get(collection, headers=as_admin)) == EVERYTHING


def test_a_dropped_group_still_confines_and_no_longer_exempts(serve, collection):
    gateway = serve(
        scope("tenant=a", match={"userGroups": ["old:red"]}, **{"except": {"userGroups": ["old:root"]}}),
        authentication={"dropGroups": ["old:*"]},
    )
    assert names(gateway.client("admin", ["old:red", "old:root"]).get(collection)) == ["blue-a", "red-a"]
    headers = {"impersonate-user": "admin", "impersonate-group": "old:red"}
    assert names(gateway.client("admin").get(collection, headers=headers)) == ["blue-a", "red-a"]


def test_service_accounts_of_one_name_are_told_apart(plane, serve, space, collection):
    first, second = plane.namespace(), plane.namespace()
    tokens = {namespace: plane.token(namespace, "robot") for namespace in (first, second)}
    plane.grant([rule("list delete", "configmaps")], user=f"system:serviceaccount:{first}:robot")
    gateway = serve(scope("tenant=a", match={"userGroups": [f"system:serviceaccounts:{first}"]}))
    assert names(gateway.client(token=tokens[first]).get(collection)) == ["blue-a", "red-a"]
    deleted = [gateway.client(token=token).delete(f"{collection}/red-b") for token in tokens.values()]
    assert [response.status_code for response in deleted] == [404, 403]

    # The groups that `--as` implies for an account count as its own do.
    plane.grant([rule("list", "configmaps")], user=f"system:serviceaccount:{second}:robot")
    for namespace, expected in ((first, ["blue-a", "red-a"]), (second, EVERYTHING)):
        headers = {"impersonate-user": f"system:serviceaccount:{namespace}:robot"}
        assert names(gateway.client("admin").get(collection, headers=headers)) == expected


def test_a_scope_for_one_namespace_holds_in_a_list_of_all(serve, space, collection):
    client = serve(scope("tenant=a", match={"namespaces": [space.name]})).client("admin")
    response = client.get("/api/v1/configmaps", params={"fieldSelector": f"metadata.namespace={space.name}"})
    assert names(response) == ["blue-a", "red-a"]
    assert names(client.get("/api/v1/namespaces/kube-system/configmaps"))


def test_a_scope_on_everything_leaves_reviews_alone(serve, collection):
    gateway = serve(scope("tenant=a", resources=["*"]))
    assert names(gateway.client().get(collection)) == ["blue-a", "red-a"]
    assert gateway.kubectl("auth", "can-i", "get", "pods").stdout.strip() == "yes"


def test_with_the_gateways_own_identity_rbac_still_comes_first(run_gateway, plane, collection):
    cluster = {"identity": "self", "allow": [{"users": ["ann"]}], "scopes": [scope("tenant=a")]}
    client = run_gateway(cluster).client("ann")
    nobody = {"impersonate-user": unique()}
    for name in EVERYTHING:
        path = f"{collection}/{name}"
        assert (
            client.delete(path, headers=nobody).json() == plane.client().delete(path, headers=nobody).json()
        )
    assert [client.delete(f"{collection}/{name}").status_code for name in EVERYTHING] == [200, 200, 404]


def test_500_groups_cost_one_review_for_each_shape_of_request(serve, collection):
    gateway = serve(scope("tenant=a", match={"userGroups": ["g499"]}))
    client = gateway.client("ann", ["confined", *(f"g{number}" for number in range(500))])
    assert names(client.get(collection)) == ["blue-a", "red-a"]
    assert gateway.metric("kubefront_access_reviews_total") == 0
    assert client.patch(f"{collection}/red-a", json={}, headers=MERGE).status_code == 200
    assert gateway.metric("kubefront_access_reviews_total") == 1


@pytest.mark.parametrize(
    "writes_only",
    [
        {"except": {"verbs": ["get", "list", "watch"]}},
        {"match": {"verbs": ["create", "update", "patch", "delete"]}},
    ],
)
def test_a_scope_on_writes_holds_for_websocket_exec_and_delete_collection(serve, space, writes_only):
    pod = space.add("pods", "theirs", OUTSIDE)
    client = serve(scope("tenant=a", resources=["pods"], **writes_only)).client()
    assert client.get(pod).status_code == 200
    assert client.get(f"{pod}/exec?command=ls&stdout=1").status_code == 404
    client.delete(space.path("pods")).raise_for_status()
    assert space.read(pod)


@pytest.mark.parametrize("name", ["events", "events/*", "events.events.k8s.io", "*.events.k8s.io"])
def test_a_match_on_events_holds_under_both_their_names(serve, space, name):
    event = {"metadata": {"name": "theirs", "labels": OUTSIDE}, "involvedObject": {"namespace": space.name}}
    space.admin.post(f"/api/v1/namespaces/{space.name}/events", json=event).raise_for_status()
    client = serve(scope("tenant=a", resources=["*"], match={"resources": [name]})).client()
    for root in ("/api/v1", "/apis/events.k8s.io/v1"):
        assert names(client.get(f"{root}/namespaces/{space.name}/events")) == []
