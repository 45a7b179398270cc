"""What ansible-operator does for one owner: the run, its log and the conditions around it."""

import asyncio
import os
import re
import shutil
import time
from collections import OrderedDict
from functools import partial
from pathlib import Path

from kubefront.kube.booleans import parse_boolean
from kubefront.kube.duration import parse_duration
from kubefront.operator import Owner, TemporaryError
from kubefront.operator.call import call_of
from kubefront.operator.errors import CallFailed
from kubefront.operator.sdk.ansible_metrics import AnsibleMetrics
from kubefront.operator.sdk.ansible_project import Content, find_content
from kubefront.operator.sdk.ansible_runner import Event, Outcome, Runner
from kubefront.operator.sdk.conditions import Conditions, Object, write_status
from kubefront.operator.sdk.settings import (
    MAX_VERBOSITY,
    MIN_PERIOD,
    Settings,
    annotated_period,
    annotation,
    count_for_kind,
    parse_count,
)
from kubefront.operator.sdk.variables import extra_variables
from kubefront.operator.sdk.watches_file import AnsibleWatch

PREFIX = "ansible.sdk.operatorframework.io/"
DEFAULT_PERIOD = 10 * 3600.0
MAX_OWNERS_WITH_ARTIFACTS = 1000

_LISTENER_VARIABLES = ("KUBECONFIG", "K8S_AUTH_KUBECONFIG", "KUBECACHEDIR", "NO_PROXY", "no_proxy")
_DEBUG = ("debug", "ansible.builtin.debug")
_COLOUR = re.compile("\x1b\\[[0-9;]*m")


class AnsibleReconciler:
    """Making one raises ConfigError if a playbook or a role is missing."""

    def __init__(
        self, watch: AnsibleWatch, settings: Settings, runner: Runner, metrics: AnsibleMetrics
    ) -> None:
        self.period = settings.period_of(watch, DEFAULT_PERIOD)
        self.content = self.finalizer_content = find_content(watch.playbook, watch.role, runner.env)
        if (finalizer := watch.finalizer) and (finalizer.playbook or finalizer.role):
            self.finalizer_content = find_content(finalizer.playbook, finalizer.role, runner.env)
        self._watch = watch
        self._runner = runner
        self._metrics = metrics
        verbosity = count_for_kind("ANSIBLE_VERBOSITY", watch, range(MAX_VERBOSITY + 1))
        self._verbosity = settings.verbosity if verbosity is None else verbosity
        self._log_events = settings.log_events
        if parse_boolean(os.environ.get("ANSIBLE_DEBUG_LOGS", "")):
            self._log_events = "everything"
        self._folders: OrderedDict[Path, None] = OrderedDict()  # the least recently used first

    async def reconcile(self, owner: Owner) -> None:
        await self._run(owner, self.content, finalizing=False)

    async def finalize(self, owner: Owner) -> None:
        await self._run(owner, self.finalizer_content, finalizing=True)

    async def _run(self, owner: Owner, content: Content, *, finalizing: bool) -> None:
        watch = self._watch
        try:
            call_of(owner).period = annotated_period(owner.object, f"{PREFIX}reconcile-period", self.period)
        except ValueError as error:
            self._metrics.count(watch, succeeded=False)
            if watch.manage_status:
                await write_status(owner, partial(_could_not_run, str(error)))
            raise CallFailed(str(error)) from None
        # A role may read its own status, so that is stored first.
        current = await write_status(owner, _running) if watch.manage_status else {"spec": {}, **owner.object}
        if current is None:
            return
        with self._metrics.timer(watch):
            outcome = await self._play(owner, current, content, finalizing)
        if outcome.requeue_after is not None:
            if (delay := parse_duration(outcome.requeue_after)) is None:
                raise CallFailed(f"requeue_after: {outcome.requeue_after[:100]!r} is not a duration")
            if delay > 0 or finalizing:
                raise TemporaryError("the play asked for another run", delay=max(delay, MIN_PERIOD))
            call_of(owner).period = None
            return
        if outcome.result is None:
            output = _COLOUR.sub("", "\n".join(outcome.last_output))
            raise CallFailed(f"Ansible ended before the play did: {output}")
        self._metrics.count(watch, succeeded=not outcome.failures)
        if watch.manage_status:
            await write_status(owner, partial(_finished, outcome))
        if outcome.failures:
            raise CallFailed("\n".join(outcome.failures))

    async def _play(self, owner: Owner, current: Object, content: Content, finalizing: bool) -> Outcome:
        variables, withheld = extra_variables(self._watch, current, finalizing=finalizing)
        if withheld:
            names = ", ".join(withheld)[:200]
            owner.log.warning("not passed as variables, since they would configure Ansible: %s", names)
        asked = parse_count(annotation(current, f"{PREFIX}verbosity") or "")
        artifacts = parse_count(annotation(current, f"{PREFIX}max-runner-artifacts") or "")
        verbose = asked or parse_count(os.environ.get("ANSIBLE_VERBOSITY", ""))
        detail = "everything" if verbose and self._log_events == "tasks" else self._log_events

        def on_event(event: Event) -> None:
            call_of(owner).progressed = time.monotonic()
            _log_event(owner, detail, event)

        env = owner.env
        return await self._runner.run(
            content,
            await self._folder(owner),
            variables,
            {name: env[name] for name in _LISTENER_VARIABLES},
            verbosity=self._verbosity if asked is None else min(asked, MAX_VERBOSITY),
            artifacts=max(self._watch.max_runner_artifacts or 20, 0) if artifacts is None else artifacts,
            on_event=on_event,
        )

    async def _folder(self, owner: Owner) -> Path:
        folder = self._runner.folder / str(self._watch) / owner.namespace / owner.name
        self._folders[folder] = None
        self._folders.move_to_end(folder)
        if len(self._folders) > MAX_OWNERS_WITH_ARTIFACTS:
            await asyncio.to_thread(shutil.rmtree, self._folders.popitem(last=False)[0], ignore_errors=True)
        return folder


def _log_event(owner: Owner, detail: str, event: Event) -> None:
    """Unless everything is asked for, a task's result stays out of the log: it may be a Secret."""
    if detail == "nothing":
        return
    data = event.event_data
    is_debug = data.get("task_action") in _DEBUG and event.event in ("runner_on_ok", "runner_item_on_ok")
    if detail == "everything" or is_debug or event.event == "playbook_on_stats":
        if text := _COLOUR.sub("", event.stdout).replace("\r\n", "\n").strip():
            owner.log.info("%s", text)
    elif event.event == "playbook_on_task_start":
        owner.log.info("task: %s", data.get("task"))
    if event.failure is not None:
        owner.log.error("task %r failed at %s: %s", data.get("task"), data.get("task_path"), event.failure)


def _running(conditions: Conditions) -> None:
    conditions.lower("Successful")
    conditions.set_last("Running", True, "Running", "Running reconciliation")


def _could_not_run(message: str, conditions: Conditions) -> None:
    conditions.lower("Running")
    conditions.lower("Successful")
    conditions.set_last("Failure", True, "Failed", message)


def _finished(outcome: Outcome, conditions: Conditions) -> None:
    result = outcome.result
    if outcome.failures:
        conditions.lower("Running")
        conditions.set_last("Failure", True, "Failed", "\n".join(outcome.failures), ansibleResult=result)
        conditions.set_last("Successful", False)
    else:
        conditions.set_last(
            "Running", True, "Successful", "Awaiting next reconciliation", ansibleResult=result
        )
        conditions.set_last("Successful", True, "Successful", "Last reconciliation succeeded")
        conditions.set_last("Failure", False)
