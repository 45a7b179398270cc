"""Sign-on with JSON Web Tokens, as Kubernetes' AuthenticationConfiguration describes it."""

from kubefront.client.jwt.issuers import Issuers, Verified
from kubefront.client.jwt.keys import KeyStore
from kubefront.client.jwt.spec import AuthenticationFile, load_authentication
from kubefront.client.jwt.token import TokenRefused

__all__ = ["AuthenticationFile", "Issuers", "KeyStore", "TokenRefused", "Verified", "load_authentication"]
