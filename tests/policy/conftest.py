import base64
import json

import pytest

from tests.policy.tenancy import GATEWAY, SCOPE, SCOPED, Space
from tests.support import FaultyUpstream, GatewayThread, rule, unique
from tests.support.plane import GATEWAY_RULES


@pytest.fixture(scope="session")
def tenancy(plane):
    """A group with every right, a gateway user with only the documented ones, and a custom resource."""
    plane.grant([rule("*", "*", "*")], group="confined")
    plane.grant([*GATEWAY_RULES, rule("get", "*", "*")], user=GATEWAY)
    return plane.install_crd()


@pytest.fixture(scope="module")
def scoped(plane, tenancy):
    """A gateway that confines the group `confined`, and RBAC-less `guests`, to `tenant=a`."""
    scope = SCOPE | {"resources": [*SCOPED, f"widgets.{tenancy}"]}
    with GatewayThread(plane, {"scopes": [scope]}, credential=GATEWAY) as gateway:
        yield gateway


@pytest.fixture
def tenant(scoped):
    return scoped.client("ann", ["confined"])


@pytest.fixture
def space(plane, tenancy):
    return Space(plane, tenancy)


@pytest.fixture
def mutating_webhook(plane):
    """Registers an admission webhook that patches every ConfigMap created in one namespace."""
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    name = unique()

    def register(namespace, patch):
        def admit(call):
            review = json.loads(call.body)
            verdict = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
            call.respond(200, review | {"response": verdict | {"patch": _base64(json.dumps(patch).encode())}})

        server.on("POST", admit)
        rules = [
            {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
        ]
        webhook = {
            "name": "relabel.example.com",
            "clientConfig": {"url": server.url, "caBundle": _base64(plane.ca.cert.read_bytes())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": rules,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        plane.request("POST", path, {"metadata": {"name": name}, "webhooks": [webhook]})

    with FaultyUpstream(plane) as server:
        yield register
        plane.request("DELETE", f"{path}/{name}")


def _base64(data):
    return base64.b64encode(data).decode()
