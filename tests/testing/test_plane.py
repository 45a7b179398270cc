import datetime

import httpx
import pytest

from kubefront.testing import ControlPlane, ControlPlaneError
from tests.support import eventually

PODS = "/api/v1/namespaces/default/pods"


def test_a_server_is_paused_replaced_and_scheduled_against():
    with ControlPlane(["1.32"]) as plane:
        server = plane.servers[0]
        before = plane.request("GET", PODS)["metadata"]["resourceVersion"]
        pod = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
        plane.request("POST", PODS, pod)
        assert plane.request("GET", "/version")["minor"] == "32"

        server.pause()
        with pytest.raises(httpx.TimeoutException):
            httpx.get(server.url, verify=plane.ca.client_context(), timeout=0.2, trust_env=False)
        server.resume()

        assert plane.etcd.compact() < plane.etcd.compact()
        server.replace("1.34")
        assert plane.request("GET", "/version")["minor"] == "34"
        with pytest.raises(ControlPlaneError, match="410"):
            plane.request("GET", f"{PODS}?resourceVersion={before}&resourceVersionMatch=Exact")

        plane.scheduler()
        [condition] = eventually(lambda: plane.request("GET", f"{PODS}/web")["status"].get("conditions"))
        assert condition["reason"] == "Unschedulable"
    assert not server.process.running
    assert not plane.directory.exists()


def test_a_bad_flag_is_reported_and_nothing_is_left():
    plane = ControlPlane(flags=["--no-such-flag"])
    with pytest.raises(ControlPlaneError, match=r"kube-apiserver exited.*no-such-flag"), plane:
        pass
    assert not plane.etcd.process.running
    assert not plane.directory.exists()


def test_one_version_must_be_in_a_list():
    with pytest.raises(ValueError, match="must be a list"):
        ControlPlane("1.34")


def test_certificates_name_their_user_and_can_have_expired(plane):
    def whoami(**options):
        tls = plane.ca.client_context(plane.ca.client("ada", ["a", "b"], **options))
        url = f"{plane.url}/apis/authentication.k8s.io/v1/selfsubjectreviews"
        return httpx.post(url, json={}, verify=tls, trust_env=False, timeout=60)

    user = whoami().json()["status"]["userInfo"]
    assert (user["username"], user["groups"]) == ("ada", ["a", "b", "system:authenticated"])
    assert whoami(lifetime=datetime.timedelta(minutes=-1)).status_code == 401
