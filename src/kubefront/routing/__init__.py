"""Chooses the cluster, and then the server, that a request goes to."""

from kubefront.routing.peers import Peers

__all__ = ["Peers"]
