"""One discovery for all of a cluster's API servers and extension servers."""

from kubefront.discovery.stage import Discovery

__all__ = ["Discovery"]
