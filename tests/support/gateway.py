"""A gateway in front of a test control plane: in a thread of this process, or as the real command."""

import asyncio
import concurrent.futures
import json
import shutil
import sys
import threading

import httpx
import uvloop
import yaml
from prometheus_client.parser import text_string_to_metric_families

import kubefront
from tests.support.plane import unique


class GatewayUnderTest:
    """The files of one gateway, and clients for it.

    The configuration has one cluster, `main`, with every server of `plane`. `cluster` adds to that entry and
    `settings` to the top level; mappings merge, and None removes a key. `credential` is the user that the
    gateway logs in as. By default that has no more rights than the configured features call for.
    """

    url: str
    admin_url: str

    def __init__(self, plane, cluster=None, *, credential=None, **settings):
        self.plane = plane
        self.directory = plane.directory / unique("gateway")
        self.directory.mkdir()
        self.config_file = self.directory / "kubefront.yaml"
        self._clients = []
        cluster = cluster or {}
        self.install_certificate(plane.ca.server())
        shutil.copy(plane.ca.cert, self.directory / "ca.crt")
        shutil.copy(plane.front_proxy.cert, self.directory / "front.crt")
        shutil.copy(plane.front_proxy.key, self.directory / "front.key")
        user = credential or _least_privileged([cluster, *(settings.get("clusters") or ())])
        plane.kubeconfig(user, path=self.directory / "main.kubeconfig")
        entry = {"name": "main", "kubeconfig": "main.kubeconfig"}
        if len(plane.servers) > 1 and "serversFrom" not in cluster:
            entry["servers"] = [server.url for server in plane.servers]
        if cluster.get("identity") == "frontProxy":
            entry["frontProxy"] = {"certFile": "front.crt", "keyFile": "front.key"}
        self.config = {
            "apiVersion": "kubefront/v1",
            "kind": "GatewayConfiguration",
            "listen": {"address": self._address(), "certFile": "tls.crt", "keyFile": "tls.key"},
            "admin": {"address": self._address()},
            "authentication": {"clientCAFile": "ca.crt"},
            "clusters": None if "kcp" in settings else [entry],
        }
        self.configure(cluster, **settings)

    def _address(self):
        return "127.0.0.1:0"

    @property
    def port(self):
        return httpx.URL(self.url).port

    def configure(self, cluster=None, **settings):
        """Change the configuration file, in one step."""
        self.config = _merge(self.config, settings)
        if cluster:
            self.config["clusters"][0] = _merge(self.config["clusters"][0], cluster)
        draft = self.config_file.with_suffix(".draft")
        # The way through JSON turns paths into text and tuples into lists.
        draft.write_text(yaml.safe_dump(json.loads(json.dumps(self.config, default=str)), sort_keys=False))
        draft.replace(self.config_file)

    def install_certificate(self, pair):
        shutil.copy(pair.cert, self.directory / "tls.crt")
        shutil.copy(pair.key, self.directory / "tls.key")

    def client(self, user="admin", groups=(), *, prefix="", **options):
        """An `httpx.Client` for the gateway. Takes `token=`, `headers=`, `http2=` and httpx's own options."""
        options = self.plane.client_options(user, groups, url=self.url + prefix, **options)
        self._clients.append(httpx.Client(**options))
        return self._clients[-1]

    def async_client(self, user="admin", groups=(), *, prefix="", **options):
        return self.plane.async_client(user, groups, url=self.url + prefix, **options)

    def kubeconfig(self, user="admin", groups=(), *, prefix="", **options):
        return self.plane.kubeconfig(user, groups, server=self.url + prefix, **options)

    def kubectl(self, *args, user="admin", groups=(), token=None, **options):
        return self.plane.kubectl(*args, kubeconfig=self.kubeconfig(user, groups, token=token), **options)

    def admin_get(self, path, **options):
        return httpx.get(self.admin_url + path, timeout=60, trust_env=False, verify=False, **options)

    def metric(self, name, **labels):
        """The sum of the samples with this full name and these labels."""
        families = text_string_to_metric_families(self.admin_get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def _close_clients(self):
        for client in self._clients:
            client.close()


class GatewayThread(GatewayUnderTest):
    """`kubefront.Gateway` on its own loop. A task left behind, or a crash on the loop, fails the test."""

    def __init__(self, plane, cluster=None, *, filters=(), **settings):
        names = [entry for entry in filters if isinstance(entry, str)]
        super().__init__(plane, cluster, filters=names or None, **settings)
        self._filters = [entry for entry in filters if callable(entry)]
        self._started = concurrent.futures.Future()
        self._finished = concurrent.futures.Future()
        self.loop_errors = []

    def __enter__(self):
        threading.Thread(target=self._thread, name="gateway", daemon=True).start()
        self._started.result(120)
        self.url, self.admin_url = self.gateway.url, self.gateway.admin_url
        return self

    def __exit__(self, *_):
        self._close_clients()
        self.stop()

    def stop(self):
        if not self._finished.done():
            self.loop.call_soon_threadsafe(self._stop.set)
        leaked = self._finished.result(90)
        assert not leaked, f"the gateway left tasks behind: {leaked}"
        assert not self.loop_errors, f"errors reached the gateway's event loop: {self.loop_errors}"

    def call(self, coroutine, timeout=120):
        """Run a coroutine on the gateway's loop, and return its result."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(timeout)

    def reload(self, cluster=None, **settings):
        self.configure(cluster, **settings)
        return self.call(self.gateway.reload())

    def _thread(self):
        try:
            self._finished.set_result(uvloop.run(self._serve()))
        except BaseException as error:
            (self._finished if self._started.done() else self._started).set_exception(error)

    async def _serve(self):
        self.loop = asyncio.get_running_loop()
        self.loop.set_exception_handler(self._record)
        self._stop = asyncio.Event()
        config = kubefront.Config.load(self.config_file)
        async with kubefront.Gateway(config, filters=self._filters) as self.gateway:
            self._started.set_result(None)
            await self._stop.wait()
        # Closing an abandoned async generator takes a task of the loop's own, which ends within a few turns.
        for _ in range(10):
            await asyncio.sleep(0)
        return [repr(task) for task in asyncio.all_tasks() - {asyncio.current_task()}]

    def _record(self, loop, context):
        self.loop_errors.append(f"{context['message']}: {context.get('exception')!r}")
        loop.default_exception_handler(context)


class GatewayProcess(GatewayUnderTest):
    """`kubefront serve --config`, on ports that it keeps across restarts."""

    def __init__(
        self, plane, cluster=None, *, env=None, program=(sys.executable, "-m", "kubefront"), **settings
    ):
        super().__init__(plane, cluster, **settings)
        self._env, self._program = env, program
        self.url = f"https://{self.config['listen']['address']}"
        self.admin_url = f"http://{self.config['admin']['address']}"

    def _address(self):
        return f"127.0.0.1:{self.plane.sandbox.port()}"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self._close_clients()
        self.process.kill()

    def start(self, wait=True):
        command = [*self._program, "serve", "--config", self.config_file]
        self.process = self.plane.sandbox.spawn("kubefront", command, self._env)
        if wait:
            self.process.wait_until(self.is_ready)

    def is_ready(self):
        try:
            return self.admin_get("/readyz").is_success
        except httpx.TransportError:
            return False

    def output(self):
        """All that the current process has printed."""
        return self.process.log.read_text(errors="replace")


def _least_privileged(clusters):
    if any(cluster.get("identity") == "self" for cluster in clusters):
        return "admin"
    return (
        "kubefront-reader" if any({"cache", "scopes"} & set(cluster) for cluster in clusters) else "kubefront"
    )


def _merge(base, changes):
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both else value
    return {key: value for key, value in merged.items() if value is not None}
