"""Label and field selectors, read as the API server reads them.

Both parse to a tuple of `Requirement`s that must all hold. Equality is folded into set membership, so
`a=b`, `a==b` and `a in (b)` are the same requirement and an index has one case to handle.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from kubefront.kube.names import is_label_key, is_label_value, parse_integer

Operator = Literal["in", "notin", "exists", "!", ">", "<"]

# The API server's lexer swallows a NUL that touches the end of a token, and stops at any other.
_TOKEN = re.compile(r"[ \t\r\n]*(!=|==|[=!(),<>]|[^=!(),<> \t\r\n\0]+)\0?")
_END = ""

_FIELD_TERM = re.compile(r"(?:[^\\,]|\\.?)+", re.DOTALL)
_FIELD_OPERATOR = re.compile(r"!=|==|=")
_FIELD_VALUE = re.compile(r"(?:[^\\,=]|\\[\\,=])*")
_FIELD_ESCAPE = re.compile(r"\\(.)")
_FIELD_SPECIAL = re.compile(r"[\\,=]")


class SelectorError(ValueError):
    """The API server would refuse this selector."""


@dataclass(frozen=True, slots=True)
class Requirement:
    """One condition on one key. `values` is empty for `exists` and `!`, and one integer for `>` and `<`."""

    key: str
    operator: Operator
    values: frozenset[str] = frozenset()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator == "in":
            return value in self.values
        if self.operator == "notin":
            return value not in self.values
        if value is None:
            return self.operator == "!"
        if self.operator in ("exists", "!"):
            return self.operator == "exists"
        number, bound = parse_integer(value), parse_integer(min(self.values))
        if number is None or bound is None:
            return False
        return number > bound if self.operator == ">" else number < bound


@dataclass(frozen=True, slots=True)
class LabelSelector:
    """`str()` gives text that parses to an equal selector, and that is safe to join with a comma."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:  # noqa: SIM110 - runs per cached object, and all() is slower
            if not requirement.matches(labels):
                return False
        return True

    def __str__(self) -> str:
        return ",".join(map(_label_text, self.requirements))


@dataclass(frozen=True, slots=True)
class FieldSelector:
    """Each requirement is `in` or `notin` with one value. Which fields exist is up to each resource."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, fields: Mapping[str, str]) -> bool:
        """A field that is absent counts as the empty string."""
        return all((fields.get(r.key, "") in r.values) == (r.operator == "in") for r in self.requirements)

    def exact(self, field: str) -> str | None:
        """The value that `field` must have. Of several, the one that the API server would pick."""
        for requirement in self.requirements:
            if requirement.key == field and requirement.operator == "in":
                return min(requirement.values)
        return None

    def __str__(self) -> str:
        return ",".join(map(_field_text, self.requirements))


def parse_labels(text: str) -> LabelSelector:
    """Parse a `labelSelector`, or raise `SelectorError`. Blank text selects everything."""
    return LabelSelector(_LabelParser(text).requirements())


def parse_fields(text: str) -> FieldSelector:
    """Parse a `fieldSelector`, or raise `SelectorError`. White space is part of a field or value."""
    requirements = []
    for term in sorted(_FIELD_TERM.findall(text)):
        operator = _FIELD_OPERATOR.search(term)
        if operator is None:
            raise SelectorError(f"{_quote(term)} has none of =, == and !=")
        field, value = term[: operator.start()], term[operator.end() :]
        if not _FIELD_VALUE.fullmatch(value):
            raise SelectorError(
                f"in {_quote(value)}, a backslash must escape each of \\ , = and nothing else"
            )
        if field or value:
            values = frozenset({_FIELD_ESCAPE.sub(r"\1", value)})
            requirements.append(Requirement(field, "notin" if operator[0] == "!=" else "in", values))
    return FieldSelector(tuple(requirements))


class _LabelParser:
    """Recursive descent. `in` and `notin` are operators after a key, and plain words anywhere else."""

    def __init__(self, text: str) -> None:
        tokens, position = [], 0
        while token := _TOKEN.match(text, position):
            tokens.append(token[1])
            position = token.end()
        self._tokens = tokens[::-1]

    def requirements(self) -> tuple[Requirement, ...]:
        if not self._tokens:
            return ()
        found = [self._requirement()]
        while self._tokens:
            self._expect(",")
            found.append(self._requirement())
        return tuple(found)

    def _requirement(self) -> Requirement:
        if self._skip("!"):
            return Requirement(self._key(), "!")
        key = self._key()
        if self._peek() in (",", _END):
            return Requirement(key, "exists")
        match operator := self._take():
            case "in" | "notin":
                return Requirement(key, "in" if operator == "in" else "notin", self._value_set())
            case "=" | "==" | "!=":
                value = "" if self._peek() in (",", _END) else self._value()
                return Requirement(key, "notin" if operator == "!=" else "in", frozenset({value}))
            case ">" | "<":
                value = self._value()
                if parse_integer(value) is None:
                    raise _unexpected(value, f"an integer after {operator}")
                return Requirement(key, ">" if operator == ">" else "<", frozenset({value}))
        raise _unexpected(operator, "one of in, notin, =, ==, !=, > and <")

    def _value_set(self) -> frozenset[str]:
        self._expect("(")
        values = set()
        while True:
            values.add("" if self._peek() in (",", ")") else self._value())
            if self._skip(")"):
                return frozenset(values)
            self._expect(",")
            # The API server takes commas in pairs, and wants a value or another comma after a pair.
            if self._skip(","):
                values.add("")
                if self._peek() == ")":
                    raise _unexpected(")", "a value after two commas")

    def _key(self) -> str:
        key = self._take()
        if not is_label_key(key):
            raise _unexpected(key, "a label key")
        return key

    def _value(self) -> str:
        value = self._take()
        if value == _END or not is_label_value(value):
            raise _unexpected(value, "a label value")
        return value

    def _peek(self) -> str:
        return self._tokens[-1] if self._tokens else _END

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else _END

    def _skip(self, token: str) -> bool:
        if self._peek() != token:
            return False
        self._take()
        return True

    def _expect(self, token: str) -> None:
        if not self._skip(token):
            raise _unexpected(self._peek(), repr(token))


def _unexpected(token: str, wanted: str) -> SelectorError:
    return SelectorError(f"expected {wanted}, found {_quote(token) if token else 'the end'}")


def _quote(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:80] + "...")


def _label_text(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, sorted(requirement.values)
    if operator in ("exists", "!"):
        return key if operator == "exists" else f"!{key}"
    if len(values) > 1:
        return f"{key} {operator} ({','.join(values)})"
    symbol = {"in": "=", "notin": "!="}.get(operator, operator)
    return f"{key}{symbol}{values[0]}"


def _field_text(requirement: Requirement) -> str:
    value = _FIELD_SPECIAL.sub(r"\\\g<0>", min(requirement.values))
    return f"{requirement.key}{'=' if requirement.operator == 'in' else '!='}{value}"
