import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kubefront.testing import ControlPlaneError
from kubefront.testing import sandbox as sandboxes
from kubefront.testing.sandbox import Sandbox
from tests.support import eventually

OWNER = """
import sys
from kubefront.testing.sandbox import Sandbox
sandbox = Sandbox()
sandbox.spawn("frozen", ["sleep", "300"]).pause()
parent = sandbox.spawn("parent", ["sh", "-c", "sleep 300 & echo forked; wait"])
parent.wait_until(parent.log.read_text)
print(sandbox.directory, flush=True)
sys.stdin.read()
sandbox.close()
"""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("killed", [False, True], ids=["closed", "killed"])
def test_nothing_outlives_the_owner(killed):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], text=True, **pipes) as owner:
        directory = Path(owner.stdout.readline().strip())
        family = psutil.Process(owner.pid).children(recursive=True)
        assert len(family) == 5
        assert directory.is_dir()
        if killed:
            owner.kill()
    eventually(lambda: not any(map(is_alive, family)) and not directory.exists())


def test_a_port_stays_reserved_although_nothing_listens(monkeypatch):
    with Sandbox() as second:
        with Sandbox() as first:
            port = first.port()
            monkeypatch.setattr(sandboxes, "PORTS", range(port, port + 1))
            with pytest.raises(ControlPlaneError, match="no free port"):
                second.port()
        assert second.port() == port


def test_a_program_that_fails_to_start_is_quoted():
    with (
        Sandbox() as sandbox,
        pytest.raises(ControlPlaneError, match="broken exited with status 3: bad flag"),
    ):
        sandbox.spawn("broken", ["sh", "-c", "echo bad flag; exit 3"]).wait_until(lambda: False)


def test_a_program_that_ignores_a_stop_is_killed():
    with Sandbox() as sandbox:
        process = sandbox.spawn("stubborn", ["sh", "-c", "trap '' TERM; echo ready; exec sleep 300"])
        process.wait_until(process.log.read_text)
        assert process.stop(grace=0.1) == -9
