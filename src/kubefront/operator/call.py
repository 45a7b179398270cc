"""What kubefront's own reconcile functions can do in a call, beyond the public `Owner`."""

from dataclasses import dataclass, field

from kubefront.operator.events import Events
from kubefront.operator.owner import Owner
from kubefront.operator.owner_patches import Edit, Object
from kubefront.operator.owner_store import OwnerStore
from kubefront.owners import OwnerKey
from kubefront.upstream.catalog import Resource
from kubefront.upstream.cluster import Cluster


@dataclass
class Call:
    key: OwnerKey
    owner: Object = field(repr=False)
    """The owner as the call began with it."""
    period: float | None
    """Seconds until the next call, if this one succeeds. It may be changed."""
    store: OwnerStore
    events: Events
    progressed: float = 0.0
    """When the call last showed progress, in monotonic time. That puts off the warning for a slow call."""

    @property
    def resource(self) -> Resource:
        return self.store.resource

    @property
    def cluster(self) -> Cluster:
        return self.store.cluster

    async def read(self) -> Object | None:
        """The owner from the API server. None if it is gone."""
        return await self.store.read(self.key, self.owner["metadata"]["uid"])

    async def edit(self, edit: Edit, subresource: str = "") -> Object | None:
        """Patch the newest copy of the owner, which starts no call. None if it is gone."""
        newest = self.store.newest(self.key, self.owner["metadata"]["uid"])
        return newest and await self.store.edit(self.key, newest, edit, subresource)

    async def event(self, type: str, reason: str, message: str) -> None:
        await self.events.record(self.owner, type, reason, message)


def call_of(owner: Owner) -> Call:
    assert isinstance(owner._call, Call)
    return owner._call
