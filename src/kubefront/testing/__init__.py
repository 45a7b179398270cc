"""A real Kubernetes control plane on loopback, for the demo and for tests."""

from kubefront.testing.binaries import Binaries
from kubefront.testing.errors import ControlPlaneError
from kubefront.testing.pki import Authority, KeyPair
from kubefront.testing.plane import ControlPlane
from kubefront.testing.servers import ApiServer, Etcd

__all__ = [
    "ApiServer",
    "Authority",
    "Binaries",
    "ControlPlane",
    "ControlPlaneError",
    "Etcd",
    "KeyPair",
]
