"""Who may do what: `allow`, `--as`, label scopes and limits."""

from kubefront.policy.allow import Allow
from kubefront.policy.impersonation import Impersonation
from kubefront.policy.limits import Limits
from kubefront.policy.scopes import Scopes

__all__ = ["Allow", "Impersonation", "Limits", "Scopes"]
