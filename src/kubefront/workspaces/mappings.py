"""kcp's mapping file, and the choice of a mapping for a path."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from kubefront.config import ConfigError
from kubefront.config.errors import Refused
from kubefront.config.files import load_model
from kubefront.config.values import HeaderName, InputFile, Section
from kubefront.wire.origin import Origin

SHARDS = "/clusters/"
CLUSTER = "{cluster}"

_PLACEHOLDER = re.compile(r"\{[A-Za-z_]\w*\}")
_LITERAL = re.compile(r"[\w.~:@*+=,-]+", re.ASCII)


def _pattern(path: str) -> str:
    segments = _split(path)
    if not path.startswith("/"):
        raise ValueError("must begin with /")
    for segment in segments:
        if segment in (".", "..") or not (_LITERAL.fullmatch(segment) or _PLACEHOLDER.fullmatch(segment)):
            raise ValueError(f"{segment!r} is neither a plain segment nor a placeholder such as {CLUSTER}")
    if segments.count(CLUSTER) > 1:
        raise ValueError(f"may hold {CLUSTER} only once")
    return path


def _split(path: str) -> tuple[str, ...]:
    return tuple(path.rstrip("/").split("/")[1:])


def _url(url: str) -> str:
    if not re.fullmatch(r"https?://[^?#@]+", url):
        raise ValueError("must be a URL such as https://shard.example:6443, with no login or query")
    Origin.parse(url)
    return url


def _beside_file_or_here(value: object, info: ValidationInfo) -> object:
    """kcp reads a relative path from its working directory, so that is tried second."""
    if isinstance(value, str) and info.context and not os.path.exists(info.context["folder"] / value):
        return os.path.abspath(value) if os.path.exists(value) else value
    return value


_File = Annotated[InputFile, BeforeValidator(_beside_file_or_here)]


class Mapping(Section):
    """One entry of the file."""

    model_config = ConfigDict(alias_generator=str)  # these keys are snake_case

    path: Annotated[str, AfterValidator(_pattern)]
    backend: Annotated[str, AfterValidator(_url)] = ""
    backend_server_ca: _File
    proxy_client_cert: _File
    proxy_client_key: _File
    user_header: HeaderName = "X-Remote-User"
    group_header: HeaderName = "X-Remote-Group"
    extra_header_prefix: HeaderName = "X-Remote-Extra-"

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_text(cls, data: Any) -> Any:
        """kcp's tools write `extra_header_prefix: ""` for the default."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value != "" or key not in cls.model_fields}

    @model_validator(mode="after")
    def _leads_somewhere(self) -> Self:
        if not self.backend and self.path != SHARDS:
            raise Refused("is required", "backend")
        return self


class Pattern:
    """A mapping's path, which matches a request's leading segments."""

    def __init__(self, path: str) -> None:
        segments = _split(path)
        if segments == ("clusters",):
            segments += (CLUSTER,)
        self.length = len(segments)
        self.literals = tuple((at, text) for at, text in enumerate(segments) if not text.startswith("{"))
        self._cluster_at = segments.index(CLUSTER) if CLUSTER in segments else None

    @property
    def rank(self) -> tuple[object, ...]:
        """Sorts the most specific first: more segments, then a literal before a placeholder."""
        fixed = dict(self.literals)
        return -self.length, [at not in fixed for at in range(self.length)]

    def matches(self, segments: list[str]) -> bool:
        if len(segments) < self.length:
            return False
        for at, text in self.literals:
            if segments[at] != text:
                return False
        return self._cluster_at is None or segments[self._cluster_at] != ""

    def workspace_at(self, segments: list[str]) -> int | None:
        """Which segment names a workspace: the placeholder's, or else the one after `clusters`."""
        if self._cluster_at is not None:
            return self._cluster_at
        if self._has_prefix(segments) and "clusters" in segments[:-1]:
            at = segments.index("clusters") + 1
            return at if segments[at] else None
        return None

    def api_at(self, segments: list[str]) -> int:
        """Where the API path begins in a path that names no workspace, or 0."""
        if segments[0] == "services" or (self.length > 0 and segments[0] not in ("api", "apis", "openapi")):
            for at in range(1, len(segments) - 1):
                if segments[at] in ("api", "apis"):
                    return at
        return 0

    def _has_prefix(self, segments: list[str]) -> bool:
        """Under `/` also lie plain API paths, where `clusters` may be a resource."""
        return self.length > 0 or segments[0] in ("clusters", "services")


def load_mappings(path: Path) -> list[Mapping]:
    """The entries in the file's order. Raises ConfigError, naming the entry."""
    mappings = load_model(path, list[Mapping])
    if not mappings:
        raise ConfigError(f"{path}: lists no mapping")
    seen: dict[object, int] = {}
    for index, mapping in enumerate(mappings):
        pattern = Pattern(mapping.path)
        first = seen.setdefault((pattern.length, pattern.literals), index)
        if first != index:
            raise ConfigError(f"{path}: [{index}].path: {mapping.path} matches the same paths as [{first}]")
    return mappings
