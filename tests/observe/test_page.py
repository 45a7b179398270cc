"""The status page: who may see it, and what a real browser makes of it."""

import datetime
import itertools
import shutil
import time

import httpx
import pytest

from kubefront.authn import shared
from kubefront.kube.request import Request
from kubefront.observe.page import Activity, StatusPage, activity, problems
from kubefront.wire.message import Peer
from tests.authn.issuer import Issuer, write_file
from tests.observe.browser import firefox, prefer, resize
from tests.support import Plane, eventually, rule
from tests.support.fleet import Fleet
from tests.support.kubelet import Kubelet
from tests.workspaces.kcp import IDENTITY, settings

MARKUP = "<img src=x onerror=alert(1)><b>ann"
DESKTOP, PHONE = (1280, 800), (390, 800)
# As kubectl asks. The cache forwards these.
TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"}


@pytest.mark.parametrize(
    ("peer", "host", "status"),
    [
        ("127.0.0.1", "127.0.0.1:8444", 200),
        ("127.0.0.1", "LocalHost", 200),
        ("::1", "[::1]:8444", 200),
        ("::ffff:127.0.0.1", "localhost:1", 200),
        ("192.0.2.1", "localhost:8444", 403),
        ("127.0.0.1", "rebound.example:8444", 403),
        ("127.0.0.1", "127.0.0.1.rebound.example", 403),
        ("127.0.0.1", "localhost.rebound.example", 403),
        ("127.0.0.1", "localhost:1@rebound.example", 403),
        ("127.0.0.1", "", 403),
    ],
)
async def test_only_loopback_sees_it_unless_told_otherwise(peer, host, status):
    async def describe():
        return {"clusters": {}}

    for exposure, expected in (("loopback", status), ("everywhere", 200)):
        page = StatusPage(Activity(), describe, exposure)
        for path in ("/", "/status.json"):
            request = Request.build(
                "GET", path, {"host": host, "x-forwarded-for": "127.0.0.1"}, peer=Peer(peer)
            )
            assert (await page(request)).status == expected


def test_probes_and_metrics_stay_reachable(gateway):
    paths = ("/", "/status.json", "/livez", "/readyz", "/metrics")
    answers = [gateway.admin_get(path, headers={"Host": "pod.example"}) for path in paths]
    assert [answer.status_code for answer in answers] == [403, 403, 200, 200, 200]
    assert gateway.admin_get("/handler.py").status_code == 404


def test_it_can_be_switched_off(run_gateway):
    gateway = run_gateway(admin={"statusPage": "off"})
    assert [gateway.admin_get(path).status_code for path in ("/", "/status.json", "/readyz")] == [
        404,
        404,
        200,
    ]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


def texts_of(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.innerText)"
    return browser.execute_script(script, selector)


def shows(browser, *texts, within="tr, p, header, #tiles > *"):
    """Waits until one row or paragraph holds all the texts."""

    def check():
        rows = texts_of(browser, within)
        assert any(all(text in row for text in texts) for row in rows), rows
        return True

    eventually(check, interval=0.2)


@pytest.mark.slow
def test_servers_versions_stale_apis_cache_and_callers(browser, run_gateway, cleanup):
    plane = cleanup.enter_context(Plane(["1.32", "1.34"]))
    old, new = plane.servers
    service = {"namespace": "default", "name": "metrics"}
    spec = {"group": "gone.example.com", "version": "v1", "service": service, "insecureSkipTLSVerify": True}
    spec |= {"groupPriorityMinimum": 100, "versionPriority": 10}
    api = {"metadata": {"name": "v1.gone.example.com"}, "spec": spec}
    plane.request("POST", "/apis/apiregistration.k8s.io/v1/apiservices", api)
    closed = {"endpoints": {"default/metrics": f"https://127.0.0.1:{plane.sandbox.port()}"}}
    gateway = run_gateway({"cache": {"resources": ["namespaces"]}, "aggregation": closed}, plane=plane)
    admin, unprivileged = gateway.client(), gateway.client(MARKUP)
    eventually(lambda: admin.get("/api/v1/namespaces?resourceVersion=0").headers.get("X-Cache") == "HIT")
    assert unprivileged.get("/api/v1/pods").status_code == 403

    browser.get(gateway.admin_url)
    shows(browser, old.url, "v1.32", "ready")
    shows(browser, new.url, "v1.34", "ready")
    shows(browser, new.url, "deviceclasses")
    shows(browser, "gone.example.com/v1", "stale")
    shows(browser, "namespaces", "live", "KiB", "%")
    shows(browser, MARKUP, "main")
    assert browser.execute_script("return document.querySelectorAll('img, b').length") == 0
    for chart in ("rate", "latency"):
        eventually(
            lambda chart=chart: browser.execute_script(f"return !!document.querySelector('#{chart} .trace')")
        )

    backgrounds = set()
    for scheme in ("light", "dark"):
        prefer(browser, scheme)
        backgrounds.add(browser.execute_script("return getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    fetched = browser.execute_script(
        "return performance.getEntriesByType('resource').map(entry => entry.name)"
    )
    assert fetched
    assert all(url.startswith(f"{gateway.admin_url}/") for url in fetched)
    assert browser.errors == []

    old.kill()
    shows(browser, old.url, "down")
    shows(browser, "Clusters healthy", "0 of 1", "1 of 2 servers ready")
    shows(browser, "degraded", "cluster main", f"{old.url} is down", within="#problems p")
    assert gateway.metric("kubefront_upstream_ready") == 1
    gateway.stop()
    shows(browser, "not answering")


def test_the_browser_refuses_markup_even_if_the_script_tried(browser, gateway):
    browser.get(gateway.admin_url)
    shows(browser, "live")
    attempt = "try { document.body.innerHTML = '<b>' } catch (error) { return error.name }"
    assert browser.execute_script(attempt) == "TypeError"
    eventually(lambda: browser.errors).clear()


def test_shards(browser, plane, upstream, run_gateway):
    """A scripted root shard, which lists one Shard and its logical clusters, and refuses all else."""
    shard = {"metadata": {"name": "alpha"}, "spec": {"baseURL": upstream.url}}
    upstream.on("", lambda call: call.fail(403, MARKUP))
    upstream.on("apiexports", lambda call: call.respond(200, {"status": {"identityHash": IDENTITY}}))
    upstream.on(
        "shards", lambda call: call.respond(200, {"metadata": {"resourceVersion": "1"}, "items": [shard]})
    )
    held = [{"metadata": {"name": "cluster", "annotations": {"kcp.io/cluster": f"c{n}"}}} for n in range(15)]
    listed = {"metadata": {"resourceVersion": "1"}, "items": held}
    upstream.on("logicalclusters", lambda call: call.respond(200, listed))
    upstream.on("(shards|logicalclusters).*watch=", lambda call: (call.begin(), call.hang()))
    gateway = run_gateway(kcp=settings(plane, upstream.url))
    assert gateway.metric("kubefront_certificate_expiry_timestamp_seconds", use="upstreamClient")
    browser.get(gateway.admin_url)
    shows(browser, "alpha", upstream.url, "down", MARKUP)
    shows(browser, "c0, c1, c10", "and 3 more")
    shows(browser, "Shards ready", "0 of 1")
    shows(browser, "broken", "shard alpha", within="#problems p")


def rows_of(browser, card):
    """The rows of a card's last table, each as a mapping from a column's title to the cell's text."""
    script = """
        const table = [...document.querySelectorAll(`[data-key="${arguments[0]}"] table`)].at(-1);
        return [...table?.rows ?? []].map(row => [...row.cells].map(cell => cell.innerText.trim()));
    """
    rows = browser.execute_script(script, card)
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def is_on_screen(browser, selector):
    script = """
        const box = document.querySelector(arguments[0]).getBoundingClientRect();
        return box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight && box.right <= innerWidth;
    """
    return browser.execute_script(script, selector)


def test_each_figure_agrees_with_the_metrics_and_fades_when_over(
    browser, plane, upstream, run_gateway, namespace, monkeypatch, cleanup
):
    # However slowly this runs, nothing is forgotten until the test says so.
    monkeypatch.setattr(activity, "PERIODS", 100)
    monkeypatch.setattr(problems, "OVER_AFTER", 1000)
    upstream.on("/configmaps/hangs", lambda call: call.hang())
    upstream.on("/configmaps/fails", lambda call: call.fail(500))
    upstream.on(f"{namespace}/(pods|configmaps)$", lambda call: call.respond(200, {"kind": "Table"}))
    limits = [{"match": {"users": ["flooder"]}, "qps": 0.001, "burst": 1}]
    gateway = run_gateway({"servers": [upstream.url], "cache": {"resources": ["configmaps"]}}, limits=limits)
    admin, flooder = gateway.client(), gateway.client("flooder")
    configmaps, pods = (f"/api/v1/namespaces/{namespace}/{kind}" for kind in ("configmaps", "pods"))

    def metric(name, **labels):
        return int(gateway.metric(f"kubefront_{name}", **labels))

    def is_hit():
        return admin.get(f"{configmaps}?resourceVersion=0").headers.get("X-Cache") == "HIT"

    eventually(is_hit)
    assert all(is_hit() for _ in range(3))
    assert admin.get(configmaps, headers=TABLE).headers["X-Cache"] == "MISS"
    assert admin.get(f"{configmaps}/fails").status_code == 500
    for _ in range(4):
        with pytest.raises(httpx.ReadTimeout):
            admin.get(f"{configmaps}/hangs", timeout=httpx.Timeout(60, read=0.2))
    assert [flooder.get("/apis/rbac.authorization.k8s.io/v1").status_code for _ in range(21)].count(429) == 20
    assert gateway.client("stranger").post(pods + "?dryRun=All", json={}).status_code == 403
    for _ in range(44 - metric("cache_hits_total") - metric("cache_misses_total")):
        admin.get(pods, headers=TABLE)
    eventually(lambda: metric("open_requests") == 0)
    total, hits = metric("requests_total"), metric("cache_hits_total")
    reads = hits + metric("cache_misses_total")
    errors = metric("requests_total", code="499") + metric("requests_total", code="500")
    assert (hits, errors, metric("requests_total", code="429")) == (4, 5, 20)

    def percent(part, whole):
        return f"{100 * part / whole:.{int(part / whole < 0.1)}f}".removesuffix(".0") + "%"

    browser.get(gateway.admin_url)
    shows(browser, f"Cache hit rate\n{percent(hits, reads)}\n", f"{percent(hits, reads)} since the start")
    shows(browser, "Requests a second", f"\n{total} in the last minute")
    shows(browser, f"Errors\n{percent(errors, total)}\n5 in the last minute")
    shows(browser, f"Limited (429)\n{percent(20, total)}\n20 in the last minute")
    shows(browser, "Open requests\n0")
    shows(browser, f" {total} requests, 5 errors, 20 with 429, {percent(hits, reads)} of reads")
    shows(browser, "caller flooder", "429 for 20 of 21 requests to main", within="#problems p")
    shows(browser, "cluster main", f"failed 5 of {total}", "client gave up", within="#problems p")
    columns = ("User", "Errors", "Limited (429)", "Refused")
    callers = rows_of(browser, "callers")
    assert [[row[column] for column in columns] for row in callers] == [
        ["flooder to main", "0", "20", "0"],
        ["admin to main", "5", "0", "0"],
        ["stranger to main", "0", "0", str(metric("requests_total", code="403"))],
    ]
    assert sum(int(row["Requests"]) for row in callers) == total
    held, others = rows_of(browser, "cluster main")
    eventually(lambda: int(rows_of(browser, "cluster main")[0]["Objects"]) == metric("cache_objects"))
    assert int(others["Reads"]) == metric("cache_misses_total", resource="other")
    assert int(held["Reads"]) + int(others["Reads"]) == reads

    def points():
        return gateway.admin_get("/status.json").json()["activity"]["points"]

    eventually(lambda: sum(point["rate"] for point in points()) * activity.STEP == total)
    serving = next(row for row in rows_of(browser, "certificates") if row["Use"] == "serving")
    expires = metric("certificate_expiry_timestamp_seconds", use="serving")
    assert serving["Expires"] == f"{datetime.datetime.fromtimestamp(expires, datetime.UTC):%F %T} UTC"

    monkeypatch.setattr(problems, "OVER_AFTER", 0)
    shows(browser, "over", "caller flooder", within="#problems .faded")
    shows(browser, "Clusters healthy", "1 of 1")
    monkeypatch.setattr(activity, "PERIODS", -1)
    eventually(lambda: not texts_of(browser, "#problems p") and not rows_of(browser, "callers"))
    assert browser.errors == []


@pytest.mark.slow
def test_open_sessions_deny_rules_and_a_lost_limits_store(browser, plane, run_gateway, namespace, cleanup):
    kubelet = cleanup.enter_context(Kubelet(plane, namespace))
    store = {"url": f"redis://127.0.0.1:{plane.sandbox.port()}"}
    gateway = run_gateway(limits=[{"qps": 1000}], limitsStore=store)
    pods, began = f"/api/v1/namespaces/{namespace}/pods", int(time.time())
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "SPDY/3.1",
        "X-Stream-Protocol-Version": "v4.channel.k8s.io",
    }
    plane.grant([rule("create get", "pods/exec")], user=MARKUP, namespace=namespace)
    plane.grant([rule("watch", "pods")], user="bob", namespace=namespace)
    shell = f"{pods}/{kubelet.pod}/exec?command=secret&stdin=1&stdout=1"
    opened = (
        gateway.client(MARKUP).stream("POST", shell, headers=upgrade),
        gateway.client().stream("GET", f"{pods}?watch=1", headers={"Impersonate-User": "bob"}),
    )
    assert [cleanup.enter_context(stream).status_code for stream in opened] == [101, 200]

    browser.get(gateway.admin_url)
    shows(browser, "Open sessions", "1 exec, 1 watch", within="h2")
    shows(browser, "Open requests\n2\n2 are sessions")
    assert gateway.metric("kubefront_open_sessions") == gateway.metric("kubefront_open_requests") == 2
    sessions = rows_of(browser, "sessions")
    assert [(row["User"], row["Kind"], row["Of"]) for row in sessions] == [
        (MARKUP, "exec", f"pods {kubelet.pod} in {namespace}"),
        ("admin as bob", "watch", f"pods in {namespace}"),
    ]
    since = datetime.datetime.fromisoformat(sessions[0]["Since"].replace(" UTC", "Z"))
    assert began <= since.timestamp() <= time.time()
    assert "secret" not in gateway.admin_get("/status.json").text
    shows(browser, "degraded", "limits store", "each replica limits alone", within="#problems p")

    assert gateway.reload(deny=[{"match": {"users": [MARKUP]}, "reason": "lost laptop"}])
    shows(browser, "lost laptop", "deny[0]", "active")
    eventually(lambda: [row["Kind"] for row in rows_of(browser, "sessions")] == ["watch"])
    assert browser.errors == []


@pytest.mark.slow
def test_what_is_broken_among_30_clusters_is_first_and_has_its_cause(
    browser, plane, run_gateway, cleanup, monkeypatch, tmp_path
):
    monkeypatch.setattr(shared, "ISSUER_CHECK_SECONDS", 0.5)
    monkeypatch.setattr(problems, "OVER_AFTER", 1000)
    monkeypatch.setattr(activity, "PERIODS", 100)
    issuer = cleanup.enter_context(Issuer(plane))
    closed = f"https://127.0.0.1:{plane.sandbox.port()}"
    broken = {
        "x-down": plane.kubeconfig("kubefront", server=closed),
        "y-revoked": plane.kubeconfig(token="revoked"),
        "z-powerless": plane.kubeconfig("powerless"),
    }
    clusters = Fleet(plane, tmp_path / "fleet.kubeconfig", 27).entries()
    clusters += [{"name": name, "kubeconfig": path} for name, path in broken.items()]
    authentication = {"configFile": write_file(tmp_path / "authn.yaml", issuer.spec())}
    folder = tmp_path / "clusters.d"
    folder.mkdir()
    (folder / "empty.kubeconfig").write_text("kind: Config")
    gateway = run_gateway(
        clusters=clusters, clustersFrom=[{"directory": folder}], authentication=authentication
    )
    eventually(lambda: gateway.metric("kubefront_issuer_up") == 1)
    issuer.on("", lambda call: call.fail(500))
    client = gateway.client()
    assert {client.get("/clusters/z-powerless/api/v1/pods").status_code for _ in range(3)} == {403}
    assert not gateway.reload(acessLog=False)

    browser.get(gateway.admin_url)
    for expected in (
        ("cluster x-down", f"{closed} is down"),
        ("cluster y-revoked", "does not accept the gateway's own credential"),
        ("cluster z-powerless", "does not let the gateway impersonate users"),
        (f"issuer {issuer.url}", "only its known keys work", "answered 500"),
        ("reload", "old settings", "acessLog"),
    ):
        shows(browser, "broken", *expected, within="#problems p")
    shows(browser, "degraded", "clustersFrom skipped", "empty.kubeconfig", within="#problems p")
    shows(browser, "Clusters healthy", "27 of 30")
    assert gateway.metric("kubefront_upstream_login_failing", cluster="y-revoked") == 1
    assert gateway.metric("kubefront_upstream_login_failing") == 1
    assert gateway.metric("kubefront_issuer_up") + gateway.metric("kubefront_last_reload_successful") == 0

    for size, scheme in itertools.product((PHONE, DESKTOP), ("dark", "light")):
        resize(browser, *size)
        prefer(browser, scheme)
        assert texts_of(browser, "#buttons .key")[:4] == [*broken, "c0"]
        assert is_on_screen(browser, "#buttons button")
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        assert _weakest_contrast(browser) >= 4.5
    assert is_on_screen(browser, "#buttons"), "all 30 fit on a desktop's first screen"

    browser.find_element("id", "search").send_keys("revok")
    assert texts_of(browser, "#buttons .key") == ["y-revoked"]
    browser.find_element("css selector", "#buttons button").click()
    shows(browser, plane.url, "no login", within="#chosen tr")

    issuer.clear()
    (folder / "empty.kubeconfig").unlink()
    shutil.copy(plane.kubeconfig("kubefront"), broken["y-revoked"])
    assert gateway.reload(acessLog=None)
    eventually(lambda: texts_of(browser, "#problems strong") == ["cluster x-down", "cluster z-powerless"])
    assert gateway.metric("kubefront_upstream_login_failing") == 0
    assert browser.errors == []


def _weakest_contrast(browser):
    """The lowest WCAG contrast ratio between a text in a card and the card."""
    script = """
        const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
        const light = (colour) => {
            const [red, green, blue] = colour.match(/[\\d.]+/g).map(Number).map(linear);
            return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
        };
        const card = light(getComputedStyle(document.querySelector('.card')).backgroundColor);
        const nodes = [...document.querySelectorAll('.card *')];
        const texts = nodes.map(node => light(getComputedStyle(node).color));
        return Math.min(...texts.map(text => Math.max(text, card) / Math.min(text, card)));
    """
    return browser.execute_script(script)


@pytest.mark.slow
def test_it_stays_live_and_still_under_a_selection_and_a_scrolled_table(browser, run_gateway):
    gateway = run_gateway()
    first, second = gateway.client("first"), gateway.client("second")
    first.get("/version")
    resize(browser, *PHONE)
    browser.get(gateway.admin_url)
    shows(browser, "first", "main")
    table = "document.querySelector('[data-key=callers] .scroll')"
    browser.execute_script(f"getSelection().selectAllChildren({table}.querySelector('td span'))")
    assert browser.execute_script(f"{table}.scrollLeft = 150; return {table}.scrollLeft") == 150

    # The selected row must make way for another, and then pass it again.
    for client, expected in ((second, ["second", "first"]), (first, ["first", "second"])):

        def has_passed(client=client, expected=expected):
            client.get("/api/v1/pods")
            return [row["User"].split()[0] for row in rows_of(browser, "callers")] == expected

        eventually(has_passed, interval=0.1)
        assert browser.execute_script(f"return [String(getSelection()), {table}.scrollLeft]") == [
            "first",
            150,
        ]
    shows(browser, "live", within="header")
    resize(browser, *DESKTOP)
