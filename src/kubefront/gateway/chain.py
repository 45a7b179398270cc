"""A request's way through the gateway. Building it reads files, so it is done in a thread."""

import inspect
import ssl
from collections.abc import Awaitable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

from kubefront.authn import Authenticator, Cors, TrustedProxies
from kubefront.config import Config, ConfigError
from kubefront.config.files import read_text
from kubefront.credentials.loader import CredentialLoader
from kubefront.gateway.cluster_stages import ClusterStages, cluster_stages, kcp_stages
from kubefront.gateway.filters import Filter, load_filter
from kubefront.gateway.fleet_stages import FleetStages, fleet_stages
from kubefront.gateway.found_clusters import build_roster, found_stages
from kubefront.gateway.parts import Part, Parts
from kubefront.gateway.policy_stages import PolicyStages
from kubefront.gateway.shared import Shared
from kubefront.joins.fleet import FleetLimits
from kubefront.kube.info import RequestInfo
from kubefront.kube.request import Handler, Request, Stage
from kubefront.kube.response import Response
from kubefront.kube.status import StatusError, quoted
from kubefront.observe.audit import AuditLog, AuditPolicy, open_audit_file
from kubefront.observe.failures import as_answer
from kubefront.observe.log import AccessLog
from kubefront.observe.recording.stage import SessionRecorder
from kubefront.observe.stage import Observe, Recorder
from kubefront.policy import ChargeCaller
from kubefront.policy.shares import mark_stream
from kubefront.routing import ClusterRouter
from kubefront.routing.found import Roster
from kubefront.runtime.metrics import Metrics
from kubefront.wire.client import HttpClient
from kubefront.wire.tls import server_context

T = TypeVar("T")


class _ClusterChain(NamedTuple):
    """The two ways into the stages of one cluster."""

    from_login: Handler
    as_caller: Handler  # for a caller whom this cluster has authenticated, and who has been charged


class Chain:
    """What one configuration builds: a handler, a TLS context, and the parts behind them."""

    def __init__(self, config: Config, shared: Shared, earlier: "Chain | None" = None) -> None:
        self.config = config
        self._shared = shared
        self._parts: Parts = Parts(earlier._parts if earlier else None)
        self._loader: CredentialLoader = CredentialLoader(earlier._loader if earlier else None)
        self._clusters: dict[str, _ClusterChain] = {}
        self.roster: Roster = build_roster(
            config, shared, self._parts, self._loader, earlier.roster if earlier else None
        )
        self._fleet: Handler
        self._has_fleet = not config.kcp and bool(
            shared.embedding.fleet_login or not shared.embedding.authenticate
        )
        route, stages = self._routed_stages()
        fleet = None
        if self._has_fleet:
            fleet = fleet_stages(config, self.roster, stages, self.call_cluster, shared, self._parts)
        self.handle = self._build(route, stages, fleet)
        self.tls = self._serving_tls(stages.values(), fleet.client_cas if fleet else ())
        self.parts: list[Part] = self._parts.finish()
        self._loader.finish()

    def call_cluster(self, name: str, request: Request) -> Awaitable[Response]:
        """For a stage that asks a cluster as its own caller, with a request from `Request.derive`.

        That cluster's `allow`, filters and scopes apply. A stage before authentication may name any
        cluster, which then judges the caller's credential itself. A later stage may name only its own,
        because one cluster's login says nothing in another.
        """
        if name not in self._clusters:
            raise StatusError(404, f"this gateway has no cluster {quoted(name[:253])}")
        if not request.identity.claimed:
            request.cluster = name
            return self._clusters[name].from_login(request)
        if name != request.cluster:
            raise StatusError(
                403, f"a login to cluster {quoted(request.cluster)} counts for no other cluster"
            )
        return self._clusters[name].as_caller(request)

    def _build(self, route: Stage, stages: dict[str, ClusterStages], fleet: FleetStages | None) -> Handler:
        """The order of the stages. One that is not configured is None, and is left out."""
        config = self.config
        policy = PolicyStages(config, stages, self._shared.metrics, self._parts)
        deny, limits = policy.deny, policy.limits
        folder = config.path.parent if config.path else None
        filters = [*(load_filter(name, folder) for name in config.filters), *self._shared.filters]
        audit, recorder = self._audit_log(stages), self._session_recorder()

        for name, cluster in stages.items():
            as_caller = self._link(
                deny,  # before `allow`, so that the caller learns its reason
                cluster.allow,  # judges the real caller, so that `--as` gains nobody entry
                cluster.impersonate,
                deny.if_impersonating if deny else None,
                policy.sessions,  # notes a stream as `deny` and `allow` saw it, to judge it again later
                policy.can_i(cluster),
                # Before the filters and scopes, which then see each namespace's answer once.
                *cluster.all_namespaces(partial(self.call_cluster, name)),
                *cluster.owners,  # before the filters, so that they judge the body that will be stored
                mark_stream if filters else None,  # a filter may turn the request into a watch
                policy.before_filters if filters else None,
                *map(Filter, filters),
                cluster.impersonate.recheck if filters and cluster.impersonate else None,
                deny.recheck if filters and deny else None,
                policy.after_filters if filters else None,  # notes a stream that a filter made or changed
                cluster.scopes,  # after the filters, which therefore cannot widen a scope
                recorder,  # after the filters and scopes, so that it sees the session that is opened
                cluster.stale,  # before all that can send a request on, which a recalled login must not reach
                cluster.own_namespaces,  # after all policy, because it reads with the gateway's credential
                cluster.discovery,
                cluster.cache,  # after the scopes, so that it answers only narrowed requests
                last=cluster.forward,
            )
            from_login = self._link(
                cluster.authenticate,
                ChargeCaller(self._shared.capacity),  # all that follows is the caller's to pay for
                cluster.start,  # connect to a cluster only after the caller has authenticated
                limits,  # counts the real caller, and comes before anything that costs a review
                audit,  # reads bodies, so it comes after the limits. Its policy judges the real caller.
                last=as_caller,
            )
            self._clusters[name] = _ClusterChain(from_login, as_caller)

        if fleet:
            self._fleet = self._link(
                fleet.login,
                ChargeCaller(self._shared.capacity),
                FleetLimits(limits, limits.decide) if limits else None,
                audit,
                last=fleet.answer,  # asks each cluster through `call_cluster`
            )

        clusters, proxies = self._clusters, config.listen.trusted_proxies
        only = next(iter(clusters.values())).from_login if len(clusters) == 1 else None
        return self._link(
            self._shared.tracing,  # first, so that its span ends last, with the whole outcome
            self._observe(audit),
            TrustedProxies(proxies) if proxies else None,
            Cors(config.cors, as_answer) if config.cors else None,  # a preflight request has no credential
            route,  # before authentication, because each cluster has its own ways to log in
            last=only or (lambda request: clusters[request.cluster].from_login(request)),
        )

    def _link(self, *stages: Stage | None, last: Handler) -> Handler:
        explainer = self._shared.explainer
        handler: Handler = _bound(explainer.handler(last) if explainer else last)
        for stage in filter(None, reversed(stages)):
            handler = _before(_bound(explainer.stage(stage) if explainer else stage), handler)
        return handler

    def _routed_stages(self) -> tuple[Stage, dict[str, ClusterStages]]:
        """The stage that routes, and the stages of each cluster that it leads to."""
        config, shared, parts = self.config, self._shared, self._parts
        if config.kcp:
            route, stages = kcp_stages(config, config.kcp, shared, parts)
            return route, {"kcp": stages}
        clusters = {c.name: cluster_stages(config, c, shared, parts, self._loader) for c in config.clusters}
        for name, found in self.roster.clusters.items():
            clusters[name] = found_stages(config, found, shared, parts, self._loader)
        changing, complete = bool(config.clusters_from), self.roster.complete
        fleet = (lambda request: self._fleet(request)) if self._has_fleet else None
        return ClusterRouter(
            clusters, config.default_name, fleet, changing=changing, complete=complete
        ), clusters

    def _audit_log(self, stages: dict[str, ClusterStages]) -> AuditLog | None:
        if (settings := self.config.audit) is None:
            return None
        file, metrics = settings.file, self._shared.metrics
        lines = self._parts.keep("audit", file, lambda: open_audit_file(file, metrics))
        policy = AuditPolicy.load(settings.policy_file) if settings.policy_file else None
        catalogs = {name: each.cluster.catalog for name, each in stages.items() if each.cluster}

        def is_served(cluster: str, info: RequestInfo) -> bool:
            return cluster in catalogs and catalogs[cluster].serves(info)

        return AuditLog(lines, policy, is_served)

    def _session_recorder(self) -> SessionRecorder | None:
        if (audit := self.config.audit) is None or audit.recordings is None:
            return None
        settings, metrics = (audit.recordings, audit.max_recording_bytes), self._shared.metrics
        return self._parts.keep("recordings", settings, lambda: SessionRecorder(*settings, metrics))

    def _observe(self, audit: AuditLog | None) -> Stage:
        keep, metrics = self._parts.keep, self._shared.metrics
        recorders: list[Recorder] = []
        if self.config.access_log:
            recorders.append(keep("log", None, lambda: AccessLog(metrics)).record)
        if self._shared.activity is not None:
            recorders.append(self._shared.activity.record)
        return Observe(metrics, recorders, audit).__call__

    def _serving_tls(self, clusters: Iterable[ClusterStages], more_cas: Iterable[bytes]) -> ssl.SSLContext:
        listen = self.config.listen
        if listen.cert_file and listen.key_file:
            cert, key = read_text(listen.cert_file).encode(), read_text(listen.key_file).encode()
        elif self._shared.embedding.certificate:
            cert, key = self._shared.embedding.certificate
        else:
            raise ConfigError("listen.certFile and listen.keyFile are required")
        self.serving_certificate = cert
        bundles = (c.authenticate.client_cas for c in clusters if isinstance(c.authenticate, Authenticator))
        client_cas = b"\n".join(filter(None, dict.fromkeys((*bundles, *more_cas))))
        try:
            return self._parts.keep(
                "tls", (cert, key, client_cas), lambda: server_context(cert, key, client_cas)
            )
        except ValueError as error:
            raise ConfigError(
                f"listen.certFile {listen.cert_file}, keyFile {listen.key_file}: {error}"
            ) from None


def validate(config: Config) -> None:
    """Load every certificate, kubeconfig and filter, and connect to nothing. Raises `ConfigError`."""
    Chain(config, Shared(HttpClient(), Metrics()))


def _before(stage: Stage, call_next: Handler) -> Handler:
    return lambda request: stage(request, call_next)


def _bound(function: T) -> T:
    """Calling an object costs twice as much as calling its bound `__call__`."""
    return function if inspect.isroutine(function) else getattr(function, "__call__", function)  # noqa: B004
