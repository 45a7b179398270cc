"""Notices that files have changed, also by the symlink swap of a mounted Secret."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

_Stamp = tuple[int, ...] | None


class FileWatch:
    """Polls, because that works on every file system and through every symlink."""

    def __init__(self) -> None:
        self._loaded: dict[Path, _Stamp] = {}
        self._seen: dict[Path, _Stamp] = {}

    def about_to_load(self, paths: Iterable[Path]) -> None:
        """Blocks. Call it before reading the files, so that no later change is missed."""
        self._loaded |= _stamps(paths)

    def only(self, paths: Iterable[Path]) -> None:
        self._loaded = {path: self._loaded.get(path) for path in paths}

    async def changed(self) -> bool:
        """True once a change has settled: a certificate and its key are seldom written at once."""
        before, self._seen = self._seen, await asyncio.to_thread(_stamps, list(self._loaded))
        return self._seen == before != self._loaded


def _stamps(paths: Iterable[Path]) -> dict[Path, _Stamp]:
    stamps: dict[Path, _Stamp] = {}
    for path in paths:
        try:
            stat = os.stat(path)
            stamps[path] = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        except OSError:
            stamps[path] = None
    return stamps
