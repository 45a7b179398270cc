"""The watches file, the project's layout and the variables, without a cluster."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefront.config import ConfigError
from kubefront.operator.sdk.ansible_project import Content, find_content, missing_collections
from kubefront.operator.sdk.settings import Settings, count_for_kind
from kubefront.operator.sdk.variables import extra_variables, snake_case
from kubefront.operator.sdk.watches_file import AnsibleWatch, HelmWatch, read_watches
from tests.watches_file.support import write

ENTRY = "- {group: a.example.com, version: v1, kind: Site, role: site"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "watches.yaml").write_bytes(text.encode())
        return read_watches(tmp_path / "watches.yaml")

    return read


def test_every_ansible_key(read, monkeypatch):
    monkeypatch.setenv("TIER", "web")
    [watch] = read(
        """
- version: v1
  group: ""
  kind: Secret
  playbook: play.yml
  vars: {tier: $TIER, braces: ${TIER}s, unset: $NO_SUCH_VARIABLE, price: 5$}
  reconcilePeriod: 1h30m
  manageStatus: False
  watchDependentResources: no
  watchClusterScopedResources: true
  watchAnnotationsChanges: true
  snakeCaseParameters: false
  markUnsafe: true
  maxRunnerArtifacts: 3
  blacklist: [{group: apps, version: v1, kind: Deployment}]
  finalizer: {name: finalizer.example.com, vars: {state: absent}}
  selector:
    matchLabels: {managed: true}
    matchExpressions: [{key: tier, operator: NotIn, values: [db]}, {key: old, operator: DoesNotExist}]
""".replace("$NO_SUCH_VARIABLE", '"$NO_SUCH_VARIABLE"')
    )
    assert watch.vars == {"tier": "web", "braces": "webs", "unset": "${NO_SUCH_VARIABLE}", "price": "5$"}
    assert (watch.name, watch.reconcile_period, watch.max_runner_artifacts) == ("Secret.v1.", 5400, 3)
    assert not (watch.manage_status or watch.watch_dependent_resources or watch.snake_case_parameters)
    assert watch.watch_cluster_scoped_resources and watch.watch_annotations_changes and watch.mark_unsafe
    assert (str(watch.blacklist[0]), watch.finalizer.vars) == ("Deployment.apps", {"state": "absent"})
    matches = watch.selector.labels.matches
    assert matches({"managed": "true", "tier": "web"})
    assert not any(map(matches, [{}, {"managed": "true", "tier": "db"}, {"managed": "true", "old": ""}]))


def test_a_helm_file_is_not_expanded_as_a_whole(read, monkeypatch):
    monkeypatch.setenv("TAG", '"')
    [watch] = read("- {version: v1, kind: Site, chart: $TAG, overrideValues: {a: 1.10, b: yes, c: $TAG}}")
    assert isinstance(watch, HelmWatch)
    assert (watch.chart, watch.override_values) == ("$TAG", {"a": "1.1", "b": "true", "c": "$TAG"})


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff---\r\n# Sites\r\n{ENTRY}}}\r\n-\r\n",
        f"{ENTRY}, vars: null, finalizer: null, selector: null}}",
        "- {Group: a.example.com, VERSION: v1, kind: Site, Role: site}",
        json.dumps([{"group": "a.example.com", "version": "v1", "kind": "Site", "role": "site"}]),
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == read(f"{ENTRY}}}")


def test_an_unknown_key_gets_a_warning(read, caplog):
    [watch] = read(f"{ENTRY},\n  markUnsave: true, finalizer: {{name: a/b, role: x,\n  var: 1}}}}")
    assert not watch.mark_unsafe
    assert [message.partition("watches.yaml")[2] for message in caplog.messages] == [
        ":2: ignoring the unknown key markUnsave; the nearest is markUnsafe",
        ":3: ignoring the unknown key var; the nearest is vars",
    ]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "must be a list with an entry for each kind"),
        ("kind: Site", "must be a list with an entry for each kind"),
        ("- Site", ":1: [0]: must be a mapping"),
        ("- {version: v1, role: x}", ":1: [0].kind: is required"),
        ("- {version: v1, kind: Site}", ":1: [0]: needs a playbook or a role"),
        (f"{ENTRY}}}\n{ENTRY}}}", ":2: Site.a.example.com has an entry already"),
        (f"{ENTRY}}}\n- {{version: v1, kind: B, chart: c}}", "every entry of the file needs a chart"),
        (f"{ENTRY}, reconcilePeriod: 60}}", "reconcilePeriod: must be a duration with its unit"),
        (f"{ENTRY}, finalizer: {{name: a/b}}}}", "finalizer: needs a playbook, a role or vars"),
        (
            f"{ENTRY}, selector: {{matchExpressions: [{{key: a, operator: In}}]}}}}",
            "In and NotIn need values",
        ),
        (f"{ENTRY}, selector: {{matchLabels: {{a b: c}}}}}}", "[0].selector: "),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, text, error):
    with pytest.raises(ConfigError) as refusal:
        read(text)
    assert error in str(refusal.value)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 120), st.text("-:[]{}$,&*!'\" \n\t0aé", max_size=6))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, place, junk):
    text = f"{ENTRY}, selector: {{matchLabels: {{a: b}}}}, blacklist: [{{version: v1, kind: Pod}}]}}"
    path = tmp_path_factory.getbasetemp() / "damaged-watches.yaml"
    path.write_text(text[:place] + junk + text[place + 2 :])
    with contextlib.suppress(ConfigError):
        assert all(watch.kind for watch in read_watches(path))


def test_where_roles_are_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = {"ANSIBLE_COLLECTIONS_PATH": "none:shared", "ANSIBLE_ROLES_PATH": "first:second"}
    order = [
        "shared/ansible_collections/a/b/roles/c",
        "first/a.b.c",
        "second/roles/a.b.c",
        "roles/a.b.c",
        "a.b.c",
    ]
    for place in reversed(order):
        (tmp_path / place).mkdir(parents=True)
        assert find_content("", "a.b.c", env) == Content(tmp_path / place, is_role=True)
    with pytest.raises(ConfigError, match=f"the playbook {tmp_path}/play.yml does not exist"):
        find_content("play.yml", "a.b.c", env)


def test_missing_collections_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "play.yml": "- {hosts: all, collections: [no.such], roles: [site]}",
        "roles/site/tasks/deep/more.yml": """
            - block: [{operator_sdk.absent.k8s_status: !unsafe x}]
            - ansible.builtin.debug: {nginx.conf.j2: x}
            - kubernetes.core.k8s: {}
            - own.tools.thing: {}
            """,
        "roles/site/tasks/broken.yml": "{",
        "mine/ansible_collections/own/tools/galaxy.yml": "",
    }
    write(tmp_path, files)
    missing = missing_collections([find_content("play.yml", "", {})], [str(tmp_path / "mine")])
    assert {name: file.name for name, file in missing.items()} == {
        "no.such": "play.yml",
        "operator_sdk.absent": "more.yml",
    }


@pytest.mark.parametrize(
    ("key", "variable"),
    {
        "myJSONData": "my_json_data",
        "tlsCAs": "tls_c_as",
        "aID": "aid",
        "sizeK8sPool": "size_k8s_pool",
        "ipv4CIDR": "ipv4cidr",
        "x509v3": "x_509_v3",
        "a.io/part-of": "a.io/part_of",
        "podIPs": "pod_ips",
        "enableHTTPS": "enable_http_s",
        "useIPv6": "use_ip_v6",
        "DB_HOST": "_db_host",
        "URLPath": "url_path",
        "": "",
    }.items(),
)
def test_snake_case(key, variable):
    assert snake_case(key) == variable


def test_variables():
    spec = {"podSpecs": [{"nodeName": "{{ 6 * 7 }}"}], "size": 1, "state": "present", "tier": "db"}
    owner = {"metadata": {"name": "a", "namespace": "shop"}, "spec": spec}
    watch = AnsibleWatch(
        group="my-cache.example.com",
        version="v1",
        kind="MemCache",
        role="r",
        vars={"tier": "web", "state": "{{ wanted }}"},
        finalizer={"name": "a/b", "vars": {"state": "absent"}},
    )
    assert extra_variables(watch, owner, finalizing=True)[0] == {
        "pod_specs": [{"node_name": "{{ 6 * 7 }}"}],
        "size": 1,
        "state": "absent",
        "tier": "web",
        "ansible_operator_meta": {"name": "a", "namespace": "shop"},
        "_my_cache_example_com_memcache": owner,
        "_my_cache_example_com_memcache_spec": spec,
    }
    marked = watch.model_copy(update={"mark_unsafe": True, "snake_case_parameters": False})
    variables = extra_variables(marked, owner, finalizing=False)[0]
    assert variables["podSpecs"] == [{"nodeName": {"__ansible_unsafe": "{{ 6 * 7 }}"}}]
    assert variables["_my_cache_example_com_memcache"]["spec"]["podSpecs"] == variables["podSpecs"]
    assert variables["_my_cache_example_com_memcache_spec"]["podSpecs"] == variables["podSpecs"]
    assert variables["state"] == "{{ wanted }}"


@pytest.mark.parametrize(
    ("written", "rendered"),
    [("2.0", "2"), ("1e3", "1000"), ("2.5", "2.5"), ("1e21", "1e+21"), ("'2.0'", "2.0"), ("true", "True")],
)
def test_a_number_in_vars_renders_as_under_the_sdk(read, written, rendered):
    finalizer = f"{{name: a/b, vars: {{last: [{{tag: {written}}}]}}}}"
    [watch] = read(f"{ENTRY}, vars: {{tag: {written}}}, finalizer: {finalizer}}}")
    variables = extra_variables(watch, {"metadata": {"name": "a"}}, finalizing=True)[0]
    assert str(variables["tag"]) == str(variables["last"][0]["tag"]) == rendered


@pytest.mark.parametrize(("mark_unsafe", "passed"), [(False, {"ansible_greeting"}), (True, set())])
def test_a_spec_does_not_choose_what_ansible_executes(mark_unsafe, passed):
    keys = ["PythonInterpreter", "ShellExecutable", "Connection", "BecomeExe", "PlaybookPython", "Greeting"]
    owner = {"metadata": {"name": "a"}, "spec": {f"ansible{key}": "x" for key in keys}}
    watch = AnsibleWatch(version="v1", kind="Site", role="r", mark_unsafe=mark_unsafe)
    variables, withheld = extra_variables(watch, owner, finalizing=False)
    assert {name for name in variables if name.startswith("ansible_")} == {"ansible_operator_meta", *passed}
    assert len(withheld) == len(keys) - len(passed)


def test_periods_and_variables_for_one_kind(read, monkeypatch):
    [plain], [own] = read(f"{ENTRY}, reconcilePeriod: 0s}}"), read(f"{ENTRY}, reconcilePeriod: 5s}}")
    assert Settings().period_of(plain, 60) == 60
    assert Settings(reconcile_period=0).period_of(plain, 60) is None
    assert Settings(reconcile_period=0).period_of(own, 60) == 5
    for text, count in [("3", 3), ("9", None), ("many", None)]:
        monkeypatch.setenv("ANSIBLE_VERBOSITY_SITE_A_EXAMPLE_COM", text)
        assert count_for_kind("ANSIBLE_VERBOSITY", plain, range(8)) == count
