"""Puts stored objects into answers, byte for byte as the API server would, without encoding them again.

An object is stored as it stands in a list, because lists are where the bytes are many.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import msgspec

from kubefront.kube import meta, watch
from kubefront.kube import protobuf as pb

_INITIAL_EVENTS_END = "k8s.io/initial-events-end"


class Types(NamedTuple):
    """What the server calls the objects of a view, and their list."""

    api_version: str
    kind: str
    list_kind: str
    custom: bool = False  # Its JSON has sorted keys, and its list's metadata always has `continue`.
    metadata_only: bool = False


class ListMeta(NamedTuple):
    version: int
    continue_token: str = ""
    remaining: int | None = None


class Codec(ABC):
    protobuf: bool
    media_type: str
    watch_media_type: str
    separator: bytes  # Between the items of a list.
    terminator: bytes  # After an object that is a whole answer.

    @abstractmethod
    def stored(self, raw: bytes) -> bytes:
        """The form to store an informer's object in."""

    @abstractmethod
    def whole(self, data: bytes) -> bytes:
        """A stored object with its kind, as it stands alone."""

    @abstractmethod
    def around_items(self, list_meta: ListMeta, item_bytes: int) -> tuple[bytes, bytes]:
        """What comes before and after the items of a list."""

    @abstractmethod
    def with_version(self, data: bytes, version: int) -> bytes:
        """A stored object with another resourceVersion."""

    @abstractmethod
    def _placeholder(self, version: int, annotations: dict[str, str]) -> bytes:
        """A whole object that has nothing but this metadata."""

    def event(self, kind: str, data: bytes) -> bytes:
        return watch.encode_event(kind, self.whole(data), self.protobuf)

    def bookmark(self, version: int, *, ends_initial_events: bool = False) -> bytes:
        annotations = {_INITIAL_EVENTS_END: "true"} if ends_initial_events else {}
        return watch.encode_event(watch.BOOKMARK, self._placeholder(version, annotations), self.protobuf)


class JsonCodec(Codec):
    protobuf = False
    media_type = watch_media_type = "application/json"
    separator = b","
    terminator = b"\n"

    def __init__(self, types: Types) -> None:
        self._types = types
        self._opening = _open_object({"kind": types.kind, "apiVersion": types.api_version}) + b","

    def stored(self, raw: bytes) -> bytes:
        # Only built-in kinds begin with their kind, and in a list they go without.
        if raw.startswith(self._opening + b'"metadata"') and not self._types.metadata_only:
            return b"{" + raw[len(self._opening) :]
        return raw

    def whole(self, data: bytes) -> bytes:
        return self._opening + data[1:] if data.startswith(b'{"metadata"') else data

    def around_items(self, list_meta: ListMeta, item_bytes: int) -> tuple[bytes, bytes]:
        types = self._types
        metadata: dict[str, str | int] = {"resourceVersion": str(list_meta.version)}
        if list_meta.continue_token or types.custom:
            metadata["continue"] = list_meta.continue_token
        if list_meta.remaining is not None:
            metadata["remainingItemCount"] = list_meta.remaining
        if types.custom:
            rest = msgspec.json.encode({"kind": types.list_kind, "metadata": metadata}, order="sorted")
            return _open_object({"apiVersion": types.api_version}) + b',"items":[', b"],%b\n" % rest[1:]
        head = _open_object({"kind": types.list_kind, "apiVersion": types.api_version, "metadata": metadata})
        if types.metadata_only and not item_bytes:
            return head + b',"items":null', b"}\n"
        return head + b',"items":[', b"]}\n"

    def with_version(self, data: bytes, version: int) -> bytes:
        members = _members(data)
        metadata = _members(members["metadata"])
        metadata["resourceVersion"] = msgspec.Raw(b'"%d"' % version)
        members["metadata"] = msgspec.Raw(msgspec.json.encode(metadata))
        return msgspec.json.encode(members)

    def _placeholder(self, version: int, annotations: dict[str, str]) -> bytes:
        metadata = {"resourceVersion": str(version)} | ({"annotations": annotations} if annotations else {})
        return self.whole(msgspec.json.encode({"metadata": metadata}))


class ProtobufCodec(Codec):
    """Field 2 is both an item of a list and the object in an envelope, so that is the stored form."""

    protobuf = True
    media_type = pb.MEDIA_TYPE
    watch_media_type = f"{pb.MEDIA_TYPE};stream=watch"
    separator = terminator = b""

    def __init__(self, types: Types) -> None:
        self._opening = pb.envelope_start(types.api_version, types.kind)
        self._list_opening = pb.envelope_start(types.api_version, types.list_kind)

    def stored(self, raw: bytes) -> bytes:
        return pb.encode_field(2, raw)

    def whole(self, data: bytes) -> bytes:
        return b"".join((self._opening, data, pb.ENVELOPE_END))

    def around_items(self, list_meta: ListMeta, item_bytes: int) -> tuple[bytes, bytes]:
        values = ("", str(list_meta.version), list_meta.continue_token, list_meta.remaining)
        fields = (pb.encode_field(at, value) for at, value in enumerate(values, 1) if value is not None)
        metadata = pb.encode_field(1, b"".join(fields))
        return self._list_opening + pb.field_header(2, len(metadata) + item_bytes) + metadata, pb.ENVELOPE_END

    def with_version(self, data: bytes, version: int) -> bytes:
        field = pb.encode_field(meta.RESOURCE_VERSION, str(version))
        return pb.replace_in(data, (2, 1, meta.RESOURCE_VERSION), field)

    def _placeholder(self, version: int, annotations: dict[str, str]) -> bytes:
        metadata = pb.encode_field(meta.RESOURCE_VERSION, str(version))
        for name, value in annotations.items():
            metadata += pb.encode_field(
                meta.ANNOTATIONS, pb.encode_field(1, name) + pb.encode_field(2, value)
            )
        return self.whole(self.stored(pb.encode_field(1, metadata)))


def _open_object(members: dict[str, object]) -> bytes:
    """A JSON object without its closing brace."""
    return msgspec.json.encode(members)[:-1]


def _members(raw: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
