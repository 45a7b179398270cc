"""Lists and watch streams as an API server writes them, taken apart without decoding their objects.

An object here is its JSON text, or its bare protobuf message: the envelope is not part of it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from kubefront.kube import protobuf as pb

ADDED = "ADDED"
MODIFIED = "MODIFIED"
DELETED = "DELETED"
BOOKMARK = "BOOKMARK"
ERROR = "ERROR"
_EVENT_TYPES = {name: name for name in (ADDED, MODIFIED, DELETED, BOOKMARK, ERROR)}

# etcd holds 1.5 MiB per object by default. JSON escapes can multiply that by six, and etcd can be tuned.
MAX_FRAME = 64 << 20


class MalformedStream(ValueError):
    """What came is not a list or a watch event."""


class Event(NamedTuple):
    type: str
    object: bytes


class Page(NamedTuple):
    """One answer to a LIST. `items` may be views into the body: keep `bytes(item)`."""

    api_version: str
    kind: str
    version: str
    continue_token: str
    items: Sequence[msgspec.Raw | bytes]


class _JsonEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _JsonListMeta(msgspec.Struct, rename={"version": "resourceVersion", "continue_token": "continue"}):
    version: str = ""
    continue_token: str = ""


class _JsonList(msgspec.Struct, rename="camel"):
    metadata: _JsonListMeta
    items: list[msgspec.Raw] | None
    api_version: str = ""
    kind: str = ""


class _JsonStatus(msgspec.Struct):
    code: int = 500
    message: str = ""


_decode_event = msgspec.json.Decoder(_JsonEvent).decode
_decode_list = msgspec.json.Decoder(_JsonList).decode


class EventReader:
    """Turns the chunks of a watch response into events, wherever the chunks are cut."""

    def __init__(self, protobuf: bool, max_frame: int = MAX_FRAME) -> None:
        self._next_frame = self._next_sized_frame if protobuf else self._next_line
        self._parse = _parse_protobuf_event if protobuf else _parse_json_event
        self._max_frame = max_frame
        self._buffer = bytearray()
        self._searched = 0

    @property
    def mid_event(self) -> bool:
        """Whether the stream would be cut short if it ended here."""
        return bool(self._buffer)

    def feed(self, chunk: bytes) -> None:
        self._buffer += chunk

    def next(self) -> Event | None:
        """The next whole event, or None until more is fed. Raises MalformedStream."""
        frame = self._next_frame()
        if frame is None:
            return None
        try:
            kind, raw = self._parse(frame)
        except (ValueError, RecursionError) as error:
            raise MalformedStream(f"unreadable watch event: {error}") from None
        if kind not in _EVENT_TYPES:
            raise MalformedStream(f"unknown watch event type {kind[:40]!r}")
        return Event(_EVENT_TYPES[kind], raw)

    def _next_line(self) -> bytearray | None:
        while (end := self._buffer.find(b"\n", self._searched)) >= 0:
            self._check_size(end)
            line = self._take(0, end + 1)
            if not line.isspace():
                return line
        self._searched = len(self._buffer)
        self._check_size(self._searched)
        return None

    def _next_sized_frame(self) -> bytearray | None:
        if len(self._buffer) < 4:
            return None
        size = int.from_bytes(self._buffer[:4])
        self._check_size(size)
        return self._take(4, 4 + size) if len(self._buffer) >= 4 + size else None

    def _take(self, start: int, end: int) -> bytearray:
        frame = self._buffer[start:end]
        del self._buffer[:end]
        self._searched = 0
        return frame

    def _check_size(self, size: int) -> None:
        if size > self._max_frame:
            raise MalformedStream(f"a watch event is larger than {self._max_frame} bytes")


def _parse_json_event(frame: bytearray) -> tuple[str, bytes]:
    event = _decode_event(frame)
    return event.type, bytes(event.object)


def _parse_protobuf_event(frame: bytearray) -> tuple[str, bytes]:
    event = bytes(frame)
    return pb.text(event, 1), pb.unwrap(pb.last(pb.message(event, 2), 1)).raw


def encode_event(kind: str, whole_object: bytes, protobuf: bool) -> bytes:
    """One frame of a watch response. `whole_object` is what a GET would answer, without a line end."""
    if not protobuf:
        return b'{"type":"%b","object":%b}\n' % (kind.encode(), whole_object)
    frame = pb.encode_field(1, kind.encode()) + pb.encode_field(2, pb.encode_field(1, whole_object))
    return len(frame).to_bytes(4) + frame


def read_page(body: bytes, protobuf: bool) -> Page:
    """Slice a list into its items. Raises MalformedStream."""
    try:
        if not protobuf:
            page = _decode_list(body)
            meta = page.metadata
            return Page(page.api_version, page.kind, meta.version, meta.continue_token, page.items or ())
        api_version, kind, message = pb.unwrap(body)
        metadata = pb.message(message, 1)
        return Page(api_version, kind, pb.text(metadata, 2), pb.text(metadata, 3), pb.repeated(message, 2))
    except (ValueError, RecursionError) as error:
        raise MalformedStream(f"unreadable list: {error}") from None


def read_error(raw: bytes, protobuf: bool) -> tuple[int, str]:
    """The code and message of the Status in an ERROR event. Raises MalformedStream."""
    try:
        if not protobuf:
            status = msgspec.json.decode(raw, type=_JsonStatus)
            return status.code, status.message
        codes = [value for number, value in pb.fields(raw) if number == 6 and isinstance(value, int)]
        return codes[-1] if codes else 500, pb.text(raw, 3)
    except ValueError as error:
        raise MalformedStream(f"unreadable error event: {error}") from None
