"""Label scopes: a caller reaches only those objects of a resource that match a selector.

`stage` finds the scopes of a request and narrows collections. The API server ignores a selector on anything
else, so `reads` and `writes` judge single objects, through a `guard` that looks the object up and ties the
verdict to its resource version. `pins` puts that version into a request body.
"""

from kubefront.policy.scopes.stage import Scopes

__all__ = ["Scopes"]
