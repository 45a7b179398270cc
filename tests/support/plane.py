"""The public control plane, with the shortcuts that our own tests want."""

import secrets

import httpx

from kubefront.testing import ControlPlane
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"


def unique(prefix="test"):
    return f"{prefix}-{secrets.token_hex(4)}"


def rule(verbs, resources, group="", names=()):
    """An RBAC rule from space-separated words: `rule("get list", "deployments", "apps")`."""
    return {
        "verbs": verbs.split(),
        "resources": resources.split(),
        "apiGroups": [group],
        "resourceNames": list(names),
    }


GATEWAY_RULES = [
    rule("impersonate", "users groups serviceaccounts"),
    # RBAC has no wildcard for `userextras/KEY` short of the whole group.
    rule("impersonate", "*", "authentication.k8s.io"),
    rule("create", "tokenreviews", "authentication.k8s.io"),
    rule("create", "subjectaccessreviews", "authorization.k8s.io"),
    rule("get list watch", "apiservices", "apiregistration.k8s.io"),
    rule("get list watch", "customresourcedefinitions", "apiextensions.k8s.io"),
    rule("get list watch", "endpointslices", "discovery.k8s.io"),
]
GATEWAY_USERS = {
    "kubefront": GATEWAY_RULES,
    "kubefront-reader": [*GATEWAY_RULES, rule("get list watch", "*", "*")],
}


class Plane(ControlPlane):
    def __enter__(self):
        super().__enter__()
        self._clients = []
        try:
            for user, rules in GATEWAY_USERS.items():
                self.grant(rules, user=user)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for client in self._clients:
            client.close()
        super().__exit__(*error)

    @property
    def sandbox(self):
        """For further processes and ports that should end with this control plane."""
        return self._sandbox

    def client_options(self, user="admin", groups=(), *, token=None, url=None, headers=None, **options):
        """Arguments for an httpx client. With `user=None` or a token, it shows no certificate."""
        pair = self.certificate(user, groups) if user and not token else None
        login = {"Authorization": f"Bearer {token}"} if token else {}
        return {
            "base_url": url or self.url,
            "verify": self.ca.client_context(pair),
            "headers": {**login, **(headers or {})},
            "timeout": 60,
            "trust_env": False,
            **options,
        }

    def client(self, *args, **options):
        """An `httpx.Client` that closes with the control plane. See `client_options`."""
        self._clients.append(httpx.Client(**self.client_options(*args, **options)))
        return self._clients[-1]

    def async_client(self, *args, **options):
        """An `httpx.AsyncClient`, for `async with`. See `client_options`."""
        return httpx.AsyncClient(**self.client_options(*args, **options))

    def namespace(self, prefix="test"):
        name = unique(prefix)
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        return name

    def token(self, namespace, name):
        """Create a service account, and return a token for it."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self.request("POST", accounts, {"metadata": {"name": name}})
        return self.request("POST", f"{accounts}/{name}/token", {"spec": {}})["status"]["token"]

    def grant(self, rules, *, user=None, group=None, namespace=None):
        """Give RBAC rules to a user or a group, and wait until every running server applies them."""
        name = unique("grant")
        kind = "Role" if namespace else "ClusterRole"
        base = f"/apis/{RBAC}/v1" + (f"/namespaces/{namespace}" if namespace else "")
        # A right that only this role gives shows when the role has taken effect.
        marker = rule("get", name, "marker.test")
        self.request(
            "POST", f"{base}/{kind.lower()}s", {"metadata": {"name": name}, "rules": [*rules, marker]}
        )
        binding = {
            "metadata": {"name": name},
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"apiGroup": RBAC, "kind": "User" if user else "Group", "name": user or group}],
        }
        self.request("POST", f"{base}/{kind.lower()}bindings", binding)
        attributes = {"verb": "get", "group": "marker.test", "resource": name, "namespace": namespace}
        review = {
            "spec": {"user": user, "groups": [group] if group else [], "resourceAttributes": attributes}
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        running = [server for server in self.servers if server.process.running]
        eventually(lambda: all(s.request("POST", path, review)["status"]["allowed"] for s in running))
        return name

    def install_crd(self, kind="Widget", *, group=None, namespaced=True):
        """Define a kind that takes any fields and has `/status`, at v1. Returns its group."""
        group, plural = group or f"{unique('g')}.example.com", f"{kind.lower()}s"
        version = {
            "name": "v1",
            "served": True,
            "storage": True,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        }
        spec = {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        }
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        self.request("POST", path, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        client = self.client()
        eventually(lambda: client.get(f"/apis/{group}/v1/{plural}").is_success)
        eventually(lambda: f'"{plural}"' in client.get(f"/apis/{group}/v1").text)
        return group

    def audited(self, audit_id):
        """The API server's own record of the request with this Audit-ID."""

        def find():
            events = (event for server in self.servers for event in server.audit_events())
            return next((event for event in events if event["auditID"] == audit_id), None)

        return eventually(find)
