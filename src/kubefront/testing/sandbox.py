"""Child processes, ports and a scratch directory that cannot outlive the process that made them."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from kubefront.testing.errors import ControlPlaneError

# Below the range that the kernel gives to outgoing connections, so a stopped server finds its port free.
PORTS = range(15000, 32000)
START_TIMEOUT = 180.0
# `read` returns when the owner's end of the pipe closes, which the kernel does even after a SIGKILL.
SWEEP = 'read _; kill -s KILL -- "-$1"; sleep 1; rm -rf -- "$2"'


class Process:
    """A running program whose output goes to the file `log`."""

    def __init__(self, name: str, popen: subprocess.Popen[bytes], log: Path) -> None:
        self.name = name
        self.pid = popen.pid
        self.log = log
        self._popen = popen

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait(self, timeout: float) -> int:
        return self._popen.wait(timeout)

    def stop(self, grace: float = 20) -> int:
        """Ask it to exit, and kill it after `grace` seconds. Returns its exit status."""
        self.signal(signal.SIGTERM)
        self.resume()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(grace)
        return self.kill()

    def kill(self) -> int:
        self._popen.kill()
        return self._popen.wait()

    def pause(self) -> None:
        """Freeze it: connections are still accepted, and nothing is answered."""
        self.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.signal(signal.SIGCONT)

    def wait_until(self, ready: Callable[[], object], timeout: float = START_TIMEOUT) -> None:
        """Poll `ready`, which may raise OSError meanwhile. Fails as soon as the program exits."""
        deadline = time.monotonic() + timeout
        while True:
            with contextlib.suppress(OSError):
                if ready():
                    return
            if not self.running:
                raise self._failure(f"exited with status {self._popen.returncode}")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {timeout:.0f} s")
            time.sleep(0.1)

    def _failure(self, what: str) -> ControlPlaneError:
        lines = [line for line in self.log.read_text(errors="replace").splitlines() if line.strip()]
        error = ControlPlaneError(f"{self.name} {what}: {lines[-1][:500] if lines else 'it printed nothing'}")
        error.add_note("\n".join(lines[-20:]))
        return error


class Sandbox:
    """Owns processes, reserved ports and `directory`.

    Every child joins one process group. A watcher outside that group kills it and removes the directory
    should the owner die without closing. Ctrl-C reaches only the owner, which then closes in good order.
    """

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="kubefront-"))
        self._processes: list[Process] = []
        self._reservations: list[socket.socket] = []
        quiet = subprocess.DEVNULL
        # The anchor keeps the group in being while no other member runs.
        self._anchor = subprocess.Popen(
            ["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
        )
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", SWEEP, "sweep", str(self._anchor.pid), self.directory],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        log = self.directory / f"{name}-{secrets.token_hex(3)}.log"
        with log.open("ab") as output:
            try:
                popen = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self.directory,
                    env={**os.environ, **(env or {})},
                    process_group=self._anchor.pid,
                )
            except OSError as error:
                raise ControlPlaneError(f"cannot run {command[0]}: {error.strerror}") from error
        process = Process(name, popen, log)
        self._processes = [*(other for other in self._processes if other.running), process]
        return process

    def port(self) -> int:
        """A free TCP port on loopback that no other sandbox, in any process, gets until this one closes."""
        for _ in range(1000):
            port = secrets.choice(PORTS)
            # Holding the UDP port of the same number is the lock.
            lock = socket.socket(type=socket.SOCK_DGRAM)
            try:
                lock.bind(("127.0.0.1", port))
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            except OSError:
                lock.close()
            else:
                self._reservations.append(lock)
                return port
        raise ControlPlaneError(f"found no free port from {PORTS.start} to {PORTS.stop} on 127.0.0.1")

    def close(self) -> None:
        if self._watcher.returncode is not None:
            return
        os.killpg(self._anchor.pid, signal.SIGKILL)
        for process in self._processes:
            process.kill()
        for lock in self._reservations:
            lock.close()
        shutil.rmtree(self.directory, ignore_errors=True)
        for helper in (self._watcher, self._anchor):
            helper.kill()
            helper.communicate()
