"""Whether a gateway gives back its tasks, file descriptors and memory."""

import contextlib

from tests.soak.checker import LEAK, Violation
from tests.support import eventually

# The metric, its unit, and the rise that is no leak: checks under way, and a heap that has been larger.
GAUGES = {
    "tasks": ("kubefront_tasks", 1, 2),
    "open requests": ("kubefront_open_requests", 1, 0),
    "file descriptors": ("process_open_fds", 1, 4),
    "MB of memory": ("process_resident_memory_bytes", 1e6, 30),
}


def levels(gateway):
    return {name: round(gateway.metric(metric) / unit) for name, (metric, unit, _) in GAUGES.items()}


def leaks(gateway, before, patience=90):
    """Waits for the levels to come down, which takes until idle upstream connections have expired."""

    def excess():
        now = levels(gateway)
        risen = [name for name, (*_, slack) in GAUGES.items() if now[name] > before[name] + slack]
        return [Violation(LEAK, f"{name} rose from {before[name]} to {now[name]}") for name in risen]

    with contextlib.suppress(AssertionError):
        eventually(lambda: not excess(), patience, interval=0.5)
        return []
    return excess()
