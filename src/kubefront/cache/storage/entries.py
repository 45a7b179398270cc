"""Builds a store's entries from an informer's objects, and estimates the memory that they hold."""

from collections.abc import Hashable, Mapping
from sys import getsizeof
from typing import Any, TypeVar

from kubefront.cache.storage.packed_labels import PackedLabels
from kubefront.cache.storage.store import MAX_INDEXED_LABELS
from kubefront.informer.mirror import Item
from kubefront.kube.lists.fields import FieldReader
from kubefront.kube.lists.selection import Entry, key_of

T = TypeVar("T", bound=Hashable)

_MAX_SHARED = 2048
_MAX_SHARED_BYTES = 400
# The entry itself, its size as an integer, and its places in the store's dictionary and ordered list.
_ENTRY_OVERHEAD = 150


class EntryMaker:
    """Most labels and fields repeat, so recently seen values are interned and shared between entries.

    A value counts towards the first entry that has it. `shared_bytes` is the size of the interned values.
    """

    def __init__(self, fields: FieldReader) -> None:
        self._fields = fields
        self._shared: dict[Any, Any] = {}
        self._added = 0
        self.shared_bytes = 0

    def make(self, item: Item, data: bytes) -> Entry:
        share, self._added = self._share, 0
        labels: Mapping[str, str] = (
            PackedLabels(item.meta.labels)
            if len(item.meta.labels) > MAX_INDEXED_LABELS
            else {share(name): share(value) for name, value in item.meta.labels.items()}
        )
        fields = tuple(map(share, self._fields.read(item.raw)))
        if sum(map(len, fields)) <= _MAX_SHARED_BYTES:
            fields = share(fields)
        key = key_of(item.meta.namespace, item.meta.name)
        size = _ENTRY_OVERHEAD + self._added + getsizeof(key) + getsizeof(data) + getsizeof(labels)
        return Entry(key, data, labels, fields, size)

    def _share(self, value: T) -> T:
        shared: T | None = self._shared.get(value)
        if shared is not None:
            return shared
        size = getsizeof(value)
        self._added += size
        if size <= _MAX_SHARED_BYTES:
            if len(self._shared) >= _MAX_SHARED:
                self._shared.clear()
                self.shared_bytes = 0
            self._shared[value] = value
            self.shared_bytes += size
        return value
