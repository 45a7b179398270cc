import asyncio
import threading
import time

import pytest

from kubefront.authn import token_authenticator, token_review
from tests.authn.issuer import whoami
from tests.support import async_eventually, eventually

ANN = {"authenticated": True, "user": {"username": "ann"}}


def answer(status):
    return lambda call: call.respond(201, {"status": status})


@pytest.fixture
def gateway(run_gateway, upstream):
    return run_gateway({"servers": [upstream.url]}, listen={"trustedProxies": ["127.0.0.1"]})


async def test_concurrent_callers_share_one_review(gateway, upstream):
    release = threading.Event()
    upstream.on("tokenreviews", lambda call: release.wait(60) and answer(ANN)(call))
    async with gateway.async_client(token="shared", http2=True) as client:
        calls = asyncio.gather(*(client.get("/version") for _ in range(20)))
        await async_eventually(lambda: upstream.seen("tokenreviews"))
        release.set()
        assert {response.status_code for response in await calls} == {200}
    assert len(upstream.seen("tokenreviews")) == 1


def test_tokens_that_differ_in_one_place_are_each_reviewed_once(gateway, upstream):
    upstream.on("tokenreviews", answer(ANN))
    tokens = ["t" * position + "x" + "t" * (900 - position) for position in (0, 1, 450, 900)]
    for token in tokens * 2:
        assert gateway.client(token=token).get("/version").status_code == 200
    assert len(upstream.seen("tokenreviews")) == len(tokens)


@pytest.mark.parametrize(
    "status",
    [
        {},
        {"authenticated": False, "user": {"username": "admin"}},
        {"authenticated": True},
        {"authenticated": True, "user": {"groups": ["system:masters"]}},
        {"authenticated": True, "user": {"username": "admin "}},
        {"authenticated": True, "user": {"username": "ann", "groups": ["a\nsystem:masters"]}},
    ],
)
def test_a_review_that_names_no_usable_user_is_401_and_nothing_is_forwarded(gateway, upstream, status):
    upstream.on("tokenreviews", answer(status))
    assert whoami(gateway.client(token="token")) == 401
    assert not upstream.seen("selfsubjectreviews")


@pytest.mark.parametrize(
    "failure",
    [
        lambda call: call.fail(500, call.body.decode()),
        lambda call: call.fail(403),
        lambda call: call.fail(401),
        lambda call: call.respond(201, b"<html>"),
        answer({"authenticated": "yes"}),
    ],
)
def test_a_failed_review_is_503_and_is_not_remembered(plane, namespace, gateway, upstream, caplog, failure):
    token = plane.token(namespace, "robot")
    client = gateway.client(token=token)
    upstream.on("tokenreviews", failure)
    response = client.get("/version")
    assert response.status_code == 503
    assert token not in response.text + caplog.text
    upstream.clear()
    assert client.get("/version").status_code == 200


def test_a_revoked_token_stops_working(gateway, upstream, monkeypatch):
    monkeypatch.setattr(token_authenticator, "ACCEPTED_SECONDS", 0.2)
    client = gateway.client(token="token")
    upstream.on("tokenreviews", answer(ANN))
    assert whoami(client)["username"] == "ann"
    upstream.on("tokenreviews", answer({"authenticated": False}))
    eventually(lambda: whoami(client) == 401)


@pytest.mark.slow
def test_invalid_tokens_from_one_source_flood_nothing_and_lock_nobody_out(
    plane, namespace, request, upstream, monkeypatch
):
    monkeypatch.setattr(
        token_authenticator, "ACCEPTED_SECONDS", 0
    )  # Even a good token is reviewed on every request.
    monkeypatch.setattr(token_review, "INVALID_PER_SECOND", 0.001)
    gateway = request.getfixturevalue("gateway")  # It reads the rate as it starts.
    client, known = gateway.client(None), plane.token(namespace, "known")
    assert whoami(client, known, headers={"X-Forwarded-For": "2001:db8::1"}) != 401
    codes = [
        whoami(client, f"invalid-{n}", headers={"X-Forwarded-For": f"2001:db8::{n}"}) for n in range(100)
    ]
    assert codes == [401] * token_review.INVALID_BURST + [429] * (100 - token_review.INVALID_BURST)
    assert len(upstream.seen("tokenreviews")) == 1 + token_review.INVALID_BURST
    assert whoami(client, known, headers={"X-Forwarded-For": "2001:db8::1"})["username"].endswith(":known")
    assert whoami(client, plane.token(namespace, "new"))["username"].endswith(":new")


@pytest.mark.slow
async def test_many_new_good_tokens_from_one_source_all_get_in(gateway, upstream):
    upstream.on("tokenreviews", lambda call: time.sleep(0.01) or answer(ANN)(call))
    upstream.on("/version", lambda call: call.respond(200, {}))
    async with gateway.async_client(None, http2=True) as client:
        calls = (client.get("/version", headers={"Authorization": f"Bearer good-{n}"}) for n in range(60))
        assert {response.status_code for response in await asyncio.gather(*calls)} == {200}


async def hang_up(gateway, upstream, token):
    """Leave as soon as the cluster is asked about the token."""
    asked = len(upstream.seen("tokenreviews"))
    async with gateway.async_client(token=token) as client:
        call = asyncio.ensure_future(client.get("/version"))
        await async_eventually(
            lambda: call.done() or len(upstream.seen("tokenreviews")) > asked, interval=0.002
        )
        call.cancel()
        await asyncio.wait([call])
    return "left" if call.cancelled() else call.result().status_code


@pytest.mark.slow
@pytest.mark.parametrize("good", [True, False])
async def test_a_caller_who_hangs_up_is_charged_only_for_invalid_tokens(request, upstream, monkeypatch, good):
    monkeypatch.setattr(token_review, "INVALID_PER_SECOND", 0.001)
    gateway, release = request.getfixturevalue("gateway"), threading.Semaphore(0)
    upstream.on(
        "tokenreviews", lambda call: release.acquire(timeout=60) and answer(ANN if good else {})(call)
    )
    outcomes = []
    for batch in range(3):
        outcomes.extend([await hang_up(gateway, upstream, f"token-{batch}-{n}") for n in range(10)])
        await async_eventually(lambda: gateway.metric("kubefront_open_requests") == 0)
        release.release(10)
        await async_eventually(lambda: gateway.metric("kubefront_token_reviews_total") == len(outcomes))
    assert outcomes == (["left"] * 30 if good else ["left"] * 20 + [429] * 10)


async def test_a_retry_is_served_by_the_review_that_its_caller_left(gateway, upstream):
    release = threading.Event()
    upstream.on("tokenreviews", lambda call: release.wait(60) and answer(ANN)(call))
    assert await hang_up(gateway, upstream, "token") == "left"
    await async_eventually(lambda: gateway.metric("kubefront_open_requests") == 0)
    async with gateway.async_client(token="token") as client:
        retry = asyncio.ensure_future(client.get("/version"))
        await async_eventually(lambda: gateway.metric("kubefront_open_requests") == 1)
        release.set()
        assert (await retry).status_code == 200
    assert len(upstream.seen("tokenreviews")) == 1


@pytest.mark.slow
async def test_ten_new_tokens_a_second_do_not_queue_behind_reviews_of_a_second(gateway, upstream):
    together = threading.Barrier(12)
    upstream.on("tokenreviews", lambda call: (together.wait(20), answer(ANN)(call)))
    async with gateway.async_client(None, http2=True) as client:
        calls = (client.get("/version", headers={"Authorization": f"Bearer good-{n}"}) for n in range(36))
        assert {response.status_code for response in await asyncio.gather(*calls)} == {200}


def test_audiences_are_asked_for_and_checked(plane, namespace, run_gateway, upstream):
    review = {"tokenReview": {"audiences": ["gateway"]}}
    client = run_gateway({"servers": [upstream.url]}, authentication=review).client(None)
    assert whoami(client, plane.token(namespace, "robot")) == 401
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/robot/token"
    meant = plane.request("POST", path, {"spec": {"audiences": ["gateway"]}})["status"]["token"]
    assert whoami(client, meant)["username"].endswith(":robot")
    upstream.on("tokenreviews", answer(ANN))
    assert whoami(client, "for-a-webhook-that-ignores-audiences") == 401


def test_with_reviews_off_the_cluster_is_not_asked(plane, namespace, run_gateway, upstream):
    gateway = run_gateway({"servers": [upstream.url]}, authentication={"tokenReview": {"enabled": False}})
    assert whoami(gateway.client(token=plane.token(namespace, "robot"))) == 401
    assert not upstream.seen("tokenreviews")
