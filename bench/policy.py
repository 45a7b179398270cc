"""What a JWT, a scope, a limit and many rules add to a forwarded LIST, and what groups cost in reviews."""

import asyncio
import contextlib
import itertools
import json
import tempfile
from functools import partial
from pathlib import Path

import uvloop

from bench import callers
from bench.harness import BenchError, Row
from bench.pairs import side_by_side
from tests.authn.issuer import Issuer, write_file
from tests.support import Plane, eventually, rule

COLLECTION = "/api/v1/namespaces/default/configmaps"
SCOPE = {"resources": ["configmaps"], "labelSelector": "tenant=a", "match": {"userGroups": ["tenants"]}}
LIMIT = {"match": {"userGroups": ["tenants"], "verbs": ["list"]}, "qps": 1_000_000, "maxInFlight": 100}
PLAIN_TOKEN = "benchmark"
RULES = TEAMS = 1000
# Each of the other rules misses the benchmark's request by one of these conditions.
MISSES = (
    lambda n: {"users": [f"user-{n}"]},
    lambda n: {"userGroups": [f"group-{n}"]},
    lambda n: {"users": [f"team-{n}:*"]},
    lambda n: {"userGroups": [f"team-{n}:*"]},
    lambda n: {"userGroups": ["tenants"], "namespaces": [f"space-{n}", f"space-{n}-*"]},
    lambda n: {"userGroups": ["tenants"], "resources": [f"kind{n}s.example.com"]},
)


def run(bench):
    directory = Path(bench.enter_context(tempfile.TemporaryDirectory()))
    # The baseline's token stands for the same user as the JWT, so that both send the same headers upstream.
    members = (f'{callers.token(n)},member-{n},,"tenants,team:t{n}"\n' for n in range(TEAMS))
    (directory / "tokens.csv").write_text(f"{PLAIN_TOKEN},ann,,tenants\n{''.join(members)}")
    bench.plane = plane = bench.enter_context(Plane(flags=[f"--token-auth-file={directory / 'tokens.csv'}"]))
    plane.grant([rule("list patch", "configmaps")], group="tenants")
    for number in range(5):
        metadata = {"name": f"item-{number}", "labels": {"tenant": "a"}}
        plane.request("POST", COLLECTION, {"metadata": metadata, "data": {"text": "x" * 600}})
    issuer = bench.enter_context(Issuer(plane))
    authentication = {"configFile": write_file(directory / "authn.yaml", issuer.spec())}
    if bench.wants("list"):
        yield from forwarded_list(bench, issuer, authentication)
    if bench.wants("rules"):
        yield from many_rules(bench)
    if bench.wants("teams"):
        yield from many_teams(bench)
    if bench.wants("groups"):
        yield from many_groups(bench, issuer, authentication)


def forwarded_list(bench, issuer, authentication):
    listing = json.dumps(bench.plane.request("GET", COLLECTION)).encode()
    cluster = {"servers": [bench.origin({COLLECTION: listing}).url]}
    plain = bench.gateway(cluster)
    guarded = bench.gateway(cluster | {"scopes": [SCOPE]}, authentication=authentication, limits=[LIMIT])
    jwt = issuer.token(groups=["tenants"])

    def cpu(gateway, token):
        url, headers = f"{gateway.url}{COLLECTION}?limit=500", {"Authorization": f"Bearer {token}"}
        return bench.h2load(url, bench.scale(1500, 150), headers=headers, process=gateway.process).cpu * 1e6

    # The difference is smaller than a machine's drift, so only neighbouring short turns are compared. The
    # first pair opens the connections and verifies the tokens.
    _, *pairs = [(cpu(guarded, jwt), cpu(plain, PLAIN_TOKEN)) for _ in range(bench.scale(22, 4))]
    ours, baseline = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    measure = "5 KB LIST with a JWT, a scope and a limit: CPU"
    yield Row(measure, ours, "µs", "kubefront without them", baseline, at_most=1.15)


def many_rules(bench):
    """The rule that matches comes last. Nothing is remembered for a URL, so one URL stands for many."""
    listing = json.dumps(bench.plane.request("GET", COLLECTION)).encode()
    cluster = {"servers": [bench.origin({COLLECTION: listing}).url]}
    kinds = {
        "`allow` entries": lambda matches: bench.gateway(cluster | {"allow": matches}),
        "limits": lambda matches: bench.gateway(cluster, limits=[LIMIT | {"match": m} for m in matches]),
        "scopes": lambda matches: bench.gateway(
            cluster | {"scopes": [SCOPE | {"match": m} for m in matches]}
        ),
    }
    last = {"userGroups": ["tenants"]}
    others = [MISSES[number % len(MISSES)](number) for number in range(RULES - 1)]
    headers = {"Authorization": f"Bearer {PLAIN_TOKEN}"}
    for name, start in kinds.items():
        many, one = (start([*others, last]), COLLECTION), (start([last]), COLLECTION)
        ours, baseline = side_by_side(bench, many, one, headers)
        yield Row(f"5 KB LIST with {RULES:,} {name}: CPU", ours, "µs", "with one", baseline, at_most=1.2)


def many_teams(bench):
    """A caller from each team, a tenth of them in a turn. Both gateways are loaded at once."""
    listing = json.dumps(bench.plane.request("GET", COLLECTION)).encode()
    cluster = {"servers": [bench.origin({COLLECTION: listing}).url]}
    scope = {"resources": ["configmaps"], "labelFromGroups": {"label": "team", "prefix": "team:"}}
    gateways = bench.gateway(cluster | {"scopes": [scope]}), bench.gateway(cluster)
    teams, target = bench.scale(TEAMS, 100), f"{COLLECTION}?limit=500"

    async def cpu(gateway, crowd, each=10):
        return (await callers.send_gets(crowd, each, itertools.repeat(target), gateway.process)).cpu * 1e6

    async def turn(first):
        with contextlib.ExitStack() as stack:
            crowds = []
            for gateway in gateways:
                dialer = stack.enter_context(callers.Dialer(bench.plane, gateway.url))
                tokens = map(callers.token, range(first, first + teams // 10))
                crowds.append(await callers.a_few_at_a_time(dialer.connect, tokens))
            # Token reviews stay out of the figure, since they would hide the scope's cost.
            await asyncio.gather(*map(partial(cpu, each=1), gateways, crowds))
            return await asyncio.gather(*map(cpu, gateways, crowds))

    rounds = [uvloop.run(turn(first)) for first in range(0, teams, teams // 10)]
    ours, baseline = sorted(rounds, key=lambda costs: costs[0] / costs[1])[len(rounds) // 2]
    measured = f"5 KB LIST under a scope that serves {teams:,} teams: CPU"
    yield Row(measured, ours, "µs", "with no scope", baseline, at_most=1.15)


def many_groups(bench, issuer, authentication):
    cluster = {"scopes": [SCOPE], "cache": {"resources": ["configmaps"]}}
    gateway = bench.gateway(cluster, authentication=authentication, limits=[LIMIT])
    cached = f"{COLLECTION}?resourceVersion=0"
    eventually(lambda: gateway.client().get(cached).headers.get("x-cache") == "HIT")

    client = gateway.client(token=issuer.token(groups=["tenants", *(f"group-{n}" for n in range(499))]))
    merge = {"content-type": "application/merge-patch+json"}
    shapes = {
        "cached LISTs": partial(client.get, cached),
        "scoped PATCHes": partial(client.patch, f"{COLLECTION}/item-0", json={}, headers=merge),
    }
    for name, send in shapes.items():
        before = gateway.metric("kubefront_access_reviews_total")
        if not all(send().is_success for _ in range(20)):
            raise BenchError(f"not all {name} succeeded")
        reviews = gateway.metric("kubefront_access_reviews_total") - before
        yield Row(f"Access reviews for 20 {name} by a user in 500 groups", reviews, at_least=1, at_most=1)
