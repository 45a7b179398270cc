import pytest

from tests.support import eventually


@pytest.fixture
def kubectl(plane, gateway, namespace):
    """Runs kubectl through the gateway in the test's namespace, and returns what it printed."""
    kubeconfig = gateway.kubeconfig(namespace=namespace)
    return lambda *args, **options: plane.kubectl(*args, kubeconfig=kubeconfig, **options).stdout


@pytest.fixture
def start_kubectl(plane, cleanup):
    """Starts a kubectl that keeps running. `printed(text)` waits for that text and returns all output."""

    def start(kubeconfig, *args, env=None):
        command = [plane.binaries.path("kubectl"), *args]
        process = plane.sandbox.spawn("kubectl", command, {**plane.environment(kubeconfig), **(env or {})})
        cleanup.callback(process.kill)

        def has(text):
            output = process.log.read_text()
            assert text in output
            return output

        process.printed = lambda text: eventually(lambda: has(text))
        return process

    return start
