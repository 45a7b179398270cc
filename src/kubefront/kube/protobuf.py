"""Kubernetes' protobuf encoding, read and edited without a schema.

An object is `k8s\\0` and an envelope that names its type. In every object field 1 is the metadata, and in
every list field 2 is the items, so slicing and editing need only the wire format.

Input that Go would read in a surprising way (groups, field numbers that overflow) is refused, so that what is
read here is what the API server reads.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
MAGIC = b"k8s\0"

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_MAX_TAG = 1 << 32


class ProtobufError(ValueError):
    """The bytes are not a well-formed message."""


class Envelope(NamedTuple):
    api_version: str
    kind: str
    raw: bytes


def read_varint(buf: bytes, at: int) -> tuple[int, int]:
    """Return the integer at `at`, and the offset after it."""
    value = shift = 0
    for byte in buf[at : at + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            if value >> 64:
                break
            return value, at + shift // 7
    raise ProtobufError("an integer is cut short or too long")


def spans(buf: bytes, at: int = 0, end: int | None = None) -> Iterator[tuple[int, int, int, int]]:
    """Yield each field's number, wire type, and the start and end of its value, copying nothing."""
    if end is None:
        end = len(buf)
    while at < end:
        tag = buf[at]
        at += 1
        if tag > 0x7F:
            tag, at = read_varint(buf, at - 1)
        wire_type = tag & 7
        if wire_type == BYTES:
            if at < end and buf[at] < 0x80:
                start = at + 1
                at = start + buf[at]
            else:
                size, start = read_varint(buf, at)
                at = start + size
        elif wire_type == VARINT:
            start, at = at, read_varint(buf, at)[1]
        elif wire_type in (FIXED64, FIXED32):
            start, at = at, at + (8 if wire_type == FIXED64 else 4)
        else:
            raise ProtobufError(f"wire type {wire_type} is not supported")
        if at > end:
            raise ProtobufError("a field is cut short")
        if not 8 <= tag < _MAX_TAG:
            raise ProtobufError("a field number is out of range")
        yield tag >> 3, wire_type, start, at


def fields(buf: bytes) -> Iterator[tuple[int, bytes | int]]:
    """Yield each field's number and value: bytes if it is length-delimited, else an unsigned integer."""
    for number, wire_type, start, end in spans(buf):
        if wire_type == BYTES:
            yield number, buf[start:end]
        elif wire_type == VARINT:
            yield number, read_varint(buf, start)[0]
        else:
            yield number, int.from_bytes(buf[start:end], "little")


def repeated(buf: bytes, number: int) -> list[bytes]:
    """Every value of a length-delimited field, such as the items of a list."""
    values = []
    for found, wire_type, start, end in spans(buf):
        if found == number:
            if wire_type != BYTES:
                raise ProtobufError(f"field {number} has the wrong wire type")
            values.append(buf[start:end])
    return values


def last(buf: bytes, number: int) -> bytes:
    """A string or bytes field. If it comes twice, the last one counts."""
    values = repeated(buf, number)
    return values[-1] if values else b""


def text(buf: bytes, number: int) -> str:
    return last(buf, number).decode(errors="replace")


def message(buf: bytes, number: int) -> bytes:
    """An embedded message. If it comes twice the parts merge, which is the same as joining them."""
    parts = repeated(buf, number)
    if len(parts) > 1:
        for part in parts:
            # A field must not begin in one part and end in the next.
            for _ in spans(part):
                pass
    return b"".join(parts)


def encode_varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def field_header(number: int, size: int) -> bytes:
    """What precedes a length-delimited value of `size` bytes."""
    return encode_varint(number << 3 | BYTES) + encode_varint(size)


def encode_field(number: int, value: bytes | str | int) -> bytes:
    if isinstance(value, int):
        return encode_varint(number << 3 | VARINT) + encode_varint(value)
    data = value.encode() if isinstance(value, str) else value
    return field_header(number, len(data)) + data


def replace(buf: bytes, number: int, encoded: bytes) -> bytes:
    """Put `encoded` (whole fields) in the place of every field `number`. Other fields keep their bytes."""
    parts = []
    begin = 0
    for found, _, _, end in spans(buf):
        if found >= number:
            parts.append(encoded)
            encoded = b""
        if found != number:
            parts.append(buf[begin:end])
        begin = end
    return b"".join(parts) + encoded


def replace_in(buf: bytes, path: Sequence[int], encoded: bytes) -> bytes:
    """`replace` the last field of `path`, inside the messages before it, which are made if absent."""
    number, *rest = path
    if rest:
        encoded = encode_field(number, replace_in(message(buf, number), rest, encoded))
    return replace(buf, number, encoded)


def unwrap(data: bytes) -> Envelope:
    if not data.startswith(MAGIC):
        raise ProtobufError("the k8s prefix is missing")
    envelope = data[len(MAGIC) :]
    type_meta = message(envelope, 1)
    return Envelope(text(type_meta, 1), text(type_meta, 2), last(envelope, 2))


# The envelope's empty contentEncoding and contentType, which the API server always writes.
ENVELOPE_END = b"\x1a\x00\x22\x00"


def envelope_start(api_version: str, kind: str) -> bytes:
    """What precedes field 2 of an envelope. Keep it to wrap many objects of one kind."""
    return MAGIC + encode_field(1, encode_field(1, api_version) + encode_field(2, kind))


def wrap(api_version: str, kind: str, raw: bytes) -> bytes:
    return b"".join((envelope_start(api_version, kind), field_header(2, len(raw)), raw, ENVELOPE_END))
