"""A mount's URL cannot make the server read another request than the one that the gateway judges."""

import pytest

from tests.observe.audit_file import event_for, write_policy
from tests.support import FaultyUpstream, GatewayThread, eventually, unique
from tests.workspaces.kcp import mapping, settings

SECRETS = "/api/v1/namespaces/a/secrets"
TUNNEL = "/services/m/apis/example.org/v1/clusters/a/proxy"
# The path of a mount's URL, and what the client adds to it. Together they ask for Secrets.
SPLIT = [
    ("/clusters/root/api/v1/namespaces/a", "/secrets"),
    ("/clusters/root/api/v1/namespaces/a/secrets/proxy", "/"),
    ("/clusters", f"/root{SECRETS}"),
    ("/services/m/api", "/v1/secrets"),
    ("/services/m/%61pi%2Fv1", "/secrets"),
    ("/services/m/api/v1/namespaces", "/api/secrets"),  # looks like discovery
    ("/services/m/api/v1/namespaces", "/api/secrets/pods"),
    ("/services/m/api/v1/namespaces/clusters/secrets", "/b"),
    ("/services/m/api/v1/namespaces/a/secrets/proxy", "/"),
    ("/services", f"/m{SECRETS}"),
    ("/services/apiexport/root", f"/apis/clusters/root{SECRETS}"),
]


@pytest.fixture(scope="module")
def backend(plane):
    """Answers with the path that it was sent."""
    with FaultyUpstream(plane, default=lambda call: call.respond(200, {"sent": call.target})) as server:
        yield server


@pytest.fixture(scope="module")
def mounts(kcp, backend):
    """The workspace path of a mount, by the path of its URL."""
    made = {}

    def add(path, name=None):
        made[path] = f"root:{kcp.root.add_workspace('root', name=name, mount={}, URL=backend.url + path)}"
        return made[path]

    for path in (*(path for path, _ in SPLIT), TUNNEL, "/clusters/root:unknown"):
        add(path)
    made["chain"] = add(f"/clusters/{made['/services/m/api']}")
    loop = unique("loop")
    made["loop"] = add(f"/clusters/root:{loop}", loop)
    made["plain chain"] = add(f"/clusters/{add('/clusters/root')}")
    add("/services/apiexport/root/api/clusters/root")
    add("/services/m")
    return made


@pytest.fixture(scope="module", params=["/clusters/", "/"])
def section(request, plane, kcp, backend, mounts):
    """With `/clusters/` the gateway follows a mount, and with `/` the backend does."""
    paths = (request.param, "/services/", "/own/")
    return settings(plane, kcp.root.url, [mapping(plane, path, backend.url) for path in paths])


@pytest.fixture(scope="module", params=["deny", "allow"])
def guarded(request, plane, section, mounts):
    """A client of a gateway whose policy keeps it from Secrets."""
    if request.param == "deny":
        config = {"kcp": section, "deny": [{"match": {"resources": ["secrets"]}, "reason": "no secrets"}]}
    else:
        config = {"kcp": section | {"allow": [{"resources": ["pods"]}]}}
    with GatewayThread(plane, **config) as gateway:
        yield settled(gateway, mounts)


@pytest.fixture(scope="module")
def audited(plane, kcp, backend, mounts):
    """A client of a gateway with no policy, and its audit log, which asks for every body."""
    file, policy = (plane.directory / unique(name) for name in ("audit", "policy"))
    with GatewayThread(
        plane,
        kcp=settings(plane, kcp.root.url, [mapping(plane), mapping(plane, "/services/", backend.url)]),
        audit={"file": file, "policyFile": write_policy(policy, {"level": "RequestResponse"})},
    ) as gateway:
        yield settled(gateway, mounts), file


def settled(gateway, mounts):
    client = gateway.client()
    eventually(lambda: client.get(f"/clusters/{mounts['/services/m']}/api").is_success)
    eventually(lambda: client.get("/clusters/nowhere/api").status_code == 403)
    return client


def test_a_rule_on_resources_holds_wherever_the_url_ends(guarded, mounts):
    for path, rest in [*SPLIT, ("chain", "/v1/secrets"), ("/services/m", SECRETS)]:
        answer = guarded.get(f"/clusters/{mounts[path]}{rest}")
        assert answer.status_code == 403 and "not permitted" not in answer.text, (path, answer.text)


@pytest.mark.parametrize(
    ("path", "why"),
    [(TUNNEL, "inside an API path"), ("/clusters/root:unknown", "does not know"), ("loop", "more than 8")],
)
def test_a_mount_that_cannot_be_judged_is_refused(guarded, mounts, path, why):
    answer = guarded.get(f"/clusters/{mounts[path]}/api/v1/pods")
    assert answer.status_code == 403 and why in answer.text


def test_ordinary_mounts_are_served(guarded, mounts):
    for path in ("/services/m", "/services/apiexport/root/api/clusters/root", "plain chain"):
        for rest in ("/api", "/openapi/v3/apis/apps/v1", "/api/v1/namespaces/api/pods/clusters"):
            assert guarded.get(f"/clusters/{mounts[path]}{rest}").json()["sent"].endswith(rest)


def test_a_mappings_prefix_hides_no_resource_either(guarded):
    assert guarded.get("/own/x/api/v1/pods").json() == {"sent": "/own/x/api/v1/pods"}
    for path in (
        f"/own/x{SECRETS}",
        f"/services/m/clusters/root/x{SECRETS}",
        "/services/m/api/v1/namespaces/a/services/b/proxy/clusters/root/healthz",
    ):
        assert guarded.get(path).status_code == 403, path


def test_with_no_policy_a_secret_is_refused_or_audited_as_one(audited, mounts):
    client, file = audited
    served = []
    for path, rest in SPLIT:
        answer = client.get(f"/clusters/{mounts[path]}{rest}")
        if answer.status_code != 403:
            event = event_for(file, answer)
            assert (event["level"], event["objectRef"]["resource"]) == ("Metadata", "secrets")
            served.append(path)
    assert served == [path for path, _ in SPLIT if path.startswith("/clusters")]


def test_with_no_policy_a_mount_may_end_in_a_proxy(audited, mounts):
    client, file = audited
    answer = client.get(f"/clusters/{mounts[TUNNEL]}{SECRETS}")
    assert answer.json() == {"sent": TUNNEL + SECRETS}
    assert event_for(file, answer)["annotations"]["kubefront/body-omitted"] == "sensitive"
