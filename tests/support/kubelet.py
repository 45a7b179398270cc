"""A stand-in for the kubelet's streaming endpoints. A real kubelet would change the host's kernel settings.

The API server speaks SPDY/3.1 to a kubelet, whichever protocol its own client chose.
"""

import json
import queue
import struct
import zlib

from tests.support.plane import unique
from tests.support.upstream import FaultyUpstream

SYN_STREAM, SYN_REPLY, PING, GOAWAY = 1, 2, 6, 7
FIN = 1


class Kubelet(FaultyUpstream):
    """A Node with one running Pod, `pod`.

    Its log is what a test puts into `log`, up to a None. Exec and attach copy stdin to stdout, name the
    command on stderr, and exit with N for the command `exit N`. Every forwarded port echoes.
    """

    def __init__(self, plane, namespace):
        super().__init__(plane, default=lambda call: call.fail(404))
        self.namespace, self.node, self.pod = namespace, unique("node"), "app"
        self.log = queue.Queue()
        self.on(r"^GET /containerLogs/", self._follow_log)
        self.on(r"^\w+ /(exec|attach)/", _exec)
        self.on(r"^\w+ /portForward/", _port_forward)

    def __enter__(self):
        super().__enter__()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}},
        }
        self.plane.request("POST", "/api/v1/nodes", {"metadata": {"name": self.node}, "status": status})
        pods = f"/api/v1/namespaces/{self.namespace}/pods"
        spec = {"nodeName": self.node, "containers": [{"name": "app", "image": "app", "stdin": True}]}
        pod = self.plane.request("POST", pods, {"metadata": {"name": self.pod}, "spec": spec})
        self.plane.request("PUT", f"{pods}/{self.pod}/status", {**pod, "status": {"phase": "Running"}})
        return self

    def __exit__(self, *error):
        self.log.put(None)
        self.plane.request("DELETE", f"/api/v1/nodes/{self.node}")
        super().__exit__(*error)

    def _follow_log(self, call):
        call.begin(headers={"Content-Type": "text/plain"})
        while (line := self.log.get()) is not None:
            call.chunk(line)
        call.end()


class Spdy:
    """The server's side of a session. Streams are told apart by their order, so no header is decoded."""

    def __init__(self, call, protocol):
        self._call = call
        self._deflate = zlib.compressobj()
        call.close()
        call.send(
            b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"
            b"X-Stream-Protocol-Version: %s\r\n\r\n" % protocol
        )

    def __iter__(self):
        """Yields `(stream, data, finished)`, where `data` is None for a stream that has just opened."""
        while len(head := self._call.rfile.read(8)) == 8:
            first, second = struct.unpack("!II", head)
            payload = self._call.rfile.read(second & 0xFFFFFF)
            kind = first & 0xFFFF
            if not first >> 31:
                yield first, payload, bool(second >> 24 & FIN)
            elif kind == SYN_STREAM:
                no_headers = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
                self._control(SYN_REPLY, payload[:4] + no_headers)
                yield int.from_bytes(payload[:4]), None, False
            elif kind == PING:
                self._control(PING, payload)
            elif kind == GOAWAY:
                return

    def send(self, stream, data=b"", finish=False):
        self._call.send(struct.pack("!II", stream, finish << 24 | len(data)) + data)

    def _control(self, kind, payload):
        self._call.send(struct.pack("!HHI", 0x8003, kind, len(payload)) + payload)


def _exec(call):
    """Needs all three streams, as `kubectl exec -i` asks for."""
    session = Spdy(call, b"v4.channel.k8s.io")
    command = call.query.get("command", ["attach"])
    streams = []
    for stream, data, finished in session:
        if data is None:
            streams.append(stream)
            continue
        if len(streams) < 4 or stream != streams[1]:
            continue
        status, _, stdout, stderr = streams
        if data:
            session.send(stdout, data)
        if finished:
            session.send(stdout, finish=True)
            session.send(stderr, f"ran {' '.join(command)}\n".encode(), finish=True)
            session.send(status, json.dumps(_outcome(command)).encode(), finish=True)


def _outcome(command):
    if command[0] != "exit":
        return {"status": "Success"}
    details = {"causes": [{"reason": "ExitCode", "message": command[1]}]}
    return {"status": "Failure", "reason": "NonZeroExitCode", "details": details}


def _port_forward(call):
    """Each forwarded connection opens a stream for errors, then one for data."""
    session = Spdy(call, b"portforward.k8s.io")
    streams = []
    for stream, data, finished in session:
        if data is None:
            streams.append(stream)
        elif (position := streams.index(stream)) % 2:
            session.send(stream, data, finished)
            if finished:
                session.send(streams[position - 1], finish=True)
