"""Open sessions end when their caller loses access. The kubelet is a stand-in."""

import datetime
import socket
import time
from types import SimpleNamespace

import pytest

from kubefront.gateway import generations
from kubefront.kube.query import Query
from kubefront.policy import sessions
from tests.authn.issuer import Issuer, at, write_file
from tests.e2e.test_streams import choose
from tests.support import eventually, rule, unique
from tests.support.kubelet import Kubelet
from tests.support.streams import Stream, open_sessions

STAFF = ["session-staff"]
LOCKOUT = [{"match": {"users": ["ann"]}, "reason": "lost laptop"}]
CACHE = {"cache": {"resources": ["configmaps"], "consistency": "readYourWrites"}}


@pytest.fixture(scope="module", autouse=True)
def rights(plane):
    plane.grant([rule("*", "*", "*")], group=STAFF[0])


@pytest.fixture
def maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


def assert_live(admin, maps, *watches):
    name = unique()
    admin.post(maps, json={"metadata": {"name": name}}).raise_for_status()
    for watch in watches:
        watch.shows(name)


def ended(gateway, cause):
    return gateway.metric("kubefront_sessions_ended_total", cause=cause)


@pytest.mark.slow
def test_a_lockout_ends_every_kind_of_session_of_that_user_alone(
    plane,
    admin,
    run_gateway,
    cleanup,
    namespace,
    maps,
    start_kubectl,
    caplog,
):
    kubelet = cleanup.enter_context(Kubelet(plane, namespace))
    gateway = run_gateway(CACHE)
    eventually(lambda: gateway.client().get(maps).headers.get("x-cache") == "HIT")
    pod = f"/api/v1/namespaces/{namespace}/pods/{kubelet.pod}"

    def ann(http2):
        return gateway.client("ann", STAFF, http2=http2)

    forwarded = maps.replace("configmaps", "secrets")
    watches = [Stream(ann(h2), path, watch=1) for h2 in (False, True) for path in (maps, forwarded)]
    as_ann = {"impersonate-user": "ann", "impersonate-group": STAFF[0]}
    watches.append(Stream(gateway.client(headers=as_ann), maps, watch=1))
    bystander = Stream(gateway.client("bob", STAFF), maps, watch=1)
    kubeconfig = gateway.kubeconfig("ann", STAFF, namespace=namespace)
    commands = [
        start_kubectl(kubeconfig, "exec", kubelet.pod, "--", "sh", env=choose("websocket")),
        start_kubectl(
            kubeconfig, "port-forward", "--address=127.0.0.1", kubelet.pod, ":80", env=choose("spdy")
        ),
    ]
    commands[1].printed("-> 80")
    kubelet.on("/containerLogs/", lambda call: (call.begin(), call.chunk(b"line\n"), call.hang()))
    logs = [Stream(ann(h2), f"{pod}/log", follow="true") for h2 in (False, True)]
    eventually(lambda: kubelet.seen("/exec/"))

    listed = open_sessions(gateway)
    assert listed["kinds"] == {"exec": 1, "attach": 0, "portforward": 1, "proxy": 0, "log": 2, "watch": 6}
    assert listed["total"] == gateway.metric("kubefront_open_sessions") == 10
    shell = listed["open"][0]
    assert 0 < time.time() - shell.pop("since") < 300
    assert shell == {"user": "ann", "as": "", "source": "127.0.0.1", "kind": "exec", "cluster": "main"} | {
        "namespace": namespace,
        "resource": "pods",
        "name": kubelet.pod,
    }
    assert [(s["user"], s["as"]) for s in listed["open"][4:6]] == [("bob", ""), ("admin", "ann")]

    gateway.configure(deny=LOCKOUT)

    assert {watch.end() for watch in watches} == {"cleanly"}
    assert {log.end() for log in logs} == {"cut"}
    for command in commands:
        command.wait(60)
    eventually(lambda: open_sessions(gateway)["total"] == 1)
    assert ended(gateway, "deny") == 9
    assert "ended 1 exec session of 'ann': the gateway denies it (deny[0]): lost laptop" in caplog.text
    assert_live(admin, maps, bystander)


def test_a_reload_of_allow_ends_what_it_refuses_however_many_reloads_ago_it_began(admin, run_gateway, maps):
    def rewrite(request, call_next):
        request.path = request.path.replace("secrets", "configmaps")
        return call_next(request)

    gateway = run_gateway(filters=[rewrite])
    kept = Stream(gateway.client("ann", STAFF), maps.replace("configmaps", "secrets"), watch=1)
    refused = Stream(gateway.client("ann", STAFF), maps, watch=1)
    for number in range(10):
        assert gateway.reload(limits=[{"qps": 100 + number}])
    assert gateway.reload({"allow": [{"users": ["ann"], "resources": ["secrets"]}]})
    assert refused.end() == "cleanly" and ended(gateway, "allow") == 1
    assert_live(admin, maps, kept)


# Beside a derived watch the caller's own request is still a list, which must not look whole.
@pytest.mark.parametrize(("how", "end"), [("changed", "cleanly"), ("derived", "cut")])
def test_a_lockout_ends_a_watch_that_a_filter_made(admin, run_gateway, maps, how, end):
    def to_watch(request, call_next):
        if how == "derived":
            return call_next(request.derive("GET", maps, Query("watch=1")))
        request.path, request.query = maps, Query("watch=1")
        return call_next(request)

    gateway, pods = run_gateway(filters=[to_watch]), maps.replace("configmaps", "pods")
    ann, bob, cy, dee = (Stream(gateway.client(name, STAFF), pods) for name in ("ann", "bob", "cy", "dee"))
    assert open_sessions(gateway)["kinds"]["watch"] == 4
    no_maps = {"match": {"users": ["cy"], "resources": ["configmaps"]}, "reason": "not these"}
    listing_pods = {"users": ["ann", "cy", "dee"], "verbs": ["list"], "resources": ["pods"]}
    assert gateway.reload({"allow": [listing_pods]}, deny=[*LOCKOUT, no_maps])
    assert {watch.end() for watch in (ann, bob, cy)} == {end}
    assert (ended(gateway, "deny"), ended(gateway, "allow")) == (2, 1)
    assert_live(admin, maps, dee)


def test_the_clock_ends_sessions(admin, run_gateway, maps, monkeypatch):
    gateway = run_gateway(deny=[LOCKOUT[0] | {"from": "2999-01-01T00:00:00Z"}])
    watch = Stream(gateway.client("ann", STAFF), maps, watch=1)
    assert_live(admin, maps, watch)
    time.sleep(2 * sessions.SWEEP_SECONDS)  # so that it has been judged once, and only the clock is new
    (deny,) = (part.value for part in gateway.gateway._generations.chain.parts if part.name == "deny")
    monkeypatch.setattr(deny, "_clock", lambda: deny.rules[0].begins)
    assert watch.end() == "cleanly"


def test_a_session_ends_even_if_its_answer_has_not_begun_or_is_not_read(upstream, run_gateway, maps, cleanup):
    def flood(call):
        call.begin()
        for _ in range(2000):
            call.chunk(b"x" * 65535 + b"\n")

    upstream.on("watch=silent", lambda call: call.hang())
    upstream.on("watch=flood", flood)
    gateway = run_gateway({"servers": [upstream.url]})
    context = gateway.plane.ca.client_context(gateway.plane.certificate("ann", STAFF))
    for kind in ("silent", "flood"):
        connection = socket.create_connection(("127.0.0.1", gateway.port))
        secured = cleanup.enter_context(context.wrap_socket(connection, server_hostname="127.0.0.1"))
        secured.sendall(f"GET {maps}?watch={kind} HTTP/1.1\r\nHost: gateway\r\n\r\n".encode())
    eventually(lambda: len(upstream.seen("watch=(silent|flood)")) == 2)
    assert open_sessions(gateway)["total"] == 2
    gateway.reload(deny=LOCKOUT)
    # Well before the limits on a silent server and on a client that does not read.
    eventually(lambda: open_sessions(gateway)["total"] == 0, timeout=20)


def test_a_lockout_ends_a_tunnel_to_an_extension_server(upstream, run_gateway, cleanup):
    offer = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    switch = b"HTTP/1.1 101 Switching Protocols\r\n" + offer
    upstream.on("/console$", lambda call: (call.send(switch), call.hang()))
    gateway = run_gateway({"servers": [upstream.url]})
    context = gateway.plane.ca.client_context(gateway.plane.certificate("ann", STAFF))
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=20)
    secured = cleanup.enter_context(context.wrap_socket(connection, server_hostname="127.0.0.1"))
    secured.sendall(b"GET /apis/example.com/v1/machines/a/console HTTP/1.1\r\nHost: gateway\r\n" + offer)
    assert secured.recv(4096).startswith(b"HTTP/1.1 101")
    assert open_sessions(gateway)["kinds"]["proxy"] == 1
    assert gateway.reload(deny=LOCKOUT)
    while secured.recv(4096):
        pass
    assert ended(gateway, "deny") == 1


@pytest.mark.slow
def test_sessions_end_with_their_credential_only_if_asked(
    plane, admin, run_gateway, cleanup, maps, tmp_path, monkeypatch
):
    issuer = cleanup.enter_context(Issuer(plane))
    gateway = run_gateway(authentication={"configFile": write_file(tmp_path / "authn.yaml", issuer.spec())})
    account = plane.token(maps.split("/")[4], "robot")  # valid for an hour
    plane.grant([rule("watch", "configmaps")], group=f"system:serviceaccounts:{maps.split('/')[4]}")
    pair = plane.ca.client("cy", STAFF, lifetime=datetime.timedelta(hours=1))
    clients = [
        gateway.client(token=issuer.token(groups=STAFF, exp=at(3600))),
        gateway.client(token=account),
        gateway.client(None, verify=plane.ca.client_context(pair)),
        gateway.client(None, verify=plane.ca.client_context(pair), headers={"impersonate-user": "admin"}),
    ]
    expiring = [Stream(client, maps, watch=1) for client in clients]
    lasting = Stream(gateway.client(token=issuer.token(groups=STAFF, exp=at(86400))), maps, watch=1)

    def set_clock(seconds_ahead):
        monkeypatch.setattr(sessions, "time", SimpleNamespace(time=lambda: time.time() + seconds_ahead))
        time.sleep(2 * sessions.SWEEP_SECONDS)

    set_clock(7200)
    assert_live(admin, maps, *expiring)
    set_clock(0)
    gateway.reload(endSessionsAtExpiry=True)
    set_clock(3000)
    assert_live(admin, maps, *expiring)
    set_clock(7200)
    assert {watch.end() for watch in expiring} == {"cleanly"} and ended(gateway, "expiry") == 4
    assert_live(admin, maps, lasting)


def test_a_lockout_does_not_wait_behind_earlier_reloads(run_gateway, upstream, maps, monkeypatch):
    monkeypatch.setattr(generations, "READY_SECONDS", 600)
    monkeypatch.setattr("kubefront.gateway.gateway.POLL_SECONDS", 0.05)
    gateway = run_gateway()
    clients = {name: gateway.client(name, STAFF) for name in ("ann", "bob", "cy")}
    watches = {name: Stream(client, maps, watch=1) for name, client in clients.items()}
    upstream.on("", lambda call: call.hang())
    gateway.configure({"servers": [upstream.url]})
    eventually(upstream.seen)

    for name, change in (("ann", {"deny": LOCKOUT}), ("bob", {"cluster": {"allow": [{"users": ["cy"]}]}})):
        gateway.configure(**change)
        eventually(lambda: watches[name].ended, timeout=4)  # noqa: B023
        assert clients[name].get(maps).status_code == 403
    assert clients["cy"].get(maps, timeout=4).status_code == 200, "the old server still serves"
    assert gateway.metric("kubefront_reloads_total") == 0

    assert gateway.reload({"servers": None})  # which overtakes the three that wait
    eventually(lambda: gateway.metric("kubefront_reloads_total", result="success") >= 4)
    assert [client.get(maps).status_code for client in clients.values()] == [403, 403, 200]
    assert not watches["cy"].ended
