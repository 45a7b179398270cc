"""Hands one informer's changes to any number of watchers.

A change is matched once per distinct selection and encoded once per event type. Watchers queue the shared
bytes, so one that reads slowly holds back no other.
"""

import asyncio
from collections.abc import Iterator

from kubefront.cache.codecs import Codec
from kubefront.cache.selection import Selection
from kubefront.cache.store import Change
from kubefront.kube.watch import ADDED, DELETED, MODIFIED

# A watcher with more than this waiting is closed. It resumes from the last event that it got.
MAX_BACKLOG_BYTES = 16 << 20
# A write to a socket costs more than the events in it. So waking many watchers is followed by a pause in
# which events gather: none for a handful, and the longest from a thousand on.
PAUSE_PER_WATCHER = 200e-6
MAX_PAUSE = 0.2
_WAKE_STEP = 25


def event_type(change: Change, selection: Selection) -> str | None:
    """How a change looks to a watcher. An object that enters or leaves its selection comes or goes."""
    was = change.old is not None and selection.matches(change.old)
    if change.new is not None and selection.matches(change.new):
        return MODIFIED if was else ADDED
    return DELETED if was else None


def event_frame(codec: Codec, change: Change, kind: str) -> bytes:
    if kind == DELETED and change.old is not None and change.new is not None:
        # The object as the watcher may see it, which is from before it left.
        return codec.event(kind, codec.with_version(change.old.data, change.version))
    return codec.event(kind, change.data)


class Watcher:
    """The events that wait to be sent to one client. It wants those above the version `after`."""

    __slots__ = ("_backlog", "_frames", "_waiter", "after", "bookmarks", "ended", "overrun", "selection")

    def __init__(self, selection: Selection, after: int, bookmarks: bool) -> None:
        self.selection = selection
        self.after = after
        self.bookmarks = bookmarks
        self.ended = False
        self.overrun = False
        self._frames: list[bytes] = []
        self._backlog = 0
        self._waiter: asyncio.Future[None] | None = None

    def push(self, frame: bytes, version: int) -> bool:
        """Queue a frame. True if the watcher now needs waking."""
        if version <= self.after or self.ended:
            return False
        if self._backlog > MAX_BACKLOG_BYTES:
            self._frames.clear()
            self.overrun = True
            self.end()
            return False
        self._frames.append(frame)
        self._backlog += len(frame)
        return len(self._frames) == 1

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def end(self) -> None:
        self.ended = True
        self.wake()

    async def take(self) -> Iterator[bytes] | None:
        """Wait for frames. None: the watch has ended."""
        while not self._frames and not self.ended:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        frames, self._frames, self._backlog = self._frames, [], 0
        return iter(frames) if frames else None


class Watchers:
    """All watchers of one view, filed by the object, node or namespace that they are confined to."""

    def __init__(self, codec: Codec, node_field: int | None) -> None:
        self._codec = codec
        self._node_field = node_field
        self._routes: dict[str, dict[Selection, set[Watcher]]] = {}
        self._all: set[Watcher] = set()
        self._to_wake: list[Watcher] = []
        self._work = asyncio.Event()

    def __len__(self) -> int:
        return len(self._all)

    def add(self, watcher: Watcher) -> None:
        self._all.add(watcher)
        groups = self._routes.setdefault(self._route(watcher.selection), {})
        groups.setdefault(watcher.selection, set()).add(watcher)

    def remove(self, watcher: Watcher) -> None:
        self._all.remove(watcher)
        route = self._route(watcher.selection)
        groups = self._routes[route]
        groups[watcher.selection].remove(watcher)
        if not groups[watcher.selection]:
            del groups[watcher.selection]
            if not groups:
                del self._routes[route]

    def publish(self, change: Change) -> None:
        if not self._all:
            return
        frames: dict[str, bytes] = {}
        for route in set(self._routes_of(change)):
            for selection, watchers in self._routes.get(route, {}).items():
                if kind := event_type(change, selection):
                    if kind not in frames:
                        frames[kind] = event_frame(self._codec, change, kind)
                    self._push(watchers, frames[kind], change.version)

    def bookmark(self, version: int) -> None:
        self._push(
            {watcher for watcher in self._all if watcher.bookmarks}, self._codec.bookmark(version), version
        )

    def end(self, version: int, only: Watcher | None = None) -> None:
        """End every watch, or one. A last bookmark tells a client how far it has got."""
        frame = self._codec.bookmark(version)
        for watcher in self._all if only is None else (only,):
            if watcher.bookmarks:
                watcher.push(frame, version)
            watcher.end()

    async def run(self) -> None:
        """Wake the watchers that have events, a few per turn of the loop."""
        while True:
            await self._work.wait()
            self._work.clear()
            waking, self._to_wake = self._to_wake, []
            for count, watcher in enumerate(waking, 1):
                watcher.wake()
                if count % _WAKE_STEP == 0:
                    await asyncio.sleep(0)
            if len(waking) > _WAKE_STEP:
                await asyncio.sleep(min(MAX_PAUSE, len(waking) * PAUSE_PER_WATCHER))

    def _push(self, watchers: set[Watcher], frame: bytes, version: int) -> None:
        self._to_wake += [watcher for watcher in watchers if watcher.push(frame, version)]
        if self._to_wake:
            self._work.set()

    def _route(self, selection: Selection) -> str:
        if self._node_field is not None and not selection.key:
            for node in selection.required_values(self._node_field):
                return f"/{node}"  # No key begins with a slash.
        return selection.key or selection.prefix

    def _routes_of(self, change: Change) -> Iterator[str]:
        yield ""
        for entry in filter(None, (change.old, change.new)):
            yield entry.key
            yield entry.key[: entry.key.find("/") + 1]
            if self._node_field is not None:
                yield f"/{entry.fields[self._node_field]}"
