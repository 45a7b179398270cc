"""What the status page's bookkeeping adds to a request."""

import json

from bench.harness import BenchError, Row
from bench.pairs import side_by_side

PATH = "/api/v1/namespaces/bench/pods/small"


def run(bench):
    origin = bench.origin({PATH: json.dumps({"kind": "Pod", "padding": "x" * 5000}).encode()})
    on, off = (
        bench.gateway({"servers": [origin.url]}, admin={"statusPage": page}) for page in ("loopback", "off")
    )
    ours, baseline = side_by_side(bench, (on, PATH), (off, PATH))
    if not on.admin_get("/status.json").json()["activity"]["callers"]:
        raise BenchError("the status page counted nothing")
    yield Row("5 KB GET with the status page on: CPU", ours, "µs", "off", baseline, at_most=1.05)
