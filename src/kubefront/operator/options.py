"""The options of an operator and of each owner kind, checked when they are given."""

import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kubefront.config.values import split_address
from kubefront.kube.meta import Meta
from kubefront.kube.names import is_dns_label, is_dns_subdomain, is_label_key
from kubefront.kube.request import Stage
from kubefront.kube.selectors import LabelSelector, SelectorError, parse_labels
from kubefront.kube.writes import EVENT_GROUPS
from kubefront.operator.errors import check_seconds
from kubefront.operator.owner import Owner
from kubefront.operator.owner_patches import CONDITION, FINALIZER, PLACES_ANNOTATION, Object
from kubefront.owners.injection import InjectionMode
from kubefront.upstream.catalog import Resource

Function = Callable[[Owner], Awaitable[object] | object]


def names(option: str, values: Iterable[str]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise TypeError(f"{option} must be a list, such as [{values!r}]")
    return tuple(dict.fromkeys(values))


def label_selector(labels: str | None) -> LabelSelector | None:
    if labels is not None and not isinstance(labels, str):
        raise TypeError(f'labels must be a label selector, such as "tier=web", not {labels!r}')
    try:
        return parse_labels(labels) if labels else None
    except SelectorError as error:
        raise ValueError(f"labels is not a label selector: {error}") from None


def is_event(resource: Resource) -> bool:
    return resource.name == "events" and resource.group in EVENT_GROUPS


@dataclass(frozen=True)
class KindOptions:
    """`Operator.reconcile` describes the public options."""

    name: str
    period: float | None = None
    finalizer: Function | None = None
    watch_dependents: bool = True
    watch_cluster_scoped: bool = True
    ignore: tuple[str, ...] = ()
    on_status_change: bool = False
    on_own_writes: bool = False
    labels: LabelSelector | None = None
    when: Callable[[Object], object] | None = None
    timeout: float | None = None
    condition: str | None = CONDITION
    finalizer_name: str | None = FINALIZER
    """With None no finalizer is added or removed, and `finalizer` is called for every deleted owner."""
    delete_annotated: bool = True

    # The rest lets an operator behave as the Operator SDK does.
    workers: int | None = None
    finalize_unselected: bool = True
    inject: InjectionMode = "all"
    controller_reference: bool = False
    owner_changed: Callable[[Meta, Meta], object] | None = None
    """Whether an edit of the owner starts a call, given the metadata before and after."""
    kubeconfig_namespace: bool = True
    controller_name: str = ""
    """The `controller` label of its metrics, and the source of its Events."""
    update_owner: bool = False
    """Write to an owner with `update`, for an operator that has no right to `patch`."""
    on_creation: bool = True
    """Whether a new dependent starts a call."""
    on_managed_fields: bool = False
    """Whether a dependent's `managedFields` start a call. They change when a status field comes or goes."""
    cache_ignored: bool = True
    """Whether reads of the kinds in `ignore` may come from the cache."""
    watch_all_of_cluster_owner: bool = False
    """`watch_cluster_scoped` is taken as true if the owner kind is itself cluster-scoped."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError('name the owner kind, as in @operator.reconcile("websites.example.com")')
        for option, seconds in (("period", self.period), ("timeout", self.timeout)):
            if seconds is not None:
                check_seconds(option, seconds, 0.1)
        if self.finalizer is not None and not callable(self.finalizer):
            raise TypeError("finalizer must be a function that takes the owner")
        if self.when is not None and (not callable(self.when) or inspect.iscoroutinefunction(self.when)):
            raise TypeError("when must be a plain function that takes the resource as a dictionary")
        if self.condition is not None and not _is_qualified_name(self.condition):
            raise ValueError(f'condition must be a name such as "Ready", or None, not {self.condition!r}')
        name = self.finalizer_name
        # Older SDK projects have names such as `finalizer.example.com`, which a custom resource accepts.
        lacks_domain = "/" not in str(name) and not self.update_owner
        if (name is not None or self.delete_annotated) and (
            not _is_qualified_name(name) or lacks_domain or name == PLACES_ANNOTATION
        ):
            raise ValueError(f'finalizer_name must be a name such as "example.com/cleanup", not {name!r}')
        if self.workers is not None:
            _check_workers(self.workers)

    def watches(self, resource: Resource) -> bool:
        """Whether a change to a dependent of this kind starts a call."""
        if not self.watch_dependents or not (resource.namespaced or self.watch_cluster_scoped):
            return False
        return not is_event(resource) and not self.ignores(resource)

    def ignores(self, resource: Resource) -> bool:
        for ignored in self.ignore:
            name, _, group = ignored.lower().partition(".")
            if name in (resource.name, resource.kind.lower()) and group in ("", resource.group):
                return True
        return False


class Registration(NamedTuple):
    options: KindOptions
    function: Function


@dataclass(frozen=True)
class Options:
    """`Operator` describes the public options."""

    kubeconfig: Path | None = None
    context: str | None = None
    namespaces: tuple[str, ...] = ()
    address: str = "127.0.0.1:0"
    workers: int = 4
    lease: str | None = None
    lease_seconds: int = 15
    inject: bool = True
    cache: bool = True
    filters: tuple[Stage, ...] = ()
    log_requests: bool = False
    health_address: str | None = None
    metrics_address: str | None = None
    grace_period: float = 20
    events: bool = True

    metrics_secure: bool = False
    """Serve the metrics over HTTPS, with a self-signed certificate."""
    metrics_require_rbac: bool = False
    """Serve them only to a token that may `get /metrics` in the cluster."""

    def __post_init__(self) -> None:
        for namespace in self.namespaces:
            if not isinstance(namespace, str) or not is_dns_label(namespace):
                raise ValueError(f"namespaces: {namespace!r} is not the name of a namespace")
        _check_workers(self.workers)
        if not isinstance(self.lease_seconds, int) or self.lease_seconds < 1:
            raise ValueError(f"lease_seconds must be a whole number, at least 1, not {self.lease_seconds!r}")
        if self.lease is not None:
            namespace, slash, name = str(self.lease).rpartition("/")
            if not is_dns_subdomain(name) or (slash and not is_dns_label(namespace)):
                raise ValueError(f"lease must be NAME or NAMESPACE/NAME, not {self.lease!r}")
        if not all(map(callable, self.filters)):
            raise TypeError("filters must be async functions that take (request, call_next)")
        _check_loopback(self.address)
        check_seconds("grace_period", self.grace_period, 0)
        for option, address in (
            ("health_address", self.health_address),
            ("metrics_address", self.metrics_address),
        ):
            try:
                if address is not None:
                    split_address(str(address))
            except ValueError:
                raise ValueError(f"{option} must be HOST:PORT or :PORT, not {address!r}") from None


def _is_qualified_name(name: object) -> bool:
    return isinstance(name, str) and is_label_key(name)


def _check_workers(workers: object) -> None:
    if not isinstance(workers, int) or workers < 1:
        raise ValueError(f"workers must be a whole number, at least 1, not {workers!r}")


def _check_loopback(address: str) -> None:
    try:
        host = split_address(address)[0]
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    if not loopback:
        raise ValueError(f"address must be HOST:PORT on loopback, such as 127.0.0.1:8888, not {address!r}")
