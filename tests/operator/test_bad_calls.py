"""Calls that hang, calls that are running at a stop, and owners that cannot be read."""

import asyncio
import contextlib
import json
import signal
import subprocess
import threading
import time

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kubefront.kube import nesting
from kubefront.operator import children, function_calls
from kubefront.operator.assembly import operating
from kubefront.operator.call import call_of
from kubefront.operator.options import KindOptions, Options, Registration
from tests.operator.support import Running, Sites, apply, client_for, config_map, config_maps, ok
from tests.support import eventually, unique

# A shell with a child that has dropped the kubeconfig, and that prints its process id.
PARENT = "env -i sleep 120 & echo $!; wait"


@pytest.fixture
def address(plane):
    return f"127.0.0.1:{plane.sandbox.port()}"


@pytest.fixture
def gate(cleanup):
    gate = threading.Event()
    yield gate
    gate.set()


def get(address, path, scheme="http", **options):
    return httpx.get(f"{scheme}://{address}{path}", trust_env=False, verify=False, timeout=60, **options)


def metric(address, name, /, **labels):
    families = text_string_to_metric_families(get(address, "/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    (value,) = (sample.value for sample in samples if labels.items() <= sample.labels.items())
    return value


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
def test_calls_that_hang_are_logged_and_measured(start, sites, address, gate, caplog, monkeypatch):
    monkeypatch.setattr(function_calls, "SLOW_SECONDS", 0.2)
    for name in "abcde":
        sites.create(name)
    start(lambda owner: gate.wait(60), {"metrics_address": address})
    eventually(lambda: f"the call for {sites.type} {sites.namespace}/d has run for" in caplog.text)
    assert metric(address, "controller_runtime_active_workers", controller="site") == 4
    assert metric(address, "workqueue_depth", name="site") == 1
    assert metric(address, "workqueue_longest_running_processor_seconds") > 0.15
    gate.set()
    eventually(lambda: metric(address, "controller_runtime_reconcile_total", result="success") == 5)
    assert metric(address, "controller_runtime_reconcile_time_seconds_count") == 5
    assert metric(address, "process_cpu_seconds_total") > 0
    assert get(address, "/healthz").status_code == 404


def test_a_long_call_gets_its_warning_only_once_it_makes_no_progress(start, sites, caplog, monkeypatch):
    monkeypatch.setattr(function_calls, "SLOW_SECONDS", 0.2)
    warned_while_working = []

    async def work(owner):
        for _ in range(25):
            # Dated ahead, so that a pause of a busy machine does not count as a lack of progress.
            call_of(owner).progressed = time.monotonic() + 0.5
            await asyncio.sleep(0.02)
        warned_while_working.append("holds a worker" in caplog.text)
        await asyncio.Event().wait()

    sites.create("a")
    start(work, {"grace_period": 0})
    eventually(lambda: "holds a worker" in caplog.text)
    assert warned_while_working == [False]


def test_a_timeout_frees_the_workers_and_calls_still_do_not_overlap(start, sites, address, gate):
    calls = []

    def hang(owner):
        calls.append(owner.name)
        if owner.name != "e":
            gate.wait(60)

    for name in "abcde":
        sites.create(name)
    start(hang, {"metrics_address": address}, timeout=0.3)
    sites.reconciled("e")
    eventually(lambda: sites.condition("d").get("reason") == "TimedOut")
    eventually(lambda: metric(address, "workqueue_queue_duration_seconds_count") >= 9)
    assert metric(address, "controller_runtime_reconcile_timeouts_total") >= 4
    assert metric(address, "kubefront_operator_abandoned_threads") == 4
    assert [calls.count(name) for name in "abcd"] == [1] * 4
    gate.set()
    for name in "abcd":
        sites.reconciled(name)


def test_a_timeout_ends_the_children_of_that_call_alone(start, sites, cleanup):
    pids, bystander = [], subprocess.Popen(["sleep", "120"])
    cleanup.callback(bystander.wait)
    cleanup.callback(bystander.kill)

    async def run_once(owner):
        if not pids:
            shell = await asyncio.create_subprocess_shell(PARENT, env=owner.env, stdout=subprocess.PIPE)
            pids.extend([shell.pid, int(await shell.stdout.readline())])
            await shell.wait()

    sites.create("a")
    start(run_once, timeout=1)
    sites.reconciled("a")
    assert [is_gone(pid) for pid in (*pids, bystander.pid)] == [True, True, False]


def test_a_stop_lets_a_call_finish_and_starts_no_other(admin, start, sites, namespace, address, gate):
    calls = []

    def write_late(owner):
        calls.append(owner.name)
        gate.wait(60)
        with client_for(owner) as client:
            apply(client, config_maps(namespace), config_map("late"))

    def open_once_stopping():
        eventually(lambda: get(address, "/readyz").status_code == 503)
        gate.set()

    sites.create("a")
    sites.create("b")
    options = {"grace_period": 60, "workers": 1, "health_address": address, "lease": f"{namespace}/leader"}
    with start(write_late, options):
        eventually(lambda: calls)
        assert get(address, "/readyz").status_code == 200
        threading.Thread(target=open_once_stopping).start()
    assert (calls, sites.condition("a")["status"]) == (["a"], "True")
    ok(admin.get(f"{config_maps(namespace)}/late"))


@pytest.mark.parametrize(("prefix", "ended_by"), [("", signal.SIGTERM), ("trap '' TERM; ", signal.SIGKILL)])
def test_after_the_grace_period_children_are_ended(start, sites, monkeypatch, prefix, ended_by):
    monkeypatch.setattr(children, "KILL_SECONDS", 0.3 if prefix else 3)
    pids, statuses = [], []

    def run(owner):
        with subprocess.Popen(
            ["sh", "-c", prefix + "env -i sleep 120 & echo $!; exec sleep 120"],
            env=owner.env,
            stdout=subprocess.PIPE,
        ) as shell:
            pids.append(int(shell.stdout.readline()))
        statuses.append(shell.returncode)

    sites.create("a")
    with start(run, {"grace_period": 0.1}):
        eventually(lambda: pids)
    assert eventually(lambda: statuses) == [-ended_by]
    eventually(lambda: is_gone(pids[0]))


def test_a_standby_is_ready_and_says_that_it_does_not_lead(start, sites, namespace, address):
    lease = {"lease": f"{namespace}/leader"}
    start(lambda owner: None, lease)
    start(lambda owner: None, {**lease, "health_address": address, "metrics_address": address})
    assert [get(address, path).text for path in ("/healthz", "/readyz")] == ["ok", "ok"]
    assert metric(address, "leader_election_master_status", name="leader") == 0


def test_metrics_can_require_tls_and_a_right(plane, sites, namespace, address):
    tokens = [plane.token(namespace, name) for name in ("scraper", "other")]
    right = {"verbs": ["get"], "nonResourceURLs": ["/metrics"]}
    plane.grant([right], user=f"system:serviceaccount:{namespace}:scraper")
    options = Options(
        plane.kubeconfig(),
        namespaces=(namespace,),
        metrics_address=address,
        metrics_secure=True,
        metrics_require_rbac=True,
    )
    with Running(operating(options, [Registration(KindOptions(sites.kind), lambda owner: None)])):
        logins = [{"authorization": f"Bearer {token}"} for token in (*tokens, "wrong")]
        answers = [get(address, "/metrics", "https", headers=login) for login in (*logins, {})]
    assert [answer.status_code for answer in answers] == [200, 403, 401, 401]


@pytest.mark.slow
@pytest.mark.parametrize("cache", [True, False])
def test_an_owner_that_is_too_deep_fails_alone(plane, admin, start, namespace, cache):
    sites = Sites(plane, plane.install_crd("Site"), namespace)
    depth, deep = 1200, f"{sites.path}/deep"
    plain = {"apiVersion": sites.api_version, "kind": "Site", "metadata": {"name": "deep"}, "spec": "SPEC"}
    body = json.dumps(plain).replace('"SPEC"', "[" * depth + "]" * depth)
    expected = "FailedPermanently", "the object is nested more than 500 levels deep"
    if not nesting.is_pruned(nesting.prune(body.encode())):  # newer Pythons decode more levels
        expected = "Succeeded", "The last reconcile succeeded."

    def reason():
        status = json.loads(nesting.prune(admin.get(deep).content)).get("status")
        return status and (status["conditions"][0]["reason"], status["conditions"][0]["message"])

    def run():
        return start(lambda owner: None, {"cache": cache}, kind=sites.kind)

    def others_are_served():
        sites.reconciled(sites.create(unique())["metadata"]["name"])

    with run():
        others_are_served()
        assert admin.post(sites.path, content=body, headers={"content-type": "application/json"}).is_success
        others_are_served()
        assert eventually(reason) == expected
    with run():
        others_are_served()
        sites.patch("deep", {"spec": {}})
        sites.reconciled("deep")
