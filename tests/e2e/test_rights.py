"""A caller has the identity and the rights that they have directly: no more, and no fewer."""

import json

import pytest

from tests.support import GatewayThread, rule, unique


@pytest.fixture(scope="module", params=["impersonate", "frontProxy", "passthrough"])
def gateway(request, plane):
    with GatewayThread(plane, {"identity": request.param}) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def home(plane):
    namespace = plane.namespace()
    plane.request("POST", f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": {"name": "open"}})
    return namespace


@pytest.fixture(scope="module", params=["certificate", "token"])
def login(request, plane, home):
    """Someone who may read ConfigMaps by their name, and create one kind of thing by their group."""
    name = unique("caller")
    if request.param == "certificate":
        user, group = name, unique("team")
        login = {"user": user, "groups": [group, "with space"]}
    else:
        user, group = f"system:serviceaccount:{home}:{name}", f"system:serviceaccounts:{home}"
        login = {"token": plane.token(home, name)}
    plane.grant([rule("get list", "configmaps")], user=user, namespace=home)
    plane.grant([rule("create", "serviceaccounts")], group=group, namespace=home)
    return login


def test_kubectl_auth_whoami_is_the_same(plane, gateway, login):
    def whoami(kubeconfig):
        printed = plane.kubectl("auth", "whoami", "-o", "json", kubeconfig=kubeconfig).stdout
        return json.loads(printed)["status"]["userInfo"]

    assert whoami(gateway.kubeconfig(**login)) == whoami(plane.kubeconfig(**login))


def test_kubectl_auth_can_i_is_the_same(plane, gateway, login, home):
    def can_i(source, *question):
        kubeconfig = source.kubeconfig(**login, namespace=home)
        return plane.kubectl("auth", "can-i", *question, kubeconfig=kubeconfig, check=False).stdout

    assert sorted(can_i(gateway, "--list").splitlines()) == sorted(can_i(plane, "--list").splitlines())
    assert can_i(gateway, "list", "configmaps") == "yes\n"
    assert can_i(gateway, "impersonate", "users") == "no\n"


def test_requests_get_the_same_verdicts(plane, gateway, login, home):
    base = f"/api/v1/namespaces/{home}"
    expected = [
        ("GET", f"{base}/configmaps/open", 200),
        ("GET", f"{base}/configmaps/absent", 404),
        ("POST", f"{base}/serviceaccounts?dryRun=All", 201),
        ("GET", "/version", 200),
        ("GET", f"{base}/configmaps?watch=1", 403),
        ("DELETE", f"{base}/configmaps/open", 403),
        ("GET", f"{base}/secrets", 403),
        ("GET", "/api/v1/configmaps", 403),
        ("GET", "/metrics", 403),
        # The gateway's own credential may do these two.
        ("POST", "/apis/authentication.k8s.io/v1/tokenreviews", 403),
        ("GET", "/apis/apiregistration.k8s.io/v1/apiservices", 403),
    ]
    clients = plane.client(**login), gateway.client(**login)
    for method, path, status in expected:
        body = {"metadata": {"name": "new"}} if method == "POST" else None
        direct, through = (client.request(method, path, json=body) for client in clients)
        assert (through.status_code, direct.status_code) == (status, status), path
        if status != 201:
            assert through.json() == direct.json(), path
