"""One configured scope: which requests it applies to."""

from kubefront.config import ScopeConfig
from kubefront.kube.info import RequestInfo
from kubefront.kube.match import Matcher, Resources
from kubefront.kube.selectors import parse_labels
from kubefront.kube.user import User

# Two names for the same stored objects.
_EVENTS = frozenset({"events", "events.events.k8s.io"})
# Their resources are questions, such as `kubectl auth can-i`, and never stored.
_REVIEW_GROUPS = frozenset({"authentication.k8s.io", "authorization.k8s.io"})


class Scope:
    def __init__(self, config: ScopeConfig) -> None:
        self.selector = parse_labels(config.label_selector)
        self.text = str(self.selector)
        names = set(config.resources)
        if names & {*_EVENTS, "*.events.k8s.io"}:
            names |= _EVENTS
        self._resources = Resources(names)
        self._match = config.match.matcher() if config.match else Matcher()
        self._except = config.except_.matcher() if config.except_ else None

    def covers(self, info: RequestInfo) -> bool:
        return self._resources.has(info) and info.group not in _REVIEW_GROUPS

    def confines(self, claimed: User, kept: User, info: RequestInfo, cluster: str) -> bool:
        """Judges one identity, given before and after its groups were dropped.

        A dropped group still confines, and no longer exempts.
        """
        return self._match.confines(claimed, info, cluster) and not (
            self._except is not None and self._except.grants(kept, info, cluster)
        )
