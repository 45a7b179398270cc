"""One Prometheus registry per gateway."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

M = TypeVar("M")
SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)


class Metrics:
    """Hands out metrics by name, so that parts made per cluster or per reload share them."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._by_name: dict[str, object] = {}
        self._lock = threading.Lock()  # parts are built in a worker thread

    def counter(self, name: str, doc: str, labels: Sequence[str] = ()) -> Counter:
        return self._get(Counter, name, doc, labels)

    def gauge(self, name: str, doc: str, labels: Sequence[str] = ()) -> Gauge:
        return self._get(Gauge, name, doc, labels)

    def histogram(self, name: str, doc: str, labels: Sequence[str] = ()) -> Histogram:
        return self._get(Histogram, name, doc, labels, buckets=SECONDS)

    def _get(self, kind: Callable[..., M], name: str, doc: str, labels: Sequence[str], **more: Any) -> M:
        with self._lock:
            if name not in self._by_name:
                self._by_name[name] = kind(f"kubefront_{name}", doc, labels, registry=self.registry, **more)
            return cast(M, self._by_name[name])
