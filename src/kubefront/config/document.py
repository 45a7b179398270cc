"""YAML and JSON text as a tree that remembers its lines.

The tree is built from the parser's events because PyYAML's own loader forgets lines, accepts
duplicate keys, expands aliases without limit and recurses as deep as the input goes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from kubefront.config.errors import ConfigError, KeyPath

MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_EXPANDED_TEXT = 32 << 20

_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}
_LONGEST_NUMBER = 100
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(slots=True)
class Node:
    """A scalar, a list of nodes or a mapping to nodes. An alias shares its anchor's children."""

    value: Any
    line: int
    text: str | None = None
    """A scalar as it was written: `off` and `1.10`, where the value is False and 1.1."""

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value

    def find(self, path: KeyPath) -> Node:
        """The node at `path`, or the last one on the way that exists."""
        node = self
        for part in path:
            if isinstance(node.value, dict):
                node = node.value.get(part, node)
            elif isinstance(node.value, list) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
        return node


def parse(text: str, name: str, *, allow_duplicates: bool = False) -> Node:
    """Parse the one document in `text`. Errors begin with `name` and never quote a value."""
    try:
        return _Builder(name, yaml.parse(text, _Parser), allow_duplicates).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{name}:{line}: not valid YAML: {_explain(error, text, line)}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise ConfigError(f"{name}:{line}: not valid YAML: it holds a control character") from None


def _explain(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    lines = text.split("\n", line)[:line]
    written = lines[-1]
    if written.startswith("```"):
        return "remove the ``` lines that were copied with it"
    # The parser may stumble only on the line after one.
    if "\xa0" in "".join(lines[-2:]):
        return "a no-break space, as copied from a web page, is on this line or the one before"
    if "\t" in written[: len(written) - len(written.lstrip())]:
        return "indent with spaces, not tabs"
    if error.context_mark and error.context_mark.line + 1 != line:
        return f"{error.problem} ({error.context} from line {error.context_mark.line + 1})"
    return str(error.problem)


class _Builder:
    def __init__(self, name: str, events: Iterator[Any], allow_duplicates: bool) -> None:
        self._name = name
        self._events = events
        self._allow_duplicates = allow_duplicates
        self._scalars = yaml.SafeLoader("")
        # Each anchor with what an alias to it adds: values, characters and depth.
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}
        self._values = self._characters = self._deepest = 0

    def document(self) -> Node:
        found = Node(None, 1)
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            node = self._node(next(self._events), 0)
            if node.value is None:
                continue
            if found.value is not None:
                raise self._error(node.line, "a second YAML document begins here; the file may hold one")
            found = node
        return found

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, depth)
        values, characters, outer_deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(line, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(self._scalar(event), line, event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), line)
        else:
            node = Node(self._mapping(depth), line)
        if event.anchor:
            added = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (node, *added)
        self._deepest = max(self._deepest, outer_deepest)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        children = self._children(depth)
        for key, child in zip(children, children, strict=True):
            if key.text is None:
                raise self._error(key.line, "a key must be text; is a {{ template }} left unfilled?")
            if key.text == "<<":
                for source in child.value if isinstance(child.value, list) else [child]:
                    if not isinstance(source.value, dict):
                        raise self._error(key.line, "<< can merge only mappings")
                    merged = source.value | merged
            elif key.text in own and not self._allow_duplicates:
                first = own[key.text].line
                raise self._error(key.line, f"{key.text[:80]}: duplicate key, first set on line {first}")
            else:
                own[key.text] = Node(child.value, key.line, child.text)
        return merged | own

    def _alias(self, anchor: str, line: int, depth: int) -> Node:
        if anchor not in self._anchors:
            raise self._error(line, "an alias with no anchor before it; quote text that begins with *")
        node, values, characters, height = self._anchors[anchor]
        self._count(line, values, characters, depth + height)
        return node

    def _scalar(self, event: Any) -> Any:
        tag = event.tag
        if tag is None and len(event.value) <= _LONGEST_NUMBER:
            tag = self._scalars.resolve(yaml.ScalarNode, event.value, event.implicit)  # type: ignore[no-untyped-call]
        if event.tag not in (None, "!") and not event.tag.startswith(_TAG):
            line = event.start_mark.line + 1
            raise self._error(line, "YAML tags are not supported; quote text that begins with !")
        if tag not in _TYPED:
            return event.value
        try:
            construct = self._scalars.yaml_constructors[tag]
            return construct(self._scalars, yaml.ScalarNode(tag, event.value[:_LONGEST_NUMBER]))
        except (ValueError, LookupError):
            return event.value

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(line, f"nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._characters > MAX_EXPANDED_TEXT:
            limit = f"{MAX_VALUES:,} values or {MAX_EXPANDED_TEXT >> 20} MiB"
            raise self._error(line, f"too large: more than {limit} with its aliases expanded")

    def _error(self, line: int, message: str) -> ConfigError:
        return ConfigError(f"{self._name}:{line}: {message}")
