"""The health of a gateway's process: what it holds on to, and what it has logged."""

import contextlib

from tests.soak.checker import EXCEPTION, LEAK, Violation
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


def crashes(logs):
    """A traceback is a bug, whatever the client was told."""
    lines = (line for log in logs for line in log.read_text(errors="replace").splitlines())
    return [Violation(EXCEPTION, line[:3000]) for line in lines if "Traceback (most recent" in line]
