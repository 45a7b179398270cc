"""Discovery documents for stand-in servers, and ways to read real ones."""

from kubefront.kube.discovery import media_type

V2 = {"Accept": media_type("v2")}
V2BETA1 = {"Accept": media_type("v2beta1")}


def aggregated_group(group, **versions):
    """`aggregated_group("a.example", v1="cats dogs")`"""

    def resource(version, name):
        kind = {"group": group, "version": version, "kind": name[:-1].title()}
        names = {"resource": name, "singularResource": name[:-1]}
        return {**names, "responseKind": kind, "scope": "Cluster", "verbs": ["get", "list"]}

    listed = [
        {"version": name, "freshness": "Current", "resources": [resource(name, one) for one in text.split()]}
        for name, text in versions.items()
    ]
    return {"metadata": {"name": group}, "versions": listed}


def aggregated_list(*groups):
    return {"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "items": groups}


def legacy_resources(group_version, *names):
    resources = [{"name": name, "namespaced": False, "kind": "Pet", "verbs": ["get"]} for name in names]
    return {"kind": "APIResourceList", "groupVersion": group_version, "resources": resources}


def versions(client):
    """Every version in aggregated discovery, by its path."""
    return {
        "/".join(filter(None, (root, group["metadata"].get("name"), version["version"]))): version
        for root in ("/api", "/apis")
        for group in client.get(root, headers=V2).raise_for_status().json()["items"]
        for version in group.get("versions", ())
    }


def listed(client, group, version="v1"):
    """The freshness and the resource names of one version, or None."""
    found = versions(client).get(f"/apis/{group}/{version}")
    return found and (found["freshness"], [entry["resource"] for entry in found.get("resources", ())])
