"""One configured scope: which requests it applies to."""

import msgspec

from kubefront.config import ScopeConfig
from kubefront.kube.info import RequestInfo
from kubefront.kube.match import Matcher, Resources
from kubefront.kube.selectors import parse_labels
from kubefront.kube.user import User

# Both groups serve the same stored events.
_OTHER_EVENT_GROUP = {"": "events.k8s.io", "events.k8s.io": ""}
# Their resources are questions, such as `kubectl auth can-i`, and never stored.
_REVIEW_GROUPS = frozenset({"authentication.k8s.io", "authorization.k8s.io"})


class Scope:
    def __init__(self, config: ScopeConfig) -> None:
        self.selector = parse_labels(config.label_selector)
        self.text = str(self.selector)
        self._resources = Resources(config.resources)
        self._match = config.match.matcher() if config.match else Matcher()
        self._except = config.except_.matcher() if config.except_ else None

    def covers(self, info: RequestInfo) -> bool:
        if self._resources.has(info):
            return info.group not in _REVIEW_GROUPS
        return (alias := _alias(info)) is not None and self._resources.has(alias)

    def confines(self, claimed: User, kept: User, info: RequestInfo, cluster: str) -> bool:
        """Judges one identity, given before and after its groups were dropped.

        A dropped group still confines, and no longer exempts.
        """
        matched = self._match.confines(claimed, info, cluster) or (
            (alias := _alias(info)) is not None and self._match.confines(claimed, alias, cluster)
        )
        return matched and not (self._except is not None and self._except.grants(kept, info, cluster))


def _alias(info: RequestInfo) -> RequestInfo | None:
    """The same request under its resource's other name, if it has one."""
    if info.resource != "events" or info.group not in _OTHER_EVENT_GROUP:
        return None
    return msgspec.structs.replace(info, group=_OTHER_EVENT_GROUP[info.group])
