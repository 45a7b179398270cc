"""What web pages need: CORS, and a token on a WebSocket."""

import asyncio
import json

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests.authn.issuer import encode
from tests.support import GatewayThread
from tests.support.plane import rule

CONSOLE = "https://console.example"
CORS = {"allowedOrigins": [r"^https://console\.example$"]}
BEARER = "base64url.bearer.authorization.k8s.io."


@pytest.fixture(scope="module")
def gateway(plane):
    with GatewayThread(plane, cors=CORS) as gateway:
        yield gateway


def test_a_preflight_needs_no_login(gateway):
    asked = {"Access-Control-Request-Method": "PATCH", "Access-Control-Request-Headers": "authorization,x-a"}
    answer = gateway.client(None).options("/api/v1/pods", headers={"Origin": CONSOLE, **asked})
    assert answer.status_code == 204
    assert answer.headers["Access-Control-Allow-Origin"] == CONSOLE
    assert answer.headers["Access-Control-Allow-Credentials"] == "true"
    assert answer.headers["Access-Control-Allow-Headers"] == "authorization,x-a"
    assert "PATCH" in answer.headers["Access-Control-Allow-Methods"]


@pytest.mark.parametrize(
    ("user", "path", "status"),
    [
        ("admin", "/api", 200),
        ("ann", "/api/v1/pods", 403),
        (None, "/api", 401),
        ("ann", "/clusters/no/api", 404),
    ],
)
def test_an_allowed_page_can_read_answers_and_refusals(gateway, user, path, status):
    answer = gateway.client(user).get(path, headers={"Origin": CONSOLE})
    assert answer.status_code == status
    assert answer.headers["Access-Control-Allow-Origin"] == CONSOLE
    assert "Origin" in answer.headers["Vary"]


def test_an_allowed_page_can_read_that_the_upstream_failed(run_gateway, upstream):
    upstream.on("/pods", lambda call: call.reset())
    client = run_gateway({"servers": [upstream.url]}, cors=CORS).client()
    answer = client.get("/api/v1/pods", headers={"Origin": CONSOLE})
    assert answer.status_code >= 500
    assert answer.headers["Access-Control-Allow-Origin"] == CONSOLE


@pytest.mark.parametrize("origin", [f"{CONSOLE}.test", "http://console.example", "null", f"x {CONSOLE}"])
def test_other_pages_get_no_permission_even_after_an_allowed_one(gateway, origin):
    client = gateway.client()
    assert "Access-Control-Allow-Origin" in client.get("/apis", headers={"Origin": CONSOLE}).headers
    assert "Access-Control-Allow-Origin" not in client.get("/apis", headers={"Origin": origin}).headers
    assert gateway.client(None).options("/apis", headers={"Origin": origin}).status_code == 401


def watch(plane, gateway, path, protocols):
    """Not the threaded client, which now and then loses a real API server's refusal."""
    url = f"{gateway.url.replace('https', 'wss')}{path}?watch=1&resourceVersion=0"
    options = {"origin": CONSOLE, "subprotocols": protocols, "proxy": None, "open_timeout": 60}
    return connect(url, ssl=plane.ca.client_context(), **options)


@pytest.mark.parametrize("identity", ["impersonate", "passthrough"])
async def test_a_token_as_a_subprotocol_logs_in_and_goes_no_further(
    plane, namespace, run_gateway, upstream, identity
):
    gateway = run_gateway({"identity": identity, "servers": [upstream.url]})
    token, path = plane.token(namespace, "robot"), f"/api/v1/namespaces/{namespace}/serviceaccounts"
    user = f"system:serviceaccount:{namespace}:robot"
    plane.grant([rule("watch", "serviceaccounts")], user=user, namespace=namespace)
    async with watch(plane, gateway, path, [BEARER + encode(token.encode()), "binary.k8s.io"]) as socket:
        assert json.loads(await asyncio.wait_for(socket.recv(), 60))["object"]["metadata"]["name"] == "robot"
    (call,) = upstream.seen(path)
    assert call.headers["Sec-WebSocket-Protocol"] == "binary.k8s.io"


async def test_a_subprotocol_is_refused_where_the_api_server_refuses_it(plane, namespace, gateway):
    good = BEARER + encode(plane.token(namespace, "robot").encode())
    for protocols in ([good], [good, BEARER + "YQ", "x"], [BEARER + "!", "x"], [BEARER + "anVuaw", "x"]):
        for target in (plane, gateway):
            with pytest.raises(InvalidStatus, match="401"):
                await watch(plane, target, "/api/v1/pods", protocols)
    assert (
        gateway.client(None).get("/api", headers={"Sec-WebSocket-Protocol": f"{good}, x"}).status_code == 401
    )
