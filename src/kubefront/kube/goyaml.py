"""YAML as the API server and kubectl read it.

PyYAML's own types differ from those of Go's parser: there `y` is true, `1e3` and `0o17` are numbers, and
`1:30` and dates are strings. So PyYAML only parses here, and the values are made by Go's rules.
"""

import base64
import re
import sys
from collections.abc import Iterator
from typing import Any

import yaml

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_MAX_DEPTH = 200
# How much text aliases may repeat. No object that etcd can store comes near it.
_MAX_REPEATED = 4 << 20

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_NUMBER_START = re.compile(r"[-+]?[._0-9]")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


def load(raw: bytes) -> Any:
    """The first document, which is all that the API server reads, as JSON values. Raises ValueError."""
    events = yaml.parse(raw, _LOADER)
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                return _Builder(events).value(next(events), 0)
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the text, which may be a Secret.
        mark = getattr(error, "problem_mark", None)
        raise ValueError("the YAML is malformed" + (f" at line {mark.line + 1}" if mark else "")) from None
    return None


def dump(value: object) -> str:
    """YAML that Go and PyYAML both read as `value`, with keys in their order and no folded line."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        ambiguous = text in _WORDS or _NUMBER_START.match(text)
        return self.represent_scalar(f"{_TAG}str", text, '"' if ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = self._repeated = 0

    def value(self, event: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError("the YAML is nested too deeply")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor))
        before = self._size
        self._size += 1
        self._anchors.pop(event.anchor, None)
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors.setdefault(event.anchor, (value, self._size - before))
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, name: str) -> Any:
        if name not in self._anchors:
            raise ValueError("a YAML alias has no anchor, or contains itself")
        value, size = self._anchors[name]
        self._size += size
        self._repeated += size
        if self._repeated > _MAX_REPEATED:
            raise ValueError("the YAML aliases expand too far")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written = set()
        for event in self._children():
            key = _key(self.value(event, depth))
            value = self.value(next(self._events), depth)
            if key == "<<" and _is_plain(event):
                # Unlike in the YAML specification, a merge overrides the keys above it.
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise ValueError("a YAML merge needs a mapping")
                    mapping.update(merged)
            elif key in written:
                raise ValueError(f"the key {key[:100]!r} appears twice")
            else:
                written.add(key)
                mapping[key] = value
        return mapping


def _is_plain(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and event.tag is None and not event.style


def _key(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int):
        return str(value)
    raise ValueError("a YAML key is not a string: put it in quotes")


def _scalar(event: Any) -> Any:
    if _is_plain(event):
        return _resolve(event.value)
    tag = (event.tag or "str").removeprefix(_TAG)
    if tag == "binary":
        return base64.b64decode(event.value.replace("\n", ""), validate=True).decode(errors="replace")
    if tag not in _TAGGED_TYPES:
        return event.value
    value = _resolve(event.value)
    if type(value) not in _TAGGED_TYPES[tag]:
        raise ValueError(f"a YAML value is not the !!{tag} that its tag says")
    return value


def _resolve(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError("JSON has no infinity or NaN")
    digits = text.replace("_", "")
    if text[0] == "." and re.search(r"(?<![0-9])_|_(?![0-9])", text):
        return text
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match[1] else 0)
        if -(1 << 63) <= number < 1 << (63 if digits[0] == "+" else 64):
            return number
    if _FLOAT.fullmatch(digits) and abs(real := float(digits)) != float("inf"):
        return real
    return text
