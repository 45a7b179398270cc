"""What one file or Secret may say."""

import json
import random

import pytest

from kubefront.config import Config, ConfigError
from kubefront.credentials import sources
from kubefront.credentials.found import FoundCredentials
from kubefront.routing.found import DirectorySource, source
from kubefront.routing.found.secret_formats import FORMATS, Secret, read_secret
from tests.fleet.entries import argo_secret, kubeconfig

PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login"}


def read(format, allow_exec=False, **data):
    data = {key: value if isinstance(value, bytes) else value.encode() for key, value in data.items()}
    return read_secret(Secret("", "one-kubeconfig", "Secret hub/one", data), FORMATS[format], allow_exec)


def argo(allow_exec=False, name="east", server="https://east.test/", **config):
    return read("argocd", allow_exec, name=name, server=server, config=json.dumps(config))


def test_argo_cds_fields_become_a_context():
    tls = {"serverName": "api", "insecure": True, "caData": None}
    name, context = argo(bearerToken="abc", tlsClientConfig=tls, proxyUrl="http://proxy.test:3128", new=1)
    cluster = context.cluster
    assert (name, context.server, context.user.token) == ("east", "https://east.test", "abc")
    assert (cluster.tls_server_name, cluster.insecure_skip_tls_verify) == ("api", True)
    assert cluster.proxy_url == "http://proxy.test:3128"
    assert argo(name="")[0] == "one-kubeconfig"
    assert argo(name="arn:aws:eks:eu:1:cluster/prod")[0].startswith("arn-aws-eks-eu-1-cluster-prod-")


def test_argo_cds_keys_are_read_in_any_case_as_it_reads_them():
    context = argo(BearerToken="abc", TLSClientConfig={"servername": "api"}, proxyURL="http://proxy.test")[1]
    assert (context.user.token, context.cluster.tls_server_name) == ("abc", "api")
    assert context.cluster.proxy_url == "http://proxy.test"
    assert argo(True, awsAuthConfig={"roleArn": "role"})[1].user.exec.args == ("aws", "--role-arn", "role")
    plugin = argo(True, execProviderConfig={**PLUGIN, "Env": {"PROFILE": "b"}})[1].user.exec
    assert plugin.env[0].name == "PROFILE"
    assert read("argocd", server="https://east.test", config="null")[1].server == "https://east.test"


def test_with_allow_exec_argo_cds_plugins_are_used():
    plugin = argo(True, execProviderConfig={**PLUGIN, "args": ["x"], "env": {"A": "b"}})[1].user.exec
    assert (plugin.command, plugin.args, plugin.env[0].value) == ("login", ("x",), "b")
    plugin = argo(True, awsAuthConfig={"clusterName": "prod", "roleARN": "role"})[1].user.exec
    words = "argocd-k8s-auth aws --cluster-name prod --role-arn role"
    assert " ".join((plugin.command, *plugin.args)) == words


@pytest.mark.parametrize(
    "login",
    [{"exec": PLUGIN}, {"tokenFile": "token"}, {"client-certificate": "a.crt", "client-key": "a.key"}],
)
def test_a_program_or_a_file_needs_allow_exec(plane, login):
    with pytest.raises(ConfigError, match=r"needs secrets\.allowExec"):
        read("clusterAPI", value=kubeconfig(plane, **login))
    assert read("clusterAPI", True, value=kubeconfig(plane, **login))[0] == "one"


def test_other_ways_to_the_gateways_files_are_refused(plane):
    with pytest.raises(ConfigError, match="allowExec"):
        argo(awsAuthConfig={"clusterName": "prod"})
    with pytest.raises(ConfigError, match="allowExec"):
        read("clusterAPI", value=kubeconfig(plane).replace("authority-data", "authority"))
    with pytest.raises(ConfigError, match="auth-provider"):
        read("clusterAPI", True, value=kubeconfig(plane, **{"auth-provider": {"name": "oidc"}}))


def test_the_pods_token_is_never_used(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "token").write_text("the pod's")
    (tmp_path / "alias").symlink_to("token")
    with pytest.raises(ConfigError, match="pod's token"):
        argo(server="https://kubernetes.default.svc", tlsClientConfig={"insecure": False})
    with pytest.raises(ConfigError, match="pod's token"):
        FoundCredentials(read("clusterAPI", True, value=kubeconfig(plane, tokenFile=f"{tmp_path}/alias"))[1])


def test_a_damaged_secret_gives_a_plain_error_without_the_token(plane):
    rng, token = random.Random(17), "sesame" * 4
    samples = [
        ("argocd", "config", argo_secret(plane, "one", "east", bearerToken=token)["stringData"]),
        ("argocd", "server", argo_secret(plane, "one", "east", bearerToken=token)["stringData"]),
        ("clusterAPI", "value", {"value": kubeconfig(plane, token=token)}),
    ]
    refused = 0
    for format, key, data in samples * 100:
        text = data[key].encode()
        at = rng.choice([rng.randrange(len(text)), len(text) - rng.randrange(min(200, len(text)))])
        junk = rng.choice([b"", b"\xff", b"\0", b'"', b"[", b"null", b"\\ud800", b": ", b"\n"])
        try:
            FoundCredentials(
                read(format, **data | {key: text[:at] + junk + text[at + rng.randrange(9) :]})[1]
            )
        except ConfigError as error:
            refused += 1
            assert "Secret hub/one" in str(error) and "sesame" not in str(error)
    assert refused > 100


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_works(plane, tmp_path, encoding):
    text = json.dumps(json.loads(kubeconfig(plane)), indent=1).replace("\n", "\r\n").encode(encoding)
    (tmp_path / "east.kubeconfig").write_bytes(text)
    [entry] = DirectorySource(tmp_path).state.entries.values()
    assert (entry.name, entry.credentials.server, entry.problem) == ("east", plane.url, "")
    assert read("clusterAPI", value=text)[1].server == plane.url


def test_a_folder_outlasts_a_write_in_progress_and_a_failure(plane, tmp_path, monkeypatch):
    folder = tmp_path / "clusters"
    folder.mkdir()
    (folder / "east.kubeconfig").write_text(kubeconfig(plane))
    followed = DirectorySource(folder)
    good = followed.state
    for text in ("", kubeconfig(plane), kubeconfig(plane)):
        (folder / "east.kubeconfig").write_text(text)
        followed.poll()
        assert followed.state == good

    folder.rename(tmp_path / "away")
    followed.poll()
    assert followed.state.entries == good.entries and "cannot read" in followed.state.problem
    (tmp_path / "away").rename(folder)
    followed.poll()
    assert followed.state == good

    monkeypatch.setattr(source, "MAX_ENTRIES", 1)
    (folder / "a.kubeconfig").write_text(kubeconfig(plane))
    followed.poll(), followed.poll()
    assert followed.state.entries == good.entries and "past the limit" in followed.state.problem


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{settings: {}}", "clustersFrom[0]: needs directory or secrets"),
        ("{directory: absent}", "absent does not exist"),
        ("{directory: ., secrets: {namespace: a, format: argocd}}", "cannot be combined with directory"),
        ("{secrets: {namespace: a/b, format: argocd}}", "secrets.namespace"),
        ("{directory: ., settings: {servers: []}}", "settings.servers: unknown key"),
        ("{directory: ., settings: {identity: self}}", "needs allow"),
        (
            "{directory: ., settings: {identity: passthrough, authentication: {dropGroups: [a]}}}",
            "dropGroups",
        ),
    ],
)
def test_a_bad_source_is_refused(tmp_path, entry, message):
    file = tmp_path / "kubefront.yaml"
    file.write_text(f"listen: {{certFile: {file}, keyFile: {file}}}\nclustersFrom: [{entry}]\n")
    with pytest.raises(ConfigError) as refusal:
        Config.load(file)
    assert message in str(refusal.value)
