"""Whom the API server sees, under each `identity`."""

import re
from pathlib import Path

import pytest
import yaml

from kubefront import Config
from kubefront.gateway import explain
from kubefront.kube.user import User
from tests.authn.issuer import whoami
from tests.support.plane import rule, unique

MODES = ["impersonate", "frontProxy", "passthrough"]
FORGED = {
    "X-Remote-User": "admin",
    "X-Remote-Uid": "0",
    "X-Remote-Group": "system:masters",
    "X-Remote-Extra-Scopes": "all",
}


@pytest.mark.parametrize("identity", MODES)
def test_callers_have_the_identity_and_rights_that_they_have_directly(
    plane, namespace, run_gateway, identity
):
    gateway, group = run_gateway({"identity": identity}), unique("readers")
    plane.grant([rule("list", "configmaps")], group=group, namespace=namespace)
    logins = [
        {"user": "ann", "groups": [group]},
        {"user": "Zoë Ng", "groups": [f"group-{number}" for number in range(500)]},
        {"token": plane.token(namespace, "robot")},
    ]
    for login, status in zip(logins, (200, 403, 403), strict=True):
        direct = plane.client(**login)
        expected = whoami(direct)
        assert expected["extra"]
        for client in (gateway.client(**login), gateway.client(**login, http2=True, headers=FORGED)):
            assert whoami(client) == expected
            path = f"/api/v1/namespaces/{namespace}/configmaps"
            assert client.get(path).status_code == direct.get(path).status_code == status


@pytest.mark.parametrize("identity", MODES)
def test_extras_keep_their_keys_as_the_cluster_spelt_them(upstream, run_gateway, identity):
    extra = {"accessKeyId": ["A"], "example.com/a b%": ["1", "2"]}
    user = {"username": "cloud", "uid": "aws:1", "groups": ["g", "system:authenticated"], "extra": extra}
    upstream.on("tokenreviews", lambda c: c.respond(201, {"status": {"authenticated": True, "user": user}}))
    client = run_gateway({"identity": identity, "servers": [upstream.url]}).client(token="cloud-token")
    if identity == "passthrough":
        whoami(client)
        (call,) = upstream.seen("selfsubjectreviews")
        assert call.headers["Authorization"] == "Bearer cloud-token"
        assert call.user is None
        assert not [name for name in call.headers if name.lower().startswith("impersonate-")]
    else:
        assert whoami(client) == user
        assert "Authorization" not in upstream.seen("selfsubjectreviews")[0].headers


def test_passthrough_does_not_send_a_token_that_was_not_the_login(plane, namespace, run_gateway):
    client = run_gateway({"identity": "passthrough"}).client("ann")
    assert whoami(client, plane.token(namespace, "robot"))["username"] == "ann"


def test_self_shows_the_gateway_and_only_to_allowed_callers(run_gateway):
    gateway = run_gateway({"identity": "self", "allow": [{"users": ["ann"]}]})
    assert whoami(gateway.client("ann", headers=FORGED))["username"] == "admin"
    assert whoami(gateway.client("bob")) == 403
    assert whoami(gateway.client(None)) == 401


@pytest.mark.parametrize("identity", MODES)
def test_connection_cannot_strip_the_identity(run_gateway, identity):
    named = "Impersonate-User, Impersonate-Group, X-Remote-User, X-Remote-Group, Authorization"
    seen = whoami(run_gateway({"identity": identity}).client("ann", ["dev"]), headers={"Connection": named})
    assert (seen["username"], seen["groups"]) == ("ann", ["dev", "system:authenticated"])


@pytest.mark.parametrize("identity", ["impersonate", "frontProxy"])
def test_drop_groups_holds_for_every_kind_of_login(plane, namespace, run_gateway, identity):
    drop = {"dropGroups": ["admins", "team:*", "system:*"]}
    gateway = run_gateway({"identity": identity}, authentication=drop)
    client = gateway.client("ann", ["admins", "admins2", "team:a"])
    assert whoami(client)["groups"] == ["admins2", "system:authenticated"]
    assert whoami(gateway.client(token=plane.token(namespace, "robot")))["groups"] == ["system:authenticated"]


def test_filters_get_one_user_object_and_no_credential(plane, namespace, run_gateway):
    seen = []

    async def record(request, call_next):
        seen.append((request.user, request.headers.get("authorization")))
        return await call_next(request)

    gateway = run_gateway(filters=[record])
    for client in (gateway.client("ann"), gateway.client(token=plane.token(namespace, "robot"))):
        seen.clear()
        assert client.get("/version").is_success and client.get("/version").is_success
        assert seen[0][0] is seen[1][0]
        assert [authorization for _, authorization in seen] == [None, None]


def test_without_a_credential_nothing_is_forwarded(upstream, run_gateway):
    client = run_gateway({"servers": [upstream.url]}).client(None, headers=FORGED)
    answer = client.get("/api/v1/secrets", headers={"Impersonate-User": "admin"})
    assert (answer.status_code, answer.json()["reason"]) == (401, "Unauthorized")
    assert not upstream.seen("secrets")


def test_the_narrow_role_in_the_manual_serves_its_users_and_nobody_else(plane, run_gateway):
    page = (Path(__file__).parents[2] / "docs/security.md").read_text()
    credential = unique("narrow")
    plane.grant(yaml.safe_load(re.search("```yaml(.*?)```", page, re.S)[1])["rules"], user=credential)
    gateway = run_gateway(credential=credential)
    assert whoami(gateway.client("sso:ann@example.com", ["sso:staff"]))["username"] == "sso:ann@example.com"
    assert whoami(gateway.client("admin")) == 403
    stolen = {"Impersonate-User": "sso:ann@example.com", "Impersonate-Group": "system:masters"}
    assert whoami(plane.client(credential), headers=stolen) == 403


async def test_explain_shows_dropped_groups(run_gateway):
    config = Config.load(run_gateway(authentication={"dropGroups": ["admins"]}).config_file)
    notes = dict(await explain(config, "GET", "/version", User("ann", groups=["admins", "dev"])))
    assert notes["authenticate"].endswith("ann, in dev, system:authenticated; dropGroups removes admins")
