"""Finds the watchers that a change may match, without trying each watcher's selectors."""

from dataclasses import dataclass, field

from kubefront.cache.dispatch.watcher import Watcher
from kubefront.kube.lists.filtering import Change
from kubefront.kube.lists.selection import Entry, Selection

# A term with more values is indexed under its key alone.
_MAX_INDEXED_VALUES = 8
_NO_LABEL = ""  # No label has this key.
_ANY_VALUE = None


@dataclass(eq=False, slots=True)
class Group:
    """Watchers with equal selections, which share the work of matching."""

    selection: Selection
    scope: str  # An object's key, a namespace's prefix, a node, or empty for all objects.
    label: str
    values: tuple[str | None, ...]
    watchers: set[Watcher] = field(default_factory=set)


class WatcherIndex:
    """Groups are indexed by the object, node or namespace that they are confined to, then by a label."""

    def __init__(self, node_field: int | None) -> None:
        self.groups: dict[Selection, Group] = {}
        self._node_field = node_field
        self._scopes: dict[str, dict[str, dict[str | None, set[Group]]]] = {}

    def add(self, watcher: Watcher) -> None:
        group = self.groups.get(watcher.selection)
        if group is None:
            group = self.groups[watcher.selection] = self._new_group(watcher.selection)
            by_value = self._scopes.setdefault(group.scope, {}).setdefault(group.label, {})
            for value in group.values:
                by_value.setdefault(value, set()).add(group)
        group.watchers.add(watcher)

    def remove(self, watcher: Watcher) -> None:
        group = self.groups[watcher.selection]
        group.watchers.remove(watcher)
        if group.watchers:
            return
        del self.groups[watcher.selection]
        by_label = self._scopes[group.scope]
        by_value = by_label[group.label]
        for value in group.values:
            by_value[value].remove(group)
            if not by_value[value]:
                del by_value[value]
        if not by_value:
            del by_label[group.label]
        if not by_label:
            del self._scopes[group.scope]

    def candidates(self, change: Change) -> set[Group]:
        """Every group that may match the object before or after the change."""
        found: set[Group] = set()
        for entry in filter(None, (change.old, change.new)):
            for scope in self._scopes_of(entry):
                if by_label := self._scopes.get(scope):
                    for label in (_NO_LABEL, *(entry.labels.keys() & by_label.keys())):
                        if by_value := by_label.get(label):
                            found.update(by_value.get(_ANY_VALUE, ()))
                            found.update(by_value.get(entry.labels.get(label, ""), ()))
        return found

    def _new_group(self, selection: Selection) -> Group:
        """The group is indexed under whichever of its required labels has the fewest other groups."""
        scope = self._scope_of(selection)
        by_label = self._scopes.get(scope, {})
        choices: list[tuple[str, tuple[str | None, ...]]] = []
        for term in selection.labels:
            if term.operator == "in" and len(term.values) <= _MAX_INDEXED_VALUES:
                choices.append((term.key, tuple(term.values)))
            elif term.operator not in ("notin", "!"):
                choices.append((term.key, (_ANY_VALUE,)))

        def bucket_size(choice: tuple[str, tuple[str | None, ...]]) -> tuple[int, bool]:
            label, values = choice
            by_value = by_label.get(label, {})
            return sum(len(by_value.get(value, ())) for value in values), _ANY_VALUE in values

        label, values = min(choices, key=bucket_size) if choices else (_NO_LABEL, (_ANY_VALUE,))
        return Group(selection, scope, label, values)

    def _scope_of(self, selection: Selection) -> str:
        if self._node_field is not None and not selection.key:
            for node in selection.required_values(self._node_field):
                return f"/{node}"  # No key begins with a slash.
        return selection.key or selection.prefix

    def _scopes_of(self, entry: Entry) -> set[str]:
        scopes = {"", entry.key, entry.key[: entry.key.find("/") + 1]}
        if self._node_field is not None:
            scopes.add(f"/{entry.fields[self._node_field]}")
        return scopes
