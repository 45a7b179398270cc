"""Reads and edits single members of a JSON text, leaving every other byte as it was.

A key that appears twice is refused wherever a value is read or edited: the API server merges the two for
built-in kinds and takes the last for custom ones, so no one reading is right.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NoReturn

_SPACE = re.compile(r"[ \t\r\n]*")
# Legal in a JSON string, but a line break or an error to the YAML parser that reads an apply patch.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key[:100]!r} appears twice")
        members[key] = value
    return members


_skip = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_no_constant).raw_decode
_read = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_no_constant).raw_decode


def dumps(value: object) -> str:
    """Compact JSON that means the same when it is read as YAML."""
    encoded = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded)


def is_json(text: str) -> bool:
    try:
        return _after_space(text, _skip(text, _after_space(text, 0))[1]) == len(text)
    except (ValueError, RecursionError):
        return False


class JsonObject:
    """The text of one JSON object. Every method raises ValueError for what is malformed."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._members = _members(text)

    def get(self, path: Sequence[str]) -> Any:
        """The value at `path`, or None."""
        key, *rest = path
        if key not in self._members:
            return None
        if rest:
            return self._child(key).get(rest)
        try:
            return _read(self.text, self._members[key][0])[0]
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None

    def with_value(self, path: Sequence[str], value: object) -> "JsonObject":
        """A copy with `value` at `path`. Objects on the way are made if they are absent or null."""
        key, *rest = path
        return self._with_text(key, self._child(key).with_value(rest, value).text if rest else dumps(value))

    def with_item(self, path: Sequence[str], item: object) -> "JsonObject":
        """A copy with `item` at the end of the array at `path`."""
        key, *rest = path
        if rest:
            return self._with_text(key, self._child(key).with_item(rest, item).text)
        items = self.get(path)
        if items is not None and not isinstance(items, list):
            raise ValueError(f"{key} is not an array")
        opening = self._text_of(key)[:-1] + "," if items else "["
        return self._with_text(key, f"{opening}{dumps(item)}]")

    def _text_of(self, key: str) -> str:
        start, end = self._members[key]
        return self.text[start:end]

    def _child(self, key: str) -> "JsonObject":
        text = self._text_of(key) if key in self._members else "null"
        if text == "null":
            return JsonObject("{}")
        if not text.startswith("{"):
            raise ValueError(f"{key} is not an object")
        return JsonObject(text)

    def _with_text(self, key: str, value: str) -> "JsonObject":
        if key in self._members:
            start, end = self._members[key]
        else:
            start = end = self.text.rindex("}")
            value = f"{',' if self._members else ''}{dumps(key)}:{value}"
        return JsonObject(self.text[:start] + value + self.text[end:])


def _after_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def _expect(text: str, at: int, mark: str) -> int:
    if not text.startswith(mark, at):
        raise ValueError(f"expected {mark!r} at character {at}")
    return _after_space(text, at + 1)


def _members(text: str) -> dict[str, tuple[int, int]]:
    """Where each member's value starts and ends. Checks the syntax of the whole text."""
    found: list[tuple[str, tuple[int, int]]] = []
    at = _expect(text, _after_space(text, 0), "{")
    try:
        while not text.startswith("}", at):
            if found:
                at = _expect(text, at, ",")
            _expect(text, at, '"')
            key, at = _skip(text, at)
            start = _expect(text, _after_space(text, at), ":")
            end = _skip(text, start)[1]
            found.append((key, (start, end)))
            at = _after_space(text, end)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if _after_space(text, at + 1) != len(text):
        raise ValueError(f"there is text after the object, at character {at + 1}")
    return _unique(found)
