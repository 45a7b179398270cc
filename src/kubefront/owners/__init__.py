"""Makes all that a caller creates belong to the owner named in its credential."""

from kubefront.owners.credential import OwnerLogin, owner_of
from kubefront.owners.injection import Injection, Placement
from kubefront.owners.ownership import OwnerId, OwnerKey

__all__ = ["Injection", "OwnerId", "OwnerKey", "OwnerLogin", "Placement", "owner_of"]
