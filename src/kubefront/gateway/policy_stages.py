"""Builds the policy that all clusters share. `chain.py` puts its stages in order."""

from collections.abc import Mapping
from functools import partial

from kubefront.config import Config
from kubefront.gateway.cluster_stages import ClusterStages
from kubefront.gateway.parts import Parts
from kubefront.policy import Access, CanI, Deny, Limits, LimitsStore, Sessions, WorkspaceDeny
from kubefront.policy.workspace_allow import PathsOf
from kubefront.runtime.metrics import Metrics


class PolicyStages:
    """A stage that is not configured is None."""

    def __init__(
        self, config: Config, clusters: Mapping[str, ClusterStages], metrics: Metrics, parts: Parts
    ) -> None:
        self.limits = _limits(config, metrics, parts)
        self.deny = _deny(config, clusters["kcp"].workspace_paths if config.kcp else None, metrics, parts)
        allow = {name: stages.allow for name, stages in clusters.items() if stages.allow}
        self._access = access = Access(self.deny, allow, config.end_sessions_at_expiry)
        sessions = parts.keep("sessions", None, lambda: Sessions(access, metrics))
        parts.reconfigure(partial(sessions.enforce, access))
        self.sessions = sessions.stage(access)
        self.before_filters, self.after_filters = sessions.before_filters, sessions.after_filters

    def can_i(self, cluster: ClusterStages) -> CanI | None:
        return CanI(self._access, cluster.is_cluster_scoped) if self.deny or cluster.allow else None


def _deny(config: Config, paths_of: PathsOf | None, metrics: Metrics, parts: Parts) -> Deny | None:
    def build() -> Deny:
        return WorkspaceDeny(config.deny, metrics, paths_of) if paths_of else Deny(config.deny, metrics)

    return parts.keep("deny", (config.deny, paths_of), build) if config.deny else None


def _limits(config: Config, metrics: Metrics, parts: Parts) -> Limits | None:
    store = None
    if settings := config.limits_store:
        key = settings, parts.contents(settings.paths())
        store = parts.keep("limitsStore", key, lambda: LimitsStore(settings, metrics))
    if not config.limits:
        return None
    return parts.keep("limits", (config.limits, store), lambda: Limits(config.limits, metrics, store=store))
