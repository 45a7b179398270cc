"""How long a forwarded request may take."""

import re

from kubefront.kube.info import RequestInfo
from kubefront.kube.query import Query

DISCOVERY_SECONDS = 5.0
REQUEST_SECONDS = 60.0  # the API server's default and maximum
# The API server's own 504 says more than ours, so let it come first.
GRACE_SECONDS = 1.0

_UNITS = {
    "ns": 1e-9,
    "us": 1e-6,
    "\u00b5s": 1e-6,
    "\u03bcs": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "m": 60.0,
    "h": 3600.0,
}
_PART = re.compile(rf"([0-9]{{1,19}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"\+?(?:{_PART.pattern})+")


def time_allowed(info: RequestInfo, query: Query) -> float | None:
    """Seconds, or None for no limit. A malformed `timeout` is left for the API server to refuse."""
    if info.long_running:
        return None
    if not info.is_resource and info.path.split("/", 2)[1] in ("api", "apis", "version"):
        return DISCOVERY_SECONDS
    asked = query.get("timeout")
    if asked and len(asked) < 100 and _DURATION.fullmatch(asked):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(asked))
        if 0 < seconds < REQUEST_SECONDS:
            return seconds + GRACE_SECONDS
    return REQUEST_SECONDS + GRACE_SECONDS
