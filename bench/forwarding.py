"""What forwarding costs, beside `kubectl proxy`, Caddy and nginx, all in front of one nginx origin.

kubefront authenticates a real token, impersonates its user, writes its access log and keeps its metrics.
"""

import json
import time
from functools import partial

from bench import proxies
from bench.harness import MB, BenchError, PeakMemory, Row, medians, rss
from kubefront.kube.target import MAX_REMEMBERED_LENGTH

POD = "/api/v1/namespaces/default/pods/web"
PODS = "/api/v1/namespaces/default/pods"
PLAIN, FULL = "kubefront", "all features"
LIST_ITEMS = 5000
# Turns are short and many, because a shared machine changes its speed every few seconds.
SMALL_TURN, LARGE_TURN = 3200, 4


def run(bench):
    pod = _pod(5000)
    pods = b'{"kind":"PodList","apiVersion":"v1","items":[%s]}' % b",".join([pod] * LIST_ITEMS)
    origin = bench.origin({POD: pod, PODS: pods}).url
    contenders = {
        PLAIN: bench.gateway({"servers": [origin]}),
        FULL: proxies.with_all_features(bench, [origin]),
        "kubectl proxy": proxies.kubectl_proxy(bench, origin),
        "Caddy": proxies.caddy(bench, origin),
        "nginx": proxies.nginx(bench, origin),
    }
    for proxy in contenders.values():
        bench.h2load(proxy.url + POD, 1000)
    with_http2 = {name: proxy for name, proxy in contenders.items() if name != "kubectl proxy"}
    if bench.wants("get-http1"):
        targets = {"kubectl proxy": (0.5, 0.5), "Caddy": (0.65, 0.65), "nginx": (None, 1.5)}
        yield from _small(bench, contenders, len(pod), targets, http2=False)
        yield _never_remembered(bench, contenders, len(pod))
    if bench.wants("get-http2"):
        yield from _small(bench, with_http2, len(pod), {"Caddy": (1.2, 1), "nginx": (None, None)}, http2=True)
    if bench.wants("list"):
        yield from _large(bench, contenders, len(pods), http2=False)
        yield from _large(bench, with_http2, len(pods), http2=True)


def _small(bench, contenders, size, targets, http2):
    """`targets` has, for each peer, the bound on the plain gateway and on the one with all features."""
    shape = {"clients": 4, "streams": 8} if http2 else {"clients": 16}
    loads = _measure(bench, contenders, POD, size, SMALL_TURN, http2=http2, **shape)
    work = f"5 KB GET, {_protocol(http2)}"
    for position, ours in enumerate((PLAIN, FULL)):
        for peer, bounds in targets.items():
            cpu = loads[ours].cpu * 1e6, "µs", peer, loads[peer].cpu * 1e6
            yield Row(f"{_named(work, ours)}: CPU", *cpu, at_most=bounds[position])
    for peer in targets:
        yield Row(f"{work}: p50", loads[PLAIN].p50 * 1e3, "ms", peer, loads[peer].p50 * 1e3)
        yield Row(f"{work}: p99", loads[PLAIN].p99 * 1e3, "ms", peer, loads[peer].p99 * 1e3)
        yield Row(
            f"{work}: memory", rss(contenders[PLAIN].process), "MB", peer, rss(contenders[peer].process)
        )


def _never_remembered(bench, contenders, size):
    """The other rows repeat one target, which kubefront parses only once."""
    target = f"{POD}?filler={'x' * MAX_REMEMBERED_LENGTH}"
    two = {name: contenders[name] for name in (PLAIN, "Caddy")}
    loads = _measure(bench, two, target, size, SMALL_TURN, clients=16)
    cpu = loads[PLAIN].cpu * 1e6, "µs", "Caddy", loads["Caddy"].cpu * 1e6
    return Row("5 KB GET, HTTP/1.1, target parsed anew: CPU", *cpu)


def _large(bench, contenders, size, http2):
    work = f"25 MB LIST, {_protocol(http2)}"
    # Memory first, while no earlier large answer has grown the heap.
    for ours in (PLAIN, FULL):
        gateway = contenders[ours]
        with PeakMemory(gateway.process) as memory:
            _read_slowly(gateway.client(token=bench.token, http2=http2), size)
        yield Row(f"{_named(work, ours)}: memory growth, slow reader", memory.growth, "MB", at_most=16)
        with PeakMemory(gateway.process) as memory:
            bench.h2load(gateway.url + PODS, 4, clients=1, http2=http2)
        yield Row(f"{_named(work, ours)}: memory growth", memory.growth, "MB", at_most=16)

    loads = _measure(bench, contenders, PODS, size, LARGE_TURN, clients=1, http2=http2)
    for ours in (PLAIN, FULL):
        cpu = loads[ours].cpu * 1e3, "ms", "nginx", loads["nginx"].cpu * 1e3
        yield Row(f"{_named(work, ours)}: CPU", *cpu, at_most=1.1)
    for peer in [name for name in loads if name not in (PLAIN, FULL, "nginx")]:
        yield Row(f"{work}: CPU", loads[PLAIN].cpu * 1e3, "ms", peer, loads[peer].cpu * 1e3)
    yield Row(f"{work}: p50", loads[PLAIN].p50 * 1e3, "ms", "nginx", loads["nginx"].p50 * 1e3)


def _measure(bench, contenders, path, size, requests, **shape):
    turns = {
        name: partial(bench.h2load, proxy.url + path, requests, process=proxy.process, **shape)
        for name, proxy in contenders.items()
    }
    loads = medians(turns, bench.scale(17, 3))
    for name, load in loads.items():
        if load.received != requests * size:
            raise BenchError(f"{name} passed {load.received} bytes of {path}, not {requests * size}")
    return loads


def _read_slowly(client, size):
    """Stall for a second, in which the origin could have sent it all, then read at about 25 MB/s."""
    with client.stream("GET", PODS) as answer:
        time.sleep(1)
        for piece in answer.iter_raw(MB // 4):
            time.sleep(len(piece) / (25 * MB))
    if answer.num_bytes_downloaded != size:
        raise BenchError(f"a slow reader got {answer.num_bytes_downloaded} of {size} bytes")


def _pod(size):
    metadata = {"name": "web", "namespace": "default", "annotations": {"filler": ""}}
    pod = {"kind": "Pod", "apiVersion": "v1", "metadata": metadata}
    metadata["annotations"]["filler"] = "x" * (size - len(json.dumps(pod)))
    return json.dumps(pod).encode()


def _protocol(http2):
    return "HTTP/2" if http2 else "HTTP/1.1"


def _named(work, ours):
    return work if ours == PLAIN else f"{work}, {ours}"
