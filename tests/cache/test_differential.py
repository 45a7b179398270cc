"""After random writes, the cache's answers and events are those of the API server, byte for byte."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubefront.cache.freshness import prover
from kubefront.cache.storage import recent_versions
from kubefront.informer import informer
from tests.cache.helpers import (
    ANY,
    EVERYTHING,
    JSON,
    MERGE,
    PROTOBUF,
    STREAMING,
    Watch,
    as_metadata,
    describe,
    exactly,
    hit,
    is_hit,
    named,
    no_older_than,
    ok,
    path_of,
    pod,
    read_list,
    version_of,
    widget,
)
from tests.support import Plane

LABELS = {"role": ["a", "b", "c", ""], "v": ["1.1.0", "2"], "example.com/rank": ["1", "5", "10", "x"]}
LABEL_TERMS = [
    *("role=a", "role==b", "role!=a", "role=", "role in (a,b)", "role in (c,)", "role", "!role"),
    *("v notin (1.1.0)", "v in (2)", "example.com/rank>2", "example.com/rank<7", "absent=x", "!absent"),
]
NAME_TERMS = ["metadata.name=o-3", "metadata.name!=o-1"]
POD_TERMS = [
    *("spec.nodeName=n1", "spec.nodeName=", "spec.nodeName!=n2", "status.phase=Running"),
    *("status.phase!=Failed", "spec.hostNetwork=false", "spec.restartPolicy=Never"),
]
ROUNDS, WRITES, LISTS, WATCHES = 3, 30, 8, 5


@pytest.fixture(scope="module")
def plane():
    """Other tests' objects would fill the lists of all namespaces, and outlast the brief watches."""
    with Plane() as plane:
        yield plane


class World:
    """Makes random writes to one kind, straight to the API server, and random requests for it."""

    def __init__(self, plane, resource, seed):
        self.random = random.Random(seed)
        self.admin = plane.client()
        self.resource = resource
        self.group = plane.install_crd() if resource == "widgets" else ""
        # "-" sorts before "/", so these keys are not in the order of their namespaces.
        first = plane.namespace()
        self.namespaces = [first, f"{first}-b"]
        plane.request("POST", "/api/v1/namespaces", named(self.namespaces[1]))
        self.existing = set()
        self.made = 0

    def path(self, namespace=""):
        return path_of(self.resource, namespace, self.group)

    def write(self):
        place = self.random.choice(self.namespaces), f"o-{self.random.randrange(10)}"
        target = f"{self.path(place[0])}/{place[1]}"
        action = self.random.random()
        if place not in self.existing:
            self.create(*place)
        elif action < 0.2:
            ok(self.admin.delete(target, params={"gracePeriodSeconds": 0}))
            self.existing.remove(place)
        elif action < 0.5 and self.resource == "pods":
            status = {"phase": self.random.choice(["Pending", "Running", "Failed"])}
            ok(self.admin.patch(f"{target}/status", json={"status": status}, headers=MERGE))
        else:
            labels = {name: self.random.choice([*values, None]) for name, values in LABELS.items()}
            ok(self.admin.patch(target, json={"metadata": {"labels": labels}}, headers=MERGE))

    def create(self, namespace, name):
        choose = self.random.choice
        labels = {key: choose(values) for key, values in LABELS.items() if self.random.random() < 0.7}
        text = 'é <&> "resourceVersion":"1" \u2028 \n'
        if self.resource == "pods":
            policy = choose(["Always", "Never"])
            spec = {"nodeName": choose(["", "n1", "n2"]), "hostNetwork": choose([True, False])}
            body = pod(name, labels, restartPolicy=policy, **spec)
        elif self.group:
            body = widget(self.group, name, labels, aaa={"metadata": {"resourceVersion": "1"}}, spec=text)
        else:
            body = named(name, labels, data={"text": text})
        self.existing.add((namespace, name))
        return version_of(self.admin.post(self.path(namespace), json=body))

    def mark(self):
        """A last write, whose version says when a reader has seen all the others."""
        self.made += 1
        return self.create(self.namespaces[0], f"mark-{self.made}")

    def request(self, whole_objects):
        """A path and selectors."""
        fields = [*NAME_TERMS, *(f"metadata.namespace{op}{self.namespaces[1]}" for op in ("=", "!="))]
        if self.resource == "pods" and whole_objects:
            fields += POD_TERMS
        selectors = {
            "labelSelector": ",".join(self.random.sample(LABEL_TERMS, self.random.choice([0, 1, 1, 2]))),
            "fieldSelector": ",".join(self.random.sample(fields, self.random.choice([0, 0, 1, 1, 2]))),
        }
        return self.path(self.random.choice(["", *self.namespaces])), selectors


def formats(resource):
    """Each format's Accept header for an object and for a list."""
    whole = [JSON] if resource == "widgets" else [JSON, PROTOBUF]
    trimmed = [(as_metadata(kind), as_metadata(kind, listing=True)) for kind in (JSON, PROTOBUF)]
    return [(kind, kind) for kind in whole] + trimmed


def compare_list(world, client, accept, marks):
    path, selectors = world.request(";as=" not in accept)
    headers = {"Accept": accept}
    when = world.random.choice([ANY, no_older_than(marks[-1]), exactly(world.random.choice(marks))])
    ours = client.get(path, params=selectors | when, headers=headers)
    version, _, items = read_list(ours)
    theirs = world.admin.get(path, params=selectors | exactly(version), headers=headers)
    assert is_hit(ours), ours.url
    assert ours.content == theirs.content, ours.url
    assert ours.headers["content-type"] == theirs.headers["content-type"]
    if "metadata.namespace=" not in selectors["fieldSelector"]:
        assert read_in_pages(world, client, path, selectors, version, headers) == items, ours.url


def read_in_pages(world, client, path, selectors, version, headers):
    """Either side serves each page, so each has to understand the other's tokens."""
    limit, items, position = world.random.randint(2, 9), [], exactly(version)
    while position:
        params = selectors | position | {"limit": limit}
        ours, theirs = (side.get(path, params=params, headers=headers) for side in (client, world.admin))
        assert is_hit(ours) or "metadata.name=" in selectors["fieldSelector"]
        assert read_list(ours)[2] == read_list(theirs)[2], ours.url
        page_version, token, page = read_list(world.random.choice([ours, theirs]))
        assert page_version == version and len(page) <= limit
        items += page
        position = {"continue": token} if token else None
    return items


def compare_get(world, client, accept):
    namespace, name = world.random.choice(sorted(world.existing))
    target, headers = f"{world.path(namespace)}/{name}", {"Accept": accept}
    ours, theirs = (side.get(target, params=ANY, headers=headers) for side in (client, world.admin))
    assert is_hit(ours)
    assert ours.content == theirs.content
    assert ours.headers["content-type"] == theirs.headers["content-type"]


@pytest.mark.slow(but="configmaps")
@pytest.mark.parametrize(("resource", "seed"), [("pods", 1), ("configmaps", 3), ("widgets", 4)])
def test_answers_and_events_equal_the_api_servers(plane, run_gateway, cleanup, monkeypatch, resource, seed):
    # A busy machine takes more than a minute, after which a list at the first mark would be forwarded.
    monkeypatch.setattr(recent_versions, "RECENT_SECONDS", 600)
    world = World(plane, resource, seed)
    gateway = run_gateway({"cache": EVERYTHING})
    client = gateway.client()
    for _, accept in formats(resource):
        hit(client, world.path(), accept=accept)
    marks = [world.mark()]

    def watch(side, path, params, accept):
        return cleanup.enter_context(Watch(side, path, params, accept))

    requests = []
    for accept, _ in formats(resource):
        for number in range(WATCHES):
            path, selectors = world.request(";as=" not in accept) if number else (world.path(), {})
            requests.append((path, selectors | {"resourceVersion": marks[0]}, accept))
    live = [watch(client, *request) for request in requests]

    for _ in range(ROUNDS):
        for _ in range(WRITES):
            world.write()
        marks.append(world.mark())
        ok(world.admin.get(world.path(), params=no_older_than(marks[-1])))
        for one, many in formats(resource):
            hit(client, world.path(), no_older_than(marks[-1]), many)
            compare_get(world, client, one)
            for _ in range(LISTS):
                compare_list(world, client, many, marks)

    # The same watches again from the start, and from nothing, which lists what is there as ADDED.
    brief = [(path, params | {"timeoutSeconds": 2}, accept) for path, params, accept in requests]
    brief += [(path, params | ANY, accept) for path, params, accept in brief]
    pairs = [(watch(client, *request), watch(world.admin, *request)) for request in brief]
    expected = [list(theirs.frames) for _, theirs in pairs]
    assert len(expected[0]) > ROUNDS * WRITES / 2
    for (ours, theirs), frames in zip(pairs, expected, strict=True):
        assert ours.hit
        assert ours.response.headers["content-type"] == theirs.response.headers["content-type"]
        assert list(ours.frames) == frames, ours.response.url

    # A drain ends the watches, so an event too many would show. It waits until they are read.
    drain = cleanup.enter_context(ThreadPoolExecutor(1)).submit(gateway.call, gateway.gateway.drain())
    for ours, frames in zip(live, expected, strict=False):
        assert ours.hit
        assert list(ours.frames) == frames, ours.response.url
    drain.result()


@pytest.fixture
def late_informers(monkeypatch):
    """On loopback an informer has an event before the writer has its answer, so any store would pass."""
    read_events = informer.read_events

    async def late(*args, **options):
        async for event in read_events(*args, **options):
            await asyncio.sleep(0.1)
            yield event

    monkeypatch.setattr(informer, "read_events", late)
    monkeypatch.setattr(prover, "QUICK_CATCH_UP_SECONDS", 0.2)


def compare_consistent_read(world, client, accepts, streaming):
    """Writes past the gateway, and reads at once. Returns whether that was a hit."""
    one, many = accepts
    path, selectors = world.request(";as=" not in one) if world.random.random() < 0.5 else (world.path(), {})
    world.write()
    if world.random.random() < 0.3:
        ok(
            world.admin.post(
                path_of("secrets", world.namespaces[0]), json={"metadata": {"generateName": "s"}}
            )
        )
    if not streaming:
        ours, theirs = (
            side.get(path, params=selectors, headers={"Accept": many}) for side in (client, world.admin)
        )
        assert read_list(ours)[2] == read_list(theirs)[2], f"stale: {ours.url}"
        return is_hit(ours)
    with Watch(client, path, selectors | STREAMING, one) as ours:
        frames = initial_frames(ours)
    with Watch(world.admin, path, selectors | STREAMING, one) as theirs:
        assert frames == initial_frames(theirs), f"stale: {ours.response.url}"
    return ours.hit


def initial_frames(watch):
    frames = []
    while describe(frame := next(watch.frames))[0] != "BOOKMARK":
        frames.append(frame)
    return sorted(frames)


def compare_consistent_reads(world, client, streaming, hits):
    """Goes on until each format has had this many hits."""
    for accepts in formats(world.resource):
        hit(client, world.path(), accept=accepts[1])
        left = hits
        for _ in range(300):
            left -= compare_consistent_read(world, client, accepts, streaming)
            if not left:
                break
        assert not left, f"too few hits in {accepts}"


@pytest.mark.slow
@pytest.mark.usefixtures("current_etcd", "late_informers")
@pytest.mark.parametrize("streaming", [False, True], ids=["plain", "streaming"])
@pytest.mark.parametrize(("resource", "compared"), [("pods", 0), ("widgets", 100)])
def test_consistent_reads_equal_the_api_servers(
    plane, run_gateway, monkeypatch, resource, compared, streaming
):
    monkeypatch.setattr(prover, "MAX_COMPARED_OBJECTS", compared)
    monkeypatch.setattr(prover.Prover, "quick", True)
    client = run_gateway({"cache": EVERYTHING}).client()
    compare_consistent_reads(World(plane, resource, seed=5), client, streaming, hits=3)


@pytest.mark.slow
@pytest.mark.usefixtures("current_etcd", "late_informers")
@pytest.mark.parametrize("streaming", [False, True], ids=["plain", "streaming"])
def test_a_planted_stale_answer_is_found(plane, run_gateway, monkeypatch, streaming):
    async def no_proof(*_):
        return prover.Proof(0)

    monkeypatch.setattr(prover.Prover, "_probe", no_proof)
    monkeypatch.setattr(prover.Prover, "quick", True)
    client = run_gateway({"cache": EVERYTHING}).client()
    with pytest.raises(AssertionError, match="stale"):
        compare_consistent_reads(World(plane, "configmaps", seed=6), client, streaming, hits=100)
