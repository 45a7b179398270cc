"""The Secrets in which Argo CD and Cluster API describe a cluster. No error here quotes a credential."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from kubefront.config import ConfigError
from kubefront.config.cluster import cluster_name
from kubefront.config.files import decode_text
from kubefront.credentials.context import Context
from kubefront.credentials.kubeconfig import Kubeconfig
from kubefront.kube.meta import Meta
from kubefront.routing.found.source import only_context

_CLUSTER_API_LABEL = "cluster.x-k8s.io/cluster-name"
_ARGO_CD_OWN_CLUSTER = "https://kubernetes.default.svc"


class Secret(NamedTuple):
    created: str
    name: str
    origin: str  # how messages name it
    data: Mapping[str, bytes]

    def text(self, key: str) -> str:
        return decode_text(self.data.get(key, b""), f"{self.origin}, key {key}")


class SecretFormat(NamedTuple):
    label_selector: str
    describes_cluster: Callable[[Meta], bool]
    read: Callable[[Secret], tuple[str, str]]  # the cluster's name, and the text of a kubeconfig for it


def read_secret(secret: Secret, format: SecretFormat, allow_exec: bool) -> tuple[str, Context]:
    """Raises ConfigError."""
    name, text = format.read(secret)
    context = only_context(Kubeconfig({Path(secret.origin): text}))
    if context.user.auth_provider:  # it would write the renewed token to a file
        raise ConfigError(f"{secret.origin}: an auth-provider cannot be used in a Secret")
    if not allow_exec and (context.user.exec or context.files):
        what = "an exec plugin" if context.user.exec else "a file"
        raise ConfigError(f"{secret.origin}: names {what}, which needs secrets.allowExec")
    return cluster_name(name), context


def _is_cluster_api_kubeconfig(meta: Meta) -> bool:
    """The label is also on the cluster's CAs, its bootstrap data and NAME-user-kubeconfig."""
    return meta.name == f"{meta.labels.get(_CLUSTER_API_LABEL)}-kubeconfig"


def _from_cluster_api(secret: Secret) -> tuple[str, str]:
    if not secret.data.get("value"):
        raise ConfigError(f"{secret.origin}: has no key value")
    return secret.name.removesuffix("-kubeconfig"), secret.text("value")


class _Fields(msgspec.Struct, rename="camel"):
    """Argo CD's `config`. Any field may be null."""


class _Tls(_Fields):
    insecure: bool | None = None
    server_name: str | None = None
    ca_data: str | None = None
    cert_data: str | None = None
    key_data: str | None = None


class _Exec(_Fields):
    command: str | None = None
    args: list[str] | None = None
    env: dict[str, str] | None = None
    api_version: str | None = None
    install_hint: str | None = None


class _Aws(_Fields):
    cluster_name: str | None = None
    role_arn: str | None = msgspec.field(default=None, name="roleARN")
    profile: str | None = None


class _ArgoConfig(_Fields):
    username: str | None = None
    password: str | None = None
    bearer_token: str | None = None
    proxy_url: str | None = None
    tls_client_config: _Tls | None = None
    exec_provider_config: _Exec | None = None
    aws_auth_config: _Aws | None = None


_ARGO_CD_KEYS = {
    key.lower(): key for fields in (_ArgoConfig, _Tls, _Exec, _Aws) for key in fields.__struct_encode_fields__
}


def _respelt(value: object) -> object:
    """Argo CD ignores the case of a key, so `roleArn` works there. The keys under `env` are data."""
    if not isinstance(value, dict):
        return value
    known = {_ARGO_CD_KEYS.get(key.lower(), key): inner for key, inner in value.items()}
    return {key: inner if key == "env" else _respelt(inner) for key, inner in known.items()}


def _from_argo_cd(secret: Secret) -> tuple[str, str]:
    server = secret.text("server").strip().rstrip("/")
    if not server:
        raise ConfigError(f"{secret.origin}: has no key server")
    try:
        written = msgspec.json.decode(secret.text("config").strip() or "null")
        config = msgspec.convert(_respelt(written), _ArgoConfig | None) or _ArgoConfig()
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{secret.origin}, key config: {error}") from None
    tls = config.tls_client_config or _Tls()
    user = {"client-certificate-data": tls.cert_data, "client-key-data": tls.key_data, **_argo_login(config)}
    if server == _ARGO_CD_OWN_CLUSTER and not any(user.values()):
        raise ConfigError(
            f"{secret.origin}: stands for Argo CD's own pod, and a found cluster never uses the pod's token; "
            "list that cluster under clusters"
        )
    cluster = {
        "server": server,
        "certificate-authority-data": tls.ca_data,
        "insecure-skip-tls-verify": tls.insecure,
        "tls-server-name": tls.server_name,
        "proxy-url": config.proxy_url,
    }
    entries = {"cluster": cluster, "user": user, "context": {"cluster": "argocd", "user": "argocd"}}
    kubeconfig = {f"{kind}s": [{"name": "argocd", kind: entry}] for kind, entry in entries.items()}
    return secret.text("name").strip() or secret.name, msgspec.json.encode(kubeconfig).decode()


def _argo_login(config: _ArgoConfig) -> dict[str, Any]:
    """In Argo CD's order of preference."""
    plugin = config.exec_provider_config
    if aws := config.aws_auth_config:
        flags = {"--cluster-name": aws.cluster_name, "--role-arn": aws.role_arn, "--profile": aws.profile}
        arguments = [word for flag, value in flags.items() if value for word in (flag, value)]
        plugin = _Exec("argocd-k8s-auth", ["aws", *arguments], None, "client.authentication.k8s.io/v1beta1")
    if plugin is None:
        return {"token": config.bearer_token, "username": config.username, "password": config.password}
    env = [{"name": name, "value": value} for name, value in (plugin.env or {}).items()]
    return {"exec": {**msgspec.to_builtins(plugin), "env": env, "interactiveMode": "Never"}}


FORMATS = {
    "argocd": SecretFormat("argocd.argoproj.io/secret-type=cluster", lambda _: True, _from_argo_cd),
    "clusterAPI": SecretFormat(_CLUSTER_API_LABEL, _is_cluster_api_kubeconfig, _from_cluster_api),
}
