"""Tells the events caused by an owner's own writes from all others.

A write's answer names the version that it made, but the event can arrive before the answer. So while an owner
has writes in flight its events are held, and judged once the last answer is in.
"""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kubefront.owners import OwnerKey

# In place of a version: the answer to a delete may name none.
DELETED = "deleted"

_MAX_EXPECTED = 50_000
_MAX_HELD = 1000


class Echo(NamedTuple):
    """One state of one object."""

    uid: str
    version: str


class Echoes:
    """Calls `trigger` for each event that an owner did not cause."""

    def __init__(self, trigger: Callable[[OwnerKey], None]) -> None:
        self._trigger = trigger
        self._writing: dict[OwnerKey, int] = {}
        self._held: dict[OwnerKey, list[tuple[Echo, bool]]] = {}
        # A write that changes nothing has no event, so the oldest expectations must be dropped.
        self._expected: OrderedDict[tuple[OwnerKey, Echo], None] = OrderedDict()

    @contextlib.contextmanager
    def writing(self, owner: OwnerKey) -> Iterator[None]:
        """Surround a write with this, and call `expect` inside once its answer is in."""
        self._writing[owner] = self._writing.get(owner, 0) + 1
        try:
            yield
        finally:
            self._writing[owner] -= 1
            if not self._writing[owner]:
                del self._writing[owner]
                for echo, gone in self._held.pop(owner, ()):
                    self._judge(owner, echo, gone)

    def expect(self, owner: OwnerKey, echo: Echo) -> None:
        self._expected[owner, echo] = None
        if len(self._expected) > _MAX_EXPECTED:
            self._expected.popitem(last=False)

    def hear(self, owner: OwnerKey, echo: Echo, *, gone: bool = False) -> None:
        """Take an event. `gone` says that no more will come for this object."""
        if owner not in self._writing:
            self._judge(owner, echo, gone)
        elif len(held := self._held.setdefault(owner, [])) < _MAX_HELD:
            held.append((echo, gone))
        else:
            self._trigger(owner)

    def _judge(self, owner: OwnerKey, echo: Echo, gone: bool) -> None:
        if (owner, echo) not in self._expected:
            self._trigger(owner)
        # A deletion can take several events: the object terminates, loses finalizers, and then goes.
        elif gone or echo.version != DELETED:
            del self._expected[owner, echo]
