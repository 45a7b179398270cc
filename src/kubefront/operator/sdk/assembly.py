"""Turns the entries of a watches file into an operator that behaves as the SDK's does."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from kubefront.config.errors import ConfigError
from kubefront.kube.meta import Meta
from kubefront.operator.assembly import Running, operating
from kubefront.operator.metrics import OperatorMetrics
from kubefront.operator.options import KindOptions, Options, Registration
from kubefront.operator.sdk.ansible import AnsibleReconciler
from kubefront.operator.sdk.ansible_metrics import AnsibleMetrics
from kubefront.operator.sdk.ansible_project import missing_collections
from kubefront.operator.sdk.ansible_runner import Runner
from kubefront.operator.sdk.helm import HelmReconciler
from kubefront.operator.sdk.helm_ownership import HelmOwnership
from kubefront.operator.sdk.settings import MAX_WORKERS, Settings, count_for_kind
from kubefront.operator.sdk.watches_file import AnsibleWatch, HelmWatch, Watch

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def operating_watches(
    watches: Sequence[Watch], settings: Settings, options: Options
) -> AsyncIterator[Running]:
    """Raises ConfigError, before it connects, if a role, a playbook, a chart or a program is missing."""
    metrics, options = OperatorMetrics(), dataclasses.replace(options, events=False)
    async with contextlib.AsyncExitStack() as stack:
        if charts := [watch for watch in watches if isinstance(watch, HelmWatch)]:
            registrations, ownership = await asyncio.to_thread(_helm, charts, settings)
            # helm-operator caches only what has its label. A cache of whole kinds could outgrow the Pod.
            options = dataclasses.replace(options, cache=False, inject=False, filters=(ownership,))
        else:
            plays = [watch for watch in watches if isinstance(watch, AnsibleWatch)]
            scratch = tempfile.TemporaryDirectory(prefix="kubefront-ansible-", ignore_cleanup_errors=True)
            folder, posted = Path(stack.enter_context(scratch)), AnsibleMetrics(metrics.registry)
            registrations = await asyncio.to_thread(_ansible, plays, settings, folder, posted)
            await stack.enter_async_context(posted.listening(settings.user_metrics_port))
        running = await stack.enter_async_context(operating(options, registrations, metrics))
        for watch, controller in zip(watches, running.controllers, strict=True):
            if getattr(watch, "manage_status", True) and "status" not in controller.resource.subresources:
                log.warning("%s has no status subresource, so it gets no conditions", watch)
        yield running


def _kind(watch: Watch, settings: Settings) -> KindOptions:
    """What both kinds of operator have in common."""
    return KindOptions(
        name=watch.name,
        labels=watch.selector.labels if watch.selector else None,
        watch_dependents=watch.watch_dependent_resources,
        workers=settings.workers or os.cpu_count(),
        condition=None,
        finalizer_name=None,
        finalize_unselected=False,
        delete_annotated=False,
        update_owner=True,
    )


def _helm(watches: Sequence[HelmWatch], settings: Settings) -> tuple[list[Registration], HelmOwnership]:
    registrations, charts = [], {}
    for watch in watches:
        reconciler = HelmReconciler(watch, settings)
        charts[str(watch)] = reconciler.chart.name
        kind = dataclasses.replace(
            _kind(watch, settings),
            period=reconciler.period,
            finalizer=reconciler.finalize,
            controller_name=f"{watch.kind.lower()}-controller",
        )
        registrations.append(Registration(kind, reconciler.reconcile))
    return registrations, HelmOwnership(charts)


def _ansible(
    watches: Sequence[AnsibleWatch], settings: Settings, folder: Path, metrics: AnsibleMetrics
) -> list[Registration]:
    runner = Runner(settings, folder)
    if settings.mark_unsafe:
        watches = [watch.model_copy(update={"mark_unsafe": True}) for watch in watches]
    reconcilers = [AnsibleReconciler(watch, settings, runner, metrics) for watch in watches]
    registrations = [_play(*pair, settings) for pair in zip(watches, reconcilers, strict=True)]
    contents = [content for found in reconcilers for content in (found.content, found.finalizer_content)]
    for name, file in missing_collections(contents, runner.collections_path).items():
        log.warning(
            "the collection %s is not installed, so the tasks in %s that use it will fail", name, file
        )
    if exposed := [str(watch) for watch in watches if not watch.mark_unsafe]:
        log.warning(
            "whoever may edit a %s can run code here, because Ansible evaluates templates in it; "
            "set markUnsafe in the watches file, or pass --mark-unsafe",
            " or ".join(exposed),
        )
    log.info("Ansible's artifacts are in %s", folder)
    return registrations


def _play(watch: AnsibleWatch, reconciler: AnsibleReconciler, settings: Settings) -> Registration:
    def owner_changed(old: Meta, new: Meta) -> bool:
        annotated = watch.watch_annotations_changes and old.annotations != new.annotations
        return annotated or old.generation != new.generation or not new.generation

    common, allowed = _kind(watch, settings), range(1, MAX_WORKERS + 1)
    workers = count_for_kind("MAX_CONCURRENT_RECONCILES", watch, allowed)
    try:
        kind = dataclasses.replace(
            common,
            period=reconciler.period,
            workers=workers or count_for_kind("WORKER", watch, allowed) or common.workers,
            finalizer=reconciler.finalize if watch.finalizer else None,
            finalizer_name=watch.finalizer.name if watch.finalizer else None,
            watch_cluster_scoped=watch.watch_cluster_scoped_resources,
            watch_all_of_cluster_owner=True,
            ignore=tuple(map(str, watch.blacklist)),
            cache_ignored=False,
            # A role may delete or edit a dependent, and leave the rest to the run that this starts.
            on_own_writes=True,
            on_creation=False,
            # So a role runs when its Deployment gains `readyReplicas`, and can report that it is ready.
            on_managed_fields=True,
            owner_changed=owner_changed,
            inject="creates" if settings.inject_owner else "none",
            kubeconfig_namespace=False,
            controller_name=f"{watch.kind}-{watch.version}-controller".lower(),
        )
    except ValueError as error:
        raise ConfigError(f"{watch}: {error}") from None
    return Registration(kind, reconciler.reconcile)
