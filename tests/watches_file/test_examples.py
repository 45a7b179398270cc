"""The examples, from their Dockerfiles and manifests. A process stands in for the Pod."""

import json
import re
import shutil
import subprocess
import sys

import httpx
import pytest
import yaml

from tests.cli.command import kubefront
from tests.docs.pages import ROOT
from tests.operator.support import Sites, config_maps, ok, owner_uids
from tests.support import eventually, unique
from tests.watches_file.support import reaches, tools_environment, write


def build(example, home):
    """Copy what the Dockerfile copies. Returns the base image's command, from `kubefront` on."""
    text, base = (example / "Dockerfile").read_text(), (ROOT / "images/operator.Dockerfile").read_text()
    assert re.search(r"(?m)^FROM (\S+)", text)[1] in re.findall(r" -t (\S+)", base)
    for source, target in re.findall(r"(?m)^COPY (\S+) \$\{HOME\}/(\S+)", text):
        (shutil.copytree if (example / source).is_dir() else shutil.copy)(example / source, home / target)
    entrypoint = json.loads(re.search(r"(?m)^ENTRYPOINT (.*)", base)[1])
    return entrypoint[entrypoint.index("kubefront") :]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "condition"), [("ansible", "Successful"), ("helm", "Deployed")])
def test_example(plane, admin, namespace, tmp_path, cleanup, kind, condition):
    example = ROOT / f"examples/watches-{kind}"
    command = build(example, tmp_path)
    # The kind gets a group of its own, since other tests use the shared API server too.
    group = f"{unique('g')}.example.com"
    for file in (ROOT / "examples/website-crd.yaml", example / "manifests.yaml", tmp_path / "watches.yaml"):
        (tmp_path / file.name).write_text(file.read_text().replace("example.com", group))
    plane.kubectl(
        "create", "-n", namespace, "-f", tmp_path / "website-crd.yaml", "-f", tmp_path / "manifests.yaml"
    )
    eventually(lambda: '"websites"' in admin.get(f"/apis/{group}/v1").text)

    *_, deployment = yaml.safe_load_all((example / "manifests.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    account = f"/api/v1/namespaces/{namespace}/serviceaccounts/{pod['serviceAccountName']}"
    token = plane.request("POST", f"{account}/token", {"spec": {}})["status"]["token"]
    health, metrics = (f"127.0.0.1:{plane.sandbox.port()}" for _ in range(2))
    probe = container["readinessProbe"]["httpGet"]
    command += [a.replace(f":{probe['port']}", health).replace(":8080", metrics) for a in container["args"]]
    env = {
        **tools_environment(plane),
        **{entry["name"]: entry.get("value", namespace) for entry in container["env"]},
        "KUBECONFIG": str(plane.kubeconfig(token=token, namespace=namespace)),
    }
    in_home = ["sh", "-c", 'cd "$0" && exec "$@"', tmp_path, sys.executable, "-m"]
    process = plane.sandbox.spawn(
        "operator", [*in_home, *command, "--proxy-port=0", "--osdk-metric-port=0"], env
    )
    cleanup.callback(process.kill)
    http = cleanup.enter_context(httpx.Client(trust_env=False, timeout=60))
    process.wait_until(lambda: '"watching ' in process.log.read_text())
    assert http.get(f"http://{health}{probe['path']}").status_code == 200

    sites = Sites(plane, group, namespace)
    sites.path = sites.path.replace("/sites", "/websites")
    html = "<h1>{{ 6 * 7 }} $(id)</h1>"
    uid = sites.create("hello", kind="Website", spec={"html": html})["metadata"]["uid"]
    reaches(sites, "hello", condition)
    page = ok(admin.get(f"{config_maps(namespace)}/hello"))
    server = ok(admin.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/hello"))
    assert page["data"] == {"index.html": html}
    assert owner_uids(page) == owner_uids(server) == [uid]
    assert (
        'controller_runtime_reconcile_total{controller="website-'
        in http.get(f"http://{metrics}/metrics").text
    )
    assert process.stop() == 0
    assert [line for line in process.log.read_text().splitlines() if '"level":"info"' not in line] == []


@pytest.mark.slow
def test_the_start_names_what_is_missing(tmp_path):
    files = {
        "missing.yaml": "- {version: v1, kind: Secret, role: absent}",
        "watches.yaml": f"- {{version: v1, kind: Secret, role: {tmp_path}/role, typo: 1}}",
        "role/tasks/main.yml": "- no.such.module: {}",
    }
    write(tmp_path, files)
    flags = [
        "--leader-elect=false",
        "--metrics-addr=0",
        "--health-probe-bind-address",
        "0",
        "--zap-devel=true",
    ]
    flags += ["--zap-encoder=json", "--zap-log-level=info", "--osdk-metric-port=0", "--kubeconfig=none"]

    missing = kubefront("operator", "run", f"--watches-file={tmp_path}/missing.yaml", *flags)
    assert missing.returncode == 1
    assert re.fullmatch(r"error: the role absent is not at \S+/roles/absent or \S+\n", missing.stderr)

    warned = kubefront("operator", f"--watches-file={tmp_path}/watches.yaml", *flags).stderr
    for words in (
        "unknown key typo",
        "the collection no.such is not installed",
        "may edit a Secret can run code",
    ):
        assert words in warned


def test_the_ansible_image_compiles_the_standard_library(tmp_path):
    stage = (ROOT / "images/operator.Dockerfile").read_text().split("FROM runtime AS ansible\n")[1]
    as_root = stage.split("USER 1001")[0]
    [script] = re.findall(r"(?m)^RUN python3 -c '(.*)'$", as_root)
    write(tmp_path, {"stdlib/json/__init__.py": "", "stdlib/broken.py": "print 'a sample in the library'"})
    elsewhere = "import sysconfig; sysconfig.get_path = lambda name: name"
    subprocess.run([sys.executable, "-I", "-c", f"{elsewhere}; {script}"], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("stdlib/json/__pycache__/*.pyc"))) == 1
