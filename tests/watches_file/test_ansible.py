"""Real Ansible under one operator. A run costs a second, so each test takes one owner through several steps.

The role writes with kubectl, which starts far faster than kubernetes.core. The example's test uses that.
"""

import json
import time

import httpx
import pytest
from prometheus_client import CollectorRegistry, generate_latest

from kubefront.operator.call import call_of
from kubefront.operator.sdk import ansible
from kubefront.operator.sdk.ansible_metrics import AnsibleMetrics
from tests.operator.support import MERGE, NAME_ANNOTATION, Sites, config_maps, ok, owner_uids, settled
from tests.support import eventually, unique
from tests.support.plane import rule
from tests.watches_file.support import conditions, in_project, operate, reaches, remove, write

FILES = {
    "watches.yaml": """
        - {group: $GROUP, version: v1, kind: Site, playbook: playbooks/site.yml, markUnsafe: true,
           selector: {matchExpressions: [{key: skip, operator: DoesNotExist}]},
           blacklist: [{version: v1, kind: ServiceAccount}],
           finalizer: {name: finalizer.example.com, vars: {leaving: true}}}
        - {group: $GROUP, version: v1, kind: Trial, role: trial}
        """,
    "playbooks/site.yml": "- {hosts: localhost, gather_facts: false, roles: [site]}",
    "roles/site/tasks/main.yml": """
        - ansible.builtin.shell: |
            cat >> "$RUNS"
            test -z "{{ leaving | default('') }}" || exit 0
            kubectl get -n {{ here }} serviceaccount/ignored
            kubectl create -n {{ here }} configmap created
            kubectl create -n {{ here }} serviceaccount ignored
            kubectl create -n $ELSEWHERE configmap far
            echo '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "applied"}}' |
              kubectl apply -n {{ here }} --server-side --validate=false -f -
          args:
            stdin: "{{ [page_title, lookup('vars', whole).status, leaving | default(false)] | to_json }}"
          vars:
            here: "{{ ansible_operator_meta.namespace }}"
            whole: "_{{ lookup('env', 'GROUP') | regex_replace('[.-]', '_') }}_site"
        """,
    "roles/trial/tasks/main.yml": """
        - {ansible.builtin.fail: {msg: ignored}, ignore_errors: true}
        - {requeue_after: {time: "{{ later }}"}, when: later is defined}
        - {ansible.builtin.fail: {msg: "{{ complaint }}"}, when: complaint is defined}
        - ansible.builtin.shell: |
            kubectl create -n {{ ansible_operator_meta.namespace }} quota {{ quota }} || true
          when: quota is defined
        """,
    # Stands in for the module of operator_sdk.util, which is only on Galaxy. It gives the same result.
    "roles/trial/action_plugins/requeue_after.py": """
        from ansible.plugins.action import ActionBase

        class ActionModule(ActionBase):
            def run(self, tmp=None, task_vars=None):
                return {"period": self._task.args["time"]}
        """,
}


class Trials(Sites):
    def __init__(self, plane, group, namespace):
        super().__init__(plane, group, namespace)
        self.path = self.path.removesuffix("sites") + "trials"


@pytest.fixture(scope="module")
def project(plane, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("project"), FILES)
    group, namespace, elsewhere, user = (
        plane.install_crd("Site"),
        plane.namespace(),
        plane.namespace(),
        unique(),
    )
    plane.install_crd("Trial", group=group)
    # What the SDK needs: it updates and never patches an owner, and lists nothing in another namespace.
    rules = [
        rule("get list watch update", "sites sites/status trials trials/status", group),
        rule("get list watch create patch", "configmaps serviceaccounts resourcequotas"),
    ]
    plane.grant(rules, user=user, namespace=namespace)
    plane.grant([rule("create", "configmaps")], user=user, namespace=elsewhere)
    env = {
        "GROUP": group,
        "ELSEWHERE": elsewhere,
        "RUNS": str(folder / "runs"),
        "ANSIBLE_GATHERING": "explicit",
    }
    with in_project(plane, folder, **env), operate(folder, plane.kubeconfig(user), namespace, verbosity=0):
        yield folder, Sites(plane, group, namespace), Trials(plane, group, namespace), elsewhere, user


def summary(owner):
    return [(c["type"], c["status"], c["reason"], c["message"]) for c in owner["status"]["conditions"]]


def test_an_owner_from_creation_to_deletion(plane, admin, project):
    folder, sites, _, elsewhere, user = project
    here = config_maps(sites.namespace)

    def runs():
        return [json.loads(line) for line in (folder / "runs").read_text().splitlines()]

    skipped = sites.create(metadata={"name": "skipped", "labels": {"skip": "yes"}})
    sites.create("shop", spec={"pageTitle": "{{ 6 * 7 }}", "ansiblePythonInterpreter": "/no/such/python"})
    owner = reaches(sites, "shop", "Successful")
    [[title, status, _]] = runs()
    assert title == "{{ 6 * 7 }}"
    assert summary({"status": status}) == [("Running", "True", "Running", "Running reconciliation")]
    assert summary(owner) == [
        ("Running", "True", "Successful", "Awaiting next reconciliation"),
        ("Successful", "True", "Successful", "Last reconciliation succeeded"),
        ("Failure", "False", "", ""),
    ]
    result = dict(conditions(owner)["Running"]["ansibleResult"])
    assert result.pop("completion").endswith("+00:00")
    assert result == {"ok": 1, "changed": 1, "skipped": 0, "failures": 0}
    assert owner["metadata"]["finalizers"] == ["finalizer.example.com"]
    assert "annotations" not in owner["metadata"]

    reference = {
        "apiVersion": sites.api_version,
        "kind": "Site",
        "name": "shop",
        "uid": owner["metadata"]["uid"],
    }
    assert ok(admin.get(f"{here}/created"))["metadata"]["ownerReferences"] == [reference]
    assert owner_uids(ok(admin.get(f"{here}/applied"))) == []
    far = ok(admin.get(f"{config_maps(elsewhere)}/far"))
    assert far["metadata"]["annotations"][NAME_ANNOTATION] == f"{sites.namespace}/shop"

    # Neither its own creates, nor these, start a run.
    sites.patch("shop", {"metadata": {"annotations": {"note": "x"}, "labels": {"a": "b"}}})
    ok(admin.delete(f"/api/v1/namespaces/{sites.namespace}/serviceaccounts/ignored"))
    assert settled(lambda: sites.get("shop")["status"]) == owner["status"]
    ok(admin.delete(f"{here}/created"))
    eventually(lambda: admin.get(f"{here}/created").is_success, timeout=180)
    assert ("Successful", "False") in [entry[:2] for entry in summary({"status": runs()[1][1]})]

    remove(admin, sites, "shop")
    assert [leaving for _, _, leaving in runs()] == [False, False, True]
    assert ok(admin.get(f"{config_maps(elsewhere)}/far")) == far
    assert sites.get("skipped") == skipped
    assert {
        event["verb"]
        for event in plane.servers[0].audit_events()
        if event["user"].get("username") == user
        and event.get("objectRef", {}).get("resource") == "serviceaccounts"
    } == {"get", "create"}


@pytest.mark.slow
def test_a_failure_keeps_other_status_and_is_tried_again(plane, admin, project):
    trials = project[2]
    period = "ansible.sdk.operatorframework.io/reconcile-period"
    metadata = {"name": "bad", "annotations": {period: "soon"}}
    trials.create(kind="Trial", metadata=metadata, spec={"complaint": "it is {{ 6 * 7 }}"})
    assert "reconcile period" in conditions(reaches(trials, "bad", "Failure"))["Failure"]["message"]
    trials.patch("bad/status", {"status": {"url": "kept"}})
    # An annotation starts no run, so only the retry can see this.
    trials.patch("bad", {"metadata": {"annotations": {period: "1h"}}})
    # Without markUnsafe a template in the spec is evaluated, as under the SDK.
    owner = reaches(trials, "bad", "Failure", reason="Failed", message="it is 42")
    remove(admin, trials, "bad")
    assert conditions(owner)["Failure"]["ansibleResult"]["failures"] == 1
    assert conditions(owner)["Successful"]["status"] == "False"
    assert owner["status"]["url"] == "kept"


@pytest.mark.slow
def test_requeue_after_leaves_the_owner_running(admin, project, caplog):
    trials = project[2]
    caplog.set_level("INFO")
    trials.create("waiting", kind="Trial", spec={"later": "1h", "complaint": "too late to count"})
    eventually(lambda: "waiting will be tried again in 3600 s" in caplog.text, timeout=180)
    assert summary(trials.get("waiting")) == [("Running", "True", "Running", "Running reconciliation")]


@pytest.mark.slow
def test_a_dependents_status_starts_a_run_when_a_field_comes_or_goes(admin, project):
    _, _, trials, _, _ = project

    def last_run():
        return conditions(trials.get("waits"))["Running"].get("ansibleResult", {}).get("completion")

    def report(used):
        path = f"/api/v1/namespaces/{trials.namespace}/resourcequotas/awaited/status"
        ok(admin.patch(path, json={"status": {"used": used}}, headers=MERGE))

    trials.create("waits", kind="Trial", spec={"quota": "awaited"})
    reaches(trials, "waits", "Successful")
    first = last_run()
    report({"pods": "1"})
    eventually(lambda: last_run() not in (None, first), timeout=180)
    second = last_run()
    report({"pods": "2"})
    assert settled(last_run) == second
    report(None)
    eventually(lambda: last_run() not in (None, second), timeout=180)
    remove(admin, trials, "waits")


def test_ansibles_events_count_as_progress(admin, project, monkeypatch):
    trials, calls = project[2], []
    monkeypatch.setattr(ansible, "call_of", lambda owner: calls.append(call_of(owner)) or calls[-1])
    began = time.monotonic()
    trials.create("steady", kind="Trial", spec={})
    reaches(trials, "steady", "Successful")
    remove(admin, trials, "steady")
    assert next(call for call in calls if call.key.name == "steady").progressed > began


async def test_posted_metrics(plane):
    registry, port = CollectorRegistry(), plane.sandbox.port()
    async with AnsibleMetrics(registry).listening(port), httpx.AsyncClient(trust_env=False) as client:

        async def post(name, **change):
            body = {"name": name, "description": "Posted.", **change}
            return (await client.post(f"http://127.0.0.1:{port}/metrics", json=body)).status_code

        assert await post("backups", counter={"increment": True, "add": None}) == 200
        assert await post("backups", counter={"add": 2}) == 200
        assert await post("size", gauge={"set": 5}) == await post("size", gauge={"subtract": 7}) == 200
        assert await post("seconds", histogram={"observe": 2}) == 200
        assert await post("backups", counter={"add": -1}) == await post("backups", gauge={"set": 1}) == 400
        assert await post("a b", gauge={}) == await post("empty") == 400
        assert await post("ansible_operator_reconciles", gauge={}) == 400
    assert {"backups 3.0", "size -2.0", "seconds_sum 2.0"} <= set(
        generate_latest(registry).decode().split("\n")
    )
