"""Plain `serve` and `run` stand between a user and their own clusters, and must act as kubectl would."""

import asyncio
import json
import os
import pty
import subprocess
import sys
import time

import pytest
import yaml

from kubefront.credentials.session import UserSession
from kubefront.credentials.sources import default_credentials
from tests.cli.command import COMMAND, refusal
from tests.cli.test_serve_kubeconfig import Served
from tests.credentials.files import EXEC_V1, Plugin, swap
from tests.support import FaultyUpstream, rule

ASKS_FOR_A_PASSWORD = """
echo "$KUBERNETES_EXEC_INFO" >> "$0/infos"
read -r password
echo '{"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": "'$password'"}}'
"""


def with_user(plane, path, user, namespace="default"):
    document = yaml.safe_load(plane.kubeconfig(namespace=namespace).read_text())
    document["users"][0]["user"] = user
    return swap(path, yaml.safe_dump(document))


@pytest.fixture
def serve(plane, cleanup):
    def serve(source, **env):
        served = Served(plane, "--kubeconfig", source, env={"KUBERC": "off", **env})
        cleanup.callback(served.process.kill)
        return served

    return serve


@pytest.mark.parametrize("version", ["1.32", "1.34"])
def test_a_raw_request_reaches_its_own_cluster_or_none(
    plane, admin, namespace, serve, cleanup, tmp_path, version
):
    """Both contexts end at one API server, each through a relay that records what it was sent."""
    relays = {name: cleanup.enter_context(FaultyUpstream(plane)) for name in ("second", "test")}
    document = yaml.safe_load(plane.kubeconfig(server=relays["test"].url).read_text())
    second = document["clusters"][0]["cluster"] | {"server": relays["second"].url}
    document["clusters"].append({"name": "second", "cluster": second})
    document["contexts"].insert(0, {"name": "second", "context": {"cluster": "second", "user": "test"}})
    served = serve(swap(tmp_path / "config", yaml.safe_dump(document)))
    path = f"/api/v1/namespaces/{namespace}/configmaps"

    def kubectl(*arguments):
        command = [plane.binaries.path("kubectl", version), *arguments]
        return subprocess.run(
            command, env=plane.environment(served.kubeconfig), capture_output=True, text=True
        )

    def writes(name):
        return [call.target for call in relays[name].calls if call.method != "GET"]

    for name in relays:
        admin.post(path, json={"metadata": {"name": name}}).raise_for_status()
        assert kubectl("--context", name, "delete", "--raw", f"{path}/{name}?a=%20").returncode == 0
    assert (writes("second"), writes("test")) == ([f"{path}/second?a=+"], [f"{path}/test?a=+"])
    assert admin.get(path).json()["items"] == []
    assert served.get("/version").status_code == 200, "the file's first token belongs to the current context"

    body = swap(tmp_path / "body", json.dumps({"metadata": {"name": "made"}}))
    created = kubectl("--context", "second", "create", "--raw", path, "-f", body)
    assert created.returncode == 0 if version == "1.34" else "put /clusters/second before" in created.stderr
    assert len(writes("test")) == 1


@pytest.mark.slow
def test_a_failing_plugin_is_named_and_costs_few_runs(plane, serve, tmp_path):
    plugin = Plugin(tmp_path)
    source = with_user(plane, tmp_path / "config", plugin.gives())
    assert plane.kubectl("get", "namespaces", kubeconfig=source, check=False).returncode == 1
    direct, served = len(plugin.runs), serve(source)
    assert len(plugin.runs) == direct
    result = plane.kubectl("get", "namespaces", kubeconfig=served.kubeconfig, check=False)
    assert result.returncode == 1
    assert (
        f"Warning: the gateway cannot log in upstream: the exec plugin {tmp_path}/bin/login" in result.stderr
    )
    assert 1 <= len(plugin.runs) - direct <= direct


WATCHES_THROUGH_A_FAILED_LOGIN = """
import os, pathlib, sys, time, httpx, yaml
config = yaml.safe_load(open(os.environ["KUBECONFIG"]))
(token,) = (entry["user"]["token"] for entry in config["users"] if "token" in entry["user"])
login = {"authorization": f"Bearer {token}"}
url = config["clusters"][0]["cluster"]["server"] + sys.argv[2]
client, status = httpx.Client(headers=login, verify=False, trust_env=False), pathlib.Path(sys.argv[1])

def watch_once_a_list_gets(code):
    while client.get(url).status_code != code:
        time.sleep(0.1)
    with client.stream("GET", url + "?watch=1") as watch:
        print(watch.status_code, watch.headers.get("retry-after"))

working = status.read_text()
status.write_text("{}")
watch_once_a_list_gets(503)
status.write_text(working)
watch_once_a_list_gets(200)
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "serve"])
def test_a_watch_is_asked_to_retry_while_the_login_fails(plane, namespace, serve, tmp_path, command):
    maps, plugin = f"/api/v1/namespaces/{namespace}/configmaps", Plugin(tmp_path)
    plane.request("POST", maps, {"metadata": {"name": "owner"}})
    plane.grant([rule("*", "configmaps")], user=f"system:serviceaccount:{namespace}:app", namespace=namespace)
    user = plugin.gives(token=plane.token(namespace, "app"), lasts=2)
    source = with_user(plane, tmp_path / "config", user, namespace)
    client = [sys.executable, "-c", WATCHES_THROUGH_A_FAILED_LOGIN, tmp_path / "status", maps]
    if command == "run":
        client = [*COMMAND, "run", "--owner", "configmap/owner", "--", *client]
    env = os.environ | plane.environment(source if command == "run" else serve(source).kubeconfig)
    result = subprocess.run(client, env=env, capture_output=True, text=True, timeout=90)
    assert result.stdout.splitlines() == ["429 1", "200 None"], result.stderr


async def test_a_plugin_runs_only_for_a_client(plane, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERC", "off")
    monkeypatch.setattr("kubefront.credentials.issued.MIN_INTERVAL", 0)
    plugin, session = Plugin(tmp_path), UserSession()
    source = with_user(plane, tmp_path / "config", plugin.gives(token="first"))
    credentials = default_credentials(source, None, session)
    for runs, token in enumerate(("first", "second")):
        plugin.gives(token=token)
        health_probe = asyncio.create_task(credentials.login())
        await asyncio.wait([health_probe], timeout=0.3)
        assert (health_probe.done(), len(plugin.runs)) == (False, runs)
        with session.request():
            login = await credentials.login()
        assert (await health_probe, login.authorization) == (login, f"Bearer {token}")
        credentials.rejected(login)
    assert len(plugin.runs) == 2


@pytest.mark.slow
def test_an_idle_gateway_runs_no_plugin_and_then_serves_again(plane, namespace, serve, tmp_path):
    """The token has always just expired, so each health probe and discovery refresh wants a new one."""
    plugin = Plugin(tmp_path)
    user = plugin.gives(token=plane.token(namespace, "one"), lasts=-1)
    served = serve(with_user(plane, tmp_path / "config", user))
    assert served.whoami().endswith(":one")
    time.sleep(0.5)  # a run that began during the request may still be starting
    runs = len(plugin.runs)
    time.sleep(3)
    assert len(plugin.runs) == runs
    plugin.gives(token=plane.token(namespace, "two"))
    assert served.whoami().endswith(":two")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["IfAvailable", "Always"])
def test_run_gives_the_plugin_its_terminal(plane, admin, namespace, cleanup, tmp_path, mode):
    token = plane.token(namespace, "typist")
    plane.kubectl(
        "-n",
        namespace,
        "create",
        "rolebinding",
        "b",
        "--clusterrole=cluster-admin",
        f"--serviceaccount={namespace}:typist",
    )
    admin.post(f"/api/v1/namespaces/{namespace}/configmaps", json={"metadata": {"name": "owner"}})
    arguments = ["-c", ASKS_FOR_A_PASSWORD, str(tmp_path)]
    plugin = {"apiVersion": EXEC_V1, "command": "sh", "args": arguments, "interactiveMode": mode}
    source = with_user(plane, tmp_path / "config", {"exec": plugin}, namespace)
    keyboard, terminal = pty.openpty()
    cleanup.callback(os.close, keyboard)
    cleanup.callback(os.close, terminal)
    os.write(keyboard, f"{token}\n".encode())
    command = [
        *COMMAND,
        "run",
        "--owner",
        "configmap/owner",
        "--",
        plane.binaries.path("kubectl"),
        "auth",
        "whoami",
    ]
    env = os.environ | plane.environment(source)
    result = subprocess.run(command, stdin=terminal, env=env, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert f"{namespace}:typist" in result.stdout
    (info,) = (tmp_path / "infos").read_text().splitlines()
    assert json.loads(info)["spec"] == {"interactive": True}
    if mode == "Always":
        result = subprocess.run(command, stdin=subprocess.DEVNULL, env=env, capture_output=True, text=True)
        assert "must run in a terminal's foreground" in result.stderr


@pytest.mark.slow
def test_both_commands_obey_kuberc(plane, serve, tmp_path):
    plugin = Plugin(tmp_path)
    source = with_user(plane, tmp_path / "config", plugin.gives(token="t"))
    env = {"KUBERC": str(swap(tmp_path / "kuberc", "kind: Preference\ncredentialPluginPolicy: DenyAll"))}
    assert "DenyAll" in refusal("run", "--kubeconfig", source, "--owner", "configmap/a", "true", env=env)
    assert "DenyAll" in serve(source, **env).get("/api").json()["message"]
    assert plugin.runs == []
