"""The body of a watch that is answered from memory."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from kubefront.cache.lists import batches, matching
from kubefront.cache.reads import Read
from kubefront.cache.selection import Entry
from kubefront.cache.store import Candidates, Change, Store
from kubefront.cache.view import View
from kubefront.cache.watchers import Watcher, event_frame, event_type
from kubefront.kube.watch import ADDED

# As on the API server, a watch with no timeoutSeconds lasts between this and twice this.
DEFAULT_SECONDS = 1800
# Less than a list's: a connection keeps the part of its TLS buffer that it has used, and watchers are many.
CHUNK_BYTES = 56 << 10
_CHUNKS_PER_TURN = 5


async def stream_watch(
    view: View,
    store: Store,
    read: Read,
    allowed: Callable[[], Awaitable[bool]],
    on_overrun: Callable[[], None],
) -> AsyncIterator[bytes]:
    """Yields whole events for as long as `allowed` says that the caller may see them.

    It never invents an error: it ends, and the client resumes from its last event, here or upstream.
    """
    after = store.version if read.initial_events else read.version or 0
    if view.store is not store or after < store.oldest:
        return  # It changed between the verdict and the first read of this body.
    # The past is taken and the watcher is added in one turn of the loop, so nothing is lost or doubled.
    present = store.candidates(read.selection) if read.initial_events else Candidates([], True)
    changes = store.changes_after(after)
    watcher = Watcher(read.selection, after, read.bookmarks)
    view.watchers.add(watcher)
    seconds = read.timeout or DEFAULT_SECONDS * random.uniform(1, 2)
    timer = asyncio.get_running_loop().call_later(min(seconds, 1e7), view.end_watches, watcher)
    try:
        frames: Iterator[bytes] | None
        frames = _past(view, read, await matching(present, read.selection), changes, after)
        del store, present, changes  # A watch lasts long, and must not keep old objects alive.
        while frames is not None:
            for number, batch in enumerate(batches(frames, CHUNK_BYTES), 1):
                if number % _CHUNKS_PER_TURN == 0:
                    await asyncio.sleep(0)
                if not await allowed():
                    return
                yield b"".join(batch)
                batch.clear()
            frames = await watcher.take()
    finally:
        timer.cancel()
        view.watchers.remove(watcher)
        if watcher.overrun:
            on_overrun()


def _past(
    view: View, read: Read, entries: list[Entry], changes: list[Change], version: int
) -> Iterator[bytes]:
    for entry in entries:
        yield view.codec.event(ADDED, entry.data)
    if read.streaming_list:
        yield view.codec.bookmark(version, ends_initial_events=True)
    for change in changes:
        if kind := event_type(change, read.selection):
            yield event_frame(view.codec, change, kind)
