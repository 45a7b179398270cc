"""Who is calling, and from where."""

from kubefront.authn.authenticator import Authenticator
from kubefront.authn.cors import Cors
from kubefront.authn.proxies import TrustedProxies

__all__ = ["Authenticator", "Cors", "TrustedProxies"]
