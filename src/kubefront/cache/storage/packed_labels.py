"""A compact form for the labels of an object that has thousands."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from sys import getsizeof

_LABELS_PER_BLOCK = 128


class PackedLabels(Mapping[str, str]):
    """Blocks of `,name=value` in the order of the names. No valid label holds a comma or an equals sign.

    A dictionary would take ten times the memory, in two small strings for each label. Once those are
    freed, any object that was made among them keeps Python from returning their arena to the system.
    """

    __slots__ = ("_blocks", "_count", "_first_names")

    def __init__(self, labels: Mapping[str, str]) -> None:
        names = sorted(labels)  # The API server has sorted them, so this is one pass.
        self._count = len(names)
        self._blocks = [
            "".join([f",{name}={labels[name]}" for name in names[at : at + _LABELS_PER_BLOCK]])
            for at in range(0, len(names), _LABELS_PER_BLOCK)
        ]
        self._first_names = names[::_LABELS_PER_BLOCK]

    def __getitem__(self, name: str) -> str:
        if after := bisect_right(self._first_names, name):
            _, found, rest = self._blocks[after - 1].partition(f",{name}=")
            if found:
                return rest.partition(",")[0]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (label.partition("=")[0] for block in self._blocks for label in block[1:].split(","))

    def __len__(self) -> int:
        return self._count

    def __sizeof__(self) -> int:
        parts = (self._blocks, self._first_names, *self._blocks, *self._first_names)
        return object.__sizeof__(self) + sum(map(getsizeof, parts))
