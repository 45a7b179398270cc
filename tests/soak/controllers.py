"""A real kube-controller-manager behind the gateways, with work to do and something to get wrong."""

import contextlib
import itertools

from tests.soak.checker import CONTROLLER, Violation
from tests.support import eventually

SCALES = (1, 5, 2, 4)


class Controllers:
    """Scales a Deployment up and down, and keeps a Secret whose owner only the newer server serves.

    A single false 404 for that owner makes the garbage collector delete the Secret.
    """

    def __init__(self, plane, witness, url):
        self._witness = witness
        self._scales = itertools.cycle(SCALES)
        namespace = plane.namespace("controlled")
        self._core = f"/api/v1/namespaces/{namespace}"
        self._deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"
        labels = {"app": "web"}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        witness.request("POST", self._deployments, {"metadata": {"name": "web"}, "spec": spec})
        owner = witness.request(
            "POST", "/apis/resource.k8s.io/v1/deviceclasses", {"metadata": {"name": "own"}}
        )
        self._owner = {key: owner[key] for key in ("apiVersion", "kind")}
        self._owner |= {key: owner["metadata"][key] for key in ("name", "uid")}
        self._secrets = 0
        self.process = plane.controller_manager(
            "--controllers=deployment,replicaset,garbagecollector", kubeconfig=plane.kubeconfig(server=url)
        )
        self.process.wait_until(lambda: self.count("pods"))

    def prod(self):
        """Give the controllers something new to do. The collector looks up the owner of each new Secret."""
        self._scale(next(self._scales))
        metadata = {"generateName": "owned-", "ownerReferences": [self._owner]}
        self._witness.request("POST", f"{self._core}/secrets", {"metadata": metadata})
        self._secrets += 1

    def finish(self, say=print):
        """Stop the controller manager once it has caught up, and say what it got wrong."""
        self._scale(3)
        problems = self._await_pods(3)
        self._witness.request("DELETE", f"{self._deployments}/web")
        problems += self._await_pods(0)
        self.process.kill()
        say(f"{self.count('pods') - len(self._living_pods())} Pods were left marked as deleted")
        if (left := self.count("secrets")) != self._secrets:
            problems.append(f"{self._secrets - left} Secrets were collected while their owner lived")
        return [Violation(CONTROLLER, problem) for problem in problems]

    def _scale(self, replicas):
        patch, kind = {"spec": {"replicas": replicas}}, "application/merge-patch+json"
        self._witness.request("PATCH", f"{self._deployments}/web", patch, content_type=kind)

    def _await_pods(self, wanted):
        with contextlib.suppress(AssertionError):
            eventually(lambda: len(self._living_pods()) == wanted, timeout=120, interval=0.2)
            return []
        return [f"{wanted} Pods are wanted, and these remain: {self._living_pods()}"]

    def _living_pods(self):
        """A server marks a Pod and then removes it. Killed in between, it leaves one that stays marked."""
        pods = [pod["metadata"] for pod in self._witness.request("GET", f"{self._core}/pods")["items"]]
        return [pod["name"] for pod in pods if "deletionTimestamp" not in pod]

    def count(self, resource):
        return len(self._witness.request("GET", f"{self._core}/{resource}")["items"])
