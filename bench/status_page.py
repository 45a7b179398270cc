"""What the status page's bookkeeping adds to a request."""

import json

from bench.harness import BenchError, Row, medians

PATH = "/api/v1/namespaces/bench/pods/small"


def run(bench):
    origin = bench.origin({PATH: json.dumps({"kind": "Pod", "padding": "x" * 5000}).encode()})
    gateways = {
        page: bench.gateway({"servers": [origin.url]}, admin={"statusPage": page})
        for page in ("loopback", "off")
    }

    def cpu(gateway):
        return lambda: bench.h2load(gateway.url + PATH, 4000, process=gateway.process).cpu * 1e6

    # Many short rounds, since the difference is smaller than the machine's drift.
    costs = medians({page: cpu(gateway) for page, gateway in gateways.items()}, bench.scale(41, 11))
    if not gateways["loopback"].admin_get("/status.json").json()["activity"]["callers"]:
        raise BenchError("the status page counted nothing")
    yield Row(
        "5 KB GET with the status page on: CPU", costs["loopback"], "µs", "off", costs["off"], at_most=1.05
    )
