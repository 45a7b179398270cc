"""The status page: what it counts, and the handler that serves it."""

from kubefront.observe.page.activity import Activity
from kubefront.observe.page.handler import StatusPage

__all__ = ["Activity", "StatusPage"]
