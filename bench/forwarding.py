"""What forwarding costs in front of two real API servers, beside Caddy and `kubectl proxy`.

Each of 1,000 callers has a token and a connection, and no contender sees a URL again within 2,000 requests.
In a turn, a tenth of the callers send ten GETs each. Their tokens were last reviewed over 10 s before, so
one request in ten costs a TokenReview, as it does when every caller sends one request a second.
"""

import asyncio
import contextlib
import itertools
import json
import statistics
import time

import uvloop

from bench import callers, proxies
from bench.callers import DROPPED_GROUP, GROUP, Dialer, send_gets
from bench.harness import BenchError, Row, cpu_seconds, median, rss
from bench.pods import Pods, pod_path
from kubefront.authn.token_authenticator import ACCEPTED_SECONDS
from tests.authn.issuer import whoami
from tests.support import eventually

COMPILED, PURE, FULL = "kubefront", "pure Python", "all features"
CADDY, KUBECTL, DIRECT = "Caddy", "kubectl proxy", "no proxy"
PODS, GETS_EACH = 2000, 10
CACHED_EVERY = 5
ORIGIN, SOURCE = "https://console.example", "192.0.2.7"
HEADERS = {"accept": "application/json", "user-agent": "bench", "origin": ORIGIN, "x-forwarded-for": SOURCE}
BURST = 30


def run(bench):
    plane = callers.start_plane(bench, servers=2)
    Pods(plane).grow_to(bench.scale(PODS, 200))
    contenders = {
        COMPILED: bench.gateway(),
        PURE: bench.gateway(compiled=False),
        FULL: _with_all_features(bench),
        CADDY: proxies.caddy(bench, [server.url for server in plane.servers]),
        KUBECTL: proxies.kubectl_proxy(bench, plane.url),
        DIRECT: plane.servers[0],
    }
    if bench.wants("http1"):
        results = uvloop.run(_race(bench, contenders, http2=False))
        yield from _rows("5 KB GET, HTTP/1.1", results, {CADDY: 0.7, KUBECTL: 0.7})
        ours, theirs = (rss(contenders[name].process) for name in (COMPILED, CADDY))
        yield Row("Memory after that", ours, "MB", CADDY, theirs)
    if bench.wants("http2"):
        with_http2 = {name: contenders[name] for name in (COMPILED, PURE, FULL, CADDY)}
        yield from _rows("5 KB GET, HTTP/2", uvloop.run(_race(bench, with_http2, http2=True)), {CADDY: 0.6})
    _check_that_all_fired(bench, contenders[FULL])


def _rows(work, results, targets):
    loads = {name: load for name, (load, _) in results.items()}
    ours = loads[COMPILED]
    for peer, bound in targets.items():
        yield Row(f"{work}: CPU", ours.cpu * 1e6, "µs", peer, loads[peer].cpu * 1e6, at_most=bound)
    for name in (PURE, FULL):
        yield Row(f"{work}, {name}: CPU", loads[name].cpu * 1e6, "µs", CADDY, loads[CADDY].cpu * 1e6)
    for peer in (name for name in (CADDY, DIRECT) if name in loads):
        yield Row(f"{work}: median latency", ours.p50 * 1e3, "ms", peer, loads[peer].p50 * 1e3)
        yield Row(f"{work}: p99 latency", ours.p99 * 1e3, "ms", peer, loads[peer].p99 * 1e3)
    if DIRECT in results:
        behind_us, behind_caddy = (results[name][1] * 1e6 for name in (COMPILED, CADDY))
        yield Row(f"{work}: the API servers' CPU", behind_us, "µs", "behind Caddy", behind_caddy)


async def _race(bench, contenders, http2):
    """For each contender: its median load, and the API servers' CPU for each request."""
    count, in_a_turn, plane = bench.scale(callers.CALLERS, 10), bench.scale(100, 10), bench.plane
    turns = {name: [] for name in contenders}

    def servers_cpu():
        return sum(cpu_seconds(server.process) for server in plane.servers)

    with contextlib.ExitStack() as stack:
        dialers, crowds, targets, reviews_expire = {}, {}, {}, 0
        for name, proxy in contenders.items():
            dialer = dialers[name] = stack.enter_context(Dialer(plane, proxy.url, http2))
            crowds[name] = await dialer.crowd(count, lambda caller: caller.fetch(pod_path(0), HEADERS))
            targets[name] = _targets(cached=name == FULL)
            if name in (COMPILED, PURE, FULL):
                reviews_expire = time.monotonic() + ACCEPTED_SECONDS
        await asyncio.sleep(bench.scale(reviews_expire - time.monotonic(), 0))
        for first in range(0, count, in_a_turn):
            for name, proxy in contenders.items():
                crowd = await dialers[name].revive(crowds[name][first : first + in_a_turn])
                before = servers_cpu()
                load = await send_gets(crowd, GETS_EACH, targets[name], proxy.process, HEADERS)
                if load.received < 4500 * load.requests:
                    raise BenchError(f"{name} passed only {load.received} bytes for {load.requests} pods")
                turns[name].append((load, (servers_cpu() - before) / load.requests))
    return {
        name: (median([load for load, _ in taken]), statistics.median(cpu for _, cpu in taken))
        for name, taken in turns.items()
    }


def _targets(cached):
    for number in itertools.count():
        from_cache = cached and number % CACHED_EVERY == 0
        yield pod_path(number % PODS) + ("?resourceVersion=0" if from_cache else "")


def _with_all_features(bench):
    """Every rule matches the callers. The limit counts their requests, and they stay within it."""
    everyone = {"userGroups": [GROUP]}
    cluster = {
        "allow": [everyone],
        "cache": {"resources": ["pods"], "reviews": "broad"},
        "scopes": [{"resources": ["pods"], "labelSelector": "tier=backend", "match": everyone}],
    }
    gateway = bench.gateway(
        cluster,
        listen={"trustedProxies": ["127.0.0.0/8"]},
        authentication={"dropGroups": [DROPPED_GROUP]},
        limits=[{"match": everyone, "qps": 5, "burst": BURST, "maxInFlight": 10}],
        audit={"file": "audit.log"},
        cors={"allowedOrigins": [r"^https://console\.example$"]},
    )
    client = gateway.client(token=callers.token(0))
    eventually(lambda: client.get(f"{pod_path(0)}?resourceVersion=0").headers["x-cache"] == "HIT", interval=1)
    return gateway


def _check_that_all_fired(bench, gateway):
    """By its metric where a feature has one, and otherwise by its effect on one of the callers."""
    plane, metric, everyone = bench.plane, gateway.metric, bench.scale(callers.CALLERS, 10)
    gets = metric("kubefront_requests_total", verb="get", code="200")
    client = gateway.client(token=callers.token(1), headers=HEADERS)
    patch = {"metadata": {"labels": {"tier": "other"}}}
    plane.request("PATCH", pod_path(1), patch, content_type="application/merge-patch+json")
    audited = (gateway.directory / "audit.log").read_text().splitlines()
    fired = {
        "both servers": all(metric("kubefront_upstream_requests_total", server=s.url) for s in plane.servers),
        "token reviews": metric("kubefront_token_reviews_total", result="accepted") >= everyone,
        "the cache of tokens": metric("kubefront_token_reviews_total") < 3 * gets / GETS_EACH,
        "access reviews": metric("kubefront_access_reviews_total", result="allowed") >= everyone / 2,
        "the cache": metric("kubefront_cache_hits_total") > gets / CACHED_EVERY / 2,
        "the audit log": len(audited) > gets / 2,
        "trusted proxies": SOURCE in json.loads(audited[len(audited) // 2])["sourceIPs"],
        "CORS": client.get(pod_path(0)).headers.get("access-control-allow-origin") == ORIGIN,
        "dropGroups": DROPPED_GROUP not in whoami(client)["groups"],
        "allow": gateway.client("admin").get(pod_path(0)).status_code == 403,
        "the scope": client.get(pod_path(1)).status_code in (403, 404),
        "the limit": any(client.get("/version").status_code == 429 for _ in range(10 * BURST))
        and metric("kubefront_limited_requests_total") > 0,
    }
    if idle := [name for name, seen in fired.items() if not seen]:
        raise BenchError(f"with all features, these did nothing: {', '.join(idle)}")
