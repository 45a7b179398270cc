"""Which encoding the API server would pick for an `Accept` header."""

from functools import lru_cache
from typing import NamedTuple

from kubefront.kube.protobuf import MEDIA_TYPE as PROTOBUF

_WILDCARDS = ("*/*", "application/*")
_MAX_ACCEPT = 1024


class Format(NamedTuple):
    protobuf: bool = False
    metadata_only: bool = False

    def __str__(self) -> str:
        return ("protobuf" if self.protobuf else "json") + ("-metadata" if self.metadata_only else "")


def negotiate(accept: str, *, listing: bool, custom: bool) -> Format | None:
    """None where the server would pick what the cache does not hold, or where that cannot be told."""
    return _negotiate(accept, listing, custom) if len(accept) <= _MAX_ACCEPT else None


@lru_cache(maxsize=256)
def _negotiate(accept: str, listing: bool, custom: bool) -> Format | None:
    if "q=" in accept or "\n" in accept:
        return None
    clauses = [[part.strip() for part in clause.split(";")] for clause in (accept or "*/*").split(",")]
    as_metadata = {f"as=PartialObjectMetadata{'List' if listing else ''}", "g=meta.k8s.io", "v=v1"}
    # The server tries wildcards last, wherever they stand.
    for media_type, *parameters in sorted(clauses, key=lambda clause: "*" in clause[0]):
        if media_type not in (PROTOBUF, "application/json", *_WILDCARDS):
            return None
        if parameters:
            return Format(media_type == PROTOBUF, True) if set(parameters) == as_metadata else None
        if media_type != PROTOBUF:
            return Format()
        if not custom:  # Custom resources have no protobuf form but their metadata's.
            return Format(protobuf=True)
    return None
