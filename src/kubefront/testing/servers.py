"""etcd and kube-apiserver as processes that a test can stop, break and start again."""

import http.client
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from kubefront.testing.binaries import Binaries
from kubefront.testing.errors import ControlPlaneError
from kubefront.testing.sandbox import Process, Sandbox


class Server:
    """A program that keeps its port across restarts."""

    process: Process

    def __init__(self, sandbox: Sandbox, tls: ssl.SSLContext | None) -> None:
        self._sandbox = sandbox
        self._tls = tls
        self.port = sandbox.port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def stop(self) -> None:
        """Shut down in good order."""
        self.process.stop()

    def kill(self) -> None:
        """Crash."""
        self.process.kill()

    def pause(self) -> None:
        """Go silent, with every connection left open."""
        self.process.pause()

    def resume(self) -> None:
        self.process.resume()

    def request(
        self, method: str, path: str, body: object = None, *, content_type: str = "application/json"
    ) -> Any:
        """Send JSON with every right. Returns the decoded answer, and raises unless it is a success."""
        connection = (
            http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=self._tls)
            if self._tls
            else http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        )
        try:
            content = None if body is None else msgspec.json.encode(body)
            connection.request(method, path, content, {"Content-Type": content_type})
            answer = connection.getresponse()
            raw = answer.read()
        except (http.client.HTTPException, OSError) as error:
            raise ControlPlaneError(f"{method} {path}: {error!r}") from error
        finally:
            connection.close()
        if answer.status >= 300:
            raise ControlPlaneError(f"{method} {path}: {answer.status} {raw.decode(errors='replace')}")
        return msgspec.json.decode(raw) if raw.startswith(b"{") else raw.decode()

    def _spawn(self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        # The old process would answer for the new one, and nothing could stop it any more.
        if hasattr(self, "process") and self.process.running:
            raise ControlPlaneError(f"{name} is already running at {self.url}: stop or kill it first")
        self.process = self._sandbox.spawn(name, command, env)


class Etcd(Server):
    """One member that never waits for the disk, since its data is thrown away."""

    def __init__(self, sandbox: Sandbox, binary: Path) -> None:
        super().__init__(sandbox, None)
        peer = f"http://127.0.0.1:{sandbox.port()}"
        self._command = [
            str(binary),
            f"--data-dir={sandbox.directory / 'etcd'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            "--logger=zap",
            "--log-level=error",
        ]

    def start(self) -> None:
        self._spawn("etcd", self._command)
        self.process.wait_until(self.revision)

    def revision(self) -> int:
        """The newest revision, which Kubernetes shows as a resourceVersion."""
        return int(self.request("POST", "/v3/kv/range", {"key": "AA=="})["header"]["revision"])

    def compact(self) -> int:
        """Forget all history. An API server's watch cache keeps its own until that server restarts."""
        # A write first, because etcd refuses to compact at the same revision twice.
        revision = int(self.request("POST", "/v3/kv/put", {"key": "AQ=="})["header"]["revision"])
        self.request("POST", "/v3/kv/compaction", {"revision": revision, "physical": True})
        return revision


class ApiServer(Server):
    """One kube-apiserver. `flags` may be changed between a stop and a start."""

    def __init__(
        self, sandbox: Sandbox, binaries: Binaries, version: str, flags: Sequence[str], tls: ssl.SSLContext
    ) -> None:
        super().__init__(sandbox, tls)
        self._binaries = binaries
        self.version = version
        self.flags = list(flags)
        self.audit_log = sandbox.directory / f"audit-{self.port}.log"

    def start(self, version: str | None = None, *, wait: bool = True) -> None:
        """Start on the same port and etcd, as another version if one is given."""
        version = version or self.version
        binary = self._binaries.path("kube-apiserver", version)
        command = [str(binary), f"--secure-port={self.port}", *self.flags]
        if self._audits():
            command.append(f"--audit-log-path={self.audit_log}")
        # Collecting garbage less often takes a good part off the CPU that a start costs.
        self._spawn("kube-apiserver", command, {"GOGC": "300"})
        self.version = version
        if wait:
            self.wait_ready()

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: self.request("GET", "/readyz"))

    def replace(self, version: str) -> None:
        """One step of a rolling upgrade."""
        self._binaries.path("kube-apiserver", version)
        self.stop()
        self.start(version)

    def audit_events(self) -> list[dict[str, Any]]:
        """What this server has recorded so far, in a control plane made with `audit=True`."""
        if not self._audits():
            raise ControlPlaneError("this server records nothing: use ControlPlane(audit=True)")
        *lines, _unfinished = self.audit_log.read_bytes().split(b"\n")
        return [msgspec.json.decode(line) for line in lines]

    def _audits(self) -> bool:
        return any(flag.startswith("--audit-policy-file") for flag in self.flags)
