"""Which bodies an event holds, the names of created objects, and dry runs."""

import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefront.kube import protobuf as pb
from kubefront.observe.audit.names import name_in_answer, name_in_request
from kubefront.observe.audit.objects import BodyOmitted, as_object
from tests.observe.audit_file import event_for, events_in, write_policy
from tests.support import GatewayThread, eventually, unique

PROTOBUF = {"content-type": pb.MEDIA_TYPE}


def audited(plane, folder, **audit):
    with GatewayThread(plane, audit={"file": folder / "audit.log", **audit}) as gateway:
        gateway.file = folder / "audit.log"
        yield gateway


@pytest.fixture(scope="module")
def verbose(plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("verbose")
    yield from audited(
        plane, folder, policyFile=write_policy(folder / "policy", {"level": "RequestResponse"})
    )


@pytest.fixture(scope="module")
def plain(plane, tmp_path_factory):
    yield from audited(plane, tmp_path_factory.mktemp("plain"))


@pytest.fixture
def maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


def config_map(size=1, **metadata):
    return {"metadata": metadata, "data": {"a": random.Random(1).randbytes(size // 2).hex()}}


def in_pieces(value):
    """httpx sends this with no Content-Length."""
    body = json.dumps(value, indent=1).encode()
    return (body[at : at + 50_000] for at in range(0, len(body), 50_000))


def why_omitted(gateway, response):
    event = event_for(gateway.file, response)
    assert event["level"] == "Metadata"
    assert not event.keys() & {"requestObject", "responseObject"}
    return event["annotations"]["kubefront/body-omitted"]


@pytest.mark.parametrize("prefix", ["", "/clusters/main"])
def test_no_secret_or_token_is_written(plane, verbose, namespace, prefix):
    client, core = verbose.client(prefix=prefix), f"/api/v1/namespaces/{namespace}"
    password, token = unique("password"), plane.token(namespace, "app")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"p": password}}
    patch = {
        "json": {"stringData": {"q": password}},
        "headers": {"content-type": "application/merge-patch+json"},
    }
    issued = client.post(f"{core}/serviceaccounts/app/token", json={"spec": {}})
    responses = [
        client.post(f"{core}/secrets", json=secret),
        client.get(f"{core}/secrets/db"),
        client.get(f"{core}/%73ecrets/db/"),
        client.get("/api/v1/secrets", headers={"accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}),
        client.patch(f"{core}/secrets/db", **patch),
        client.post(f"{core}/configmaps", json=secret),
        client.post(f"{core}/secret", json=secret),
        client.post("/apis/authentication.k8s.io/v1/tokenreviews", json={"spec": {"token": token}}),
        client.post(
            "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", json={"spec": {"namespace": "a"}}
        ),
        verbose.client().patch(f"/clusters/misspelt{core}/secrets/db", **patch),
        client.delete(f"{core}/secrets"),
        issued,
    ]
    assert [why_omitted(verbose, response) for response in responses] == ["sensitive"] * len(responses)
    assert event_for(verbose.file, responses[0])["objectRef"]["name"] == "db"
    text = verbose.file.read_text()
    for hidden in (
        password,
        base64.b64encode(password.encode()).decode(),
        token,
        issued.json()["status"]["token"],
    ):
        assert hidden not in text


@pytest.mark.parametrize("user", ["admin", "stranger"])  # one gets 404, and the other 403
def test_a_patch_for_a_misspelt_resource_is_not_written(verbose, namespace, user):
    client, password = verbose.client(user), unique("password")
    patches = {
        "merge-patch": {"stringData": {"p": password}},
        "json-patch": [{"op": "add", "path": "/data/p", "value": password}],
    }
    for path in (
        f"/api/v1/namespaces/{namespace}/secret/db",
        f"/api/v1/namespaces/{namespace}/Secrets/db",
        f"/api/v1/namespace/{namespace}/secrets/db",
        f"/api/v1/namespaces/{namespace}/configmaps/secrets/db",
        f"/clusters/*/api/v1/namespaces/{namespace}/secret/db",
    ):
        for kind, patch in patches.items():
            response = client.patch(path, json=patch, headers={"content-type": f"application/{kind}+json"})
            assert why_omitted(verbose, response) == "unknown resource"
    assert password not in verbose.file.read_text()


@pytest.mark.parametrize(("user", "code"), [("admin", 404), ("stranger", 403)])
def test_a_failed_patch_for_a_real_resource_is_recorded(verbose, maps, user, code):
    patch, headers = {"data": {"a": "b"}}, {"content-type": "application/merge-patch+json"}
    response = verbose.client(user).patch(f"{maps}/missing", json=patch, headers=headers)
    assert (response.status_code, event_for(verbose.file, response)["requestObject"]) == (code, patch)


def test_a_filter_that_turns_a_request_into_one_for_a_secret_leaks_nothing(
    plane, run_gateway, tmp_path, maps
):
    async def to_secrets(request, call_next):
        request.path = request.path.replace("configmaps", "secrets")
        return await call_next(request)

    audit = {
        "file": tmp_path / "log",
        "policyFile": write_policy(tmp_path / "p", {"level": "RequestResponse"}),
    }
    gateway = run_gateway(audit=audit, filters=[to_secrets])
    gateway.file = audit["file"]
    response = gateway.client().get(maps, headers={"accept": "application/json;as=Table;g=meta.k8s.io;v=v1"})
    assert why_omitted(gateway, response) == "sensitive"


def test_other_omissions_say_why_and_change_no_answer(verbose, maps):
    client = verbose.client()
    for name, options in (("a", {"json": config_map(300_000, name="a")}), ("b", {})):
        created = client.post(maps, **options or {"content": in_pieces(config_map(300_000, name=name))})
        assert created.json()["data"] == config_map(300_000)["data"]
        assert why_omitted(verbose, created) == "too large"
    for encoding in ("gzip", "identity"):
        assert (
            why_omitted(verbose, client.get(f"{maps}/a", headers={"accept-encoding": encoding}))
            == "too large"
        )
    as_yaml = client.post(maps, content="metadata: {name: c}", headers={"content-type": "application/yaml"})
    assert why_omitted(verbose, as_yaml) == "not JSON"
    assert why_omitted(verbose, client.get(f"{maps}/c", headers={"accept": pb.MEDIA_TYPE})) == "not JSON"
    with client.stream("GET", f"{maps}?watch=1") as watch:
        pass
    assert why_omitted(verbose, watch) == "stream"
    assert why_omitted(verbose, verbose.client(token="junk").post(maps, json={})) == "incomplete"


@pytest.mark.parametrize("http2", [False, True])
def test_bodies_that_come_in_pieces_or_gzipped_are_recorded_whole(verbose, maps, http2):
    client, sent = verbose.client(http2=http2), config_map(200_000, name="a")
    created, read = client.post(maps, content=in_pieces(sent)), client.get(f"{maps}/a?pretty=true")
    assert read.headers["content-encoding"] == "gzip"
    assert event_for(verbose.file, created)["requestObject"] == sent
    for response in (created, read):
        assert event_for(verbose.file, response)["responseObject"] == response.json()


def test_a_server_side_apply_by_kubectl_is_recorded(verbose, namespace):
    sent = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "applied", "namespace": namespace}}
    verbose.kubectl("apply", "--server-side", "--validate=false", "-f", "-", stdin=json.dumps(sent))
    eventually(lambda: any(event.get("requestObject") == sent for event in events_in(verbose.file)))


@pytest.mark.parametrize("size", [1, 280_000])
@pytest.mark.parametrize(
    "accept",
    ["application/json", pb.MEDIA_TYPE, "application/yaml", "application/json;as=Table;g=meta.k8s.io;v=v1"],
)
def test_a_generated_name_is_recorded(plane, plain, maps, accept, size):
    sent = config_map(size, generateName="web-", annotations={"note": "one\n\n  name: decoy\n"})
    response = plain.client().post(maps, json=sent, headers={"accept": accept})
    (stored,) = plane.request("GET", maps)["items"]
    event = event_for(plain.file, response)
    assert event["objectRef"]["name"] == stored["metadata"]["name"]
    assert (event["level"], event["annotations"].get("kubefront/body-omitted")) == ("Metadata", None)


def test_a_refused_create_names_what_was_asked_for(plain, maps):
    stranger = plain.client("stranger")
    body = pb.wrap("v1", "ConfigMap", pb.encode_field(1, pb.encode_field(1, "web")))
    for options in ({"json": config_map(name="web")}, {"content": body, "headers": PROTOBUF}):
        event = event_for(plain.file, stranger.post(maps, **options))
        assert (event["responseStatus"]["code"], event["objectRef"]["name"]) == (403, "web")


def test_a_dry_run_is_marked_exactly_when_nothing_changed(plane, plain, admin, maps):
    client, dry = plain.client(), {"dryRun": ["All"]}
    in_protobuf = pb.wrap("v1", "DeleteOptions", pb.encode_field(5, "All"))
    for query, options, expected in [
        ("?dryRun=All", {}, "true"),
        ("", {"json": dry}, "true"),
        ("", {"content": in_pieces(dry)}, "true"),
        ("", {"content": in_protobuf, "headers": PROTOBUF}, "true"),
        ("?dryRun=All", {"json": {}}, None),  # the API server ignores the query of a DELETE that has a body
        ("", {}, None),
    ]:
        name = plane.request("POST", maps, config_map(generateName="x-"))["metadata"]["name"]
        response = client.request("DELETE", f"{maps}/{name}{query}", **options)
        assert event_for(plain.file, response)["annotations"].get("kubefront/dry-run") == expected
        assert (response.status_code, admin.get(f"{maps}/{name}").is_success) == (200, bool(expected))
    event = event_for(plain.file, client.post(f"{maps}?dryRun=All", json=config_map(name="new")))
    assert (event["annotations"]["kubefront/dry-run"], event["objectRef"]["name"]) == ("true", "new")


def test_an_evictions_dry_run_is_marked(plane, plain, admin, namespace):
    pods = f"/api/v1/namespaces/{namespace}/pods"
    plane.request(
        "POST", pods, {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    )
    for options, expected in (({"dryRun": ["All"]}, "true"), ({}, None)):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}}
        response = plain.client().post(f"{pods}/a/eviction", json=eviction | {"deleteOptions": options})
        assert event_for(plain.file, response)["annotations"].get("kubefront/dry-run") == expected
        assert admin.get(f"{pods}/a").is_success == bool(expected)


KEYS = st.sampled_from(["kind", "metadata", "managedFields", "items", "rows", "object", "name", "cells"])
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["Table", "PodList", "é\n"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=12,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(VALUES, st.integers(0, 60), st.binary(max_size=3), st.booleans())
def test_any_body_gives_one_line_of_json_or_is_omitted(value, at, damage, omit):
    text = json.dumps(value, indent=1).encode()
    for body in (text, text[:at] + damage + text[at:], pb.MAGIC + damage + text):
        assert isinstance(name_in_request(body) + name_in_answer(body, "application/yaml"), str)
        try:
            line = as_object(body, omit)
        except BodyOmitted:
            assert body != text or omit
        else:
            assert b"\n" not in line
            assert json.loads(line) == json.loads(body) or (omit and b"managedFields" in body)


def test_a_list_with_a_secret_is_not_recorded():
    with pytest.raises(BodyOmitted, match="sensitive"):
        as_object(b'{"kind": "List", "items": [{"kind": "Secret", "data": {"a": "Yg=="}}]}', False)
