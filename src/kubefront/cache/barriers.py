"""What a store must have seen before it may answer a read that came after a write."""

import time
from dataclasses import dataclass, field

from kubefront.cache.store import Store


@dataclass(eq=False, slots=True)
class Barrier:
    """One write. It is passed in either of two ways, and neither may be known at first.

    By its effects: the store has reached `version` and has had the DELETED event of each of `uids`. That an
    object is absent proves nothing, since the store may not have heard of it yet.

    By time: the store has reached `revision`, at which the whole cluster stood after the write. That is
    always enough, but a quiet kind may not get there for minutes.
    """

    namespace: str
    name: str  # Empty: any object of the namespace.
    version: int | None = None  # None: the effects are not known.
    uids: set[str] = field(default_factory=set)
    revision: int | None = None
    raised: float = field(default_factory=time.monotonic)

    def passed(self, store: Store) -> bool:
        if self.revision is not None and store.version >= self.revision:
            return True
        if self.version is None or store.version < self.version:
            return False
        return all(uid in store.deleted_uids for uid in self.uids)

    def concerns(self, namespace: str, name: str) -> bool:
        """Whether a read of this object, or, with no name, of this namespace, has to wait.

        Every read waits for known effects, or it could show another object as it was before the write.
        Unknown ones may take minutes, so only the reads in which they could show wait for those.
        """
        return self.version is not None or (_overlap(self.namespace, namespace) and _overlap(self.name, name))


def merged(barriers: list[Barrier]) -> list[Barrier]:
    """Fewer barriers that hold back no less: one stands for all that only wait for a version."""
    versions = [barrier.version for barrier in barriers if barrier.version is not None and not barrier.uids]
    others = [barrier for barrier in barriers if barrier.version is None or barrier.uids]
    return [*others, Barrier("", "", max(versions))] if versions else others


def _overlap(one: str, other: str) -> bool:
    return not one or not other or one == other
