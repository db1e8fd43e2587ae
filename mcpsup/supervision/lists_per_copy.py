"""The lists of a server whose copies may each offer other things."""

from typing import Literal

import attrs

from mcpsup.catalog.server_catalog import Entry
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision.caller import Client

Items = dict[str, Json]
# The copy that all share, the one for the other era, or a client's own process or session.
Copy = Literal["shared", "second"] | Client


class ListsPerCopy:
    """The catalog names and routes all that any copy lists. This knows whose each item is."""

    def __init__(self, shared: dict[Kind, Items]) -> None:
        self._lists: dict[Kind, dict[Copy, Items]] = {
            kind: {"shared": items} for kind, items in shared.items()
        }

    def of(self, kind: Kind, *copies: Copy) -> Items:
        """The list of the first of these that has one, or else the shared copy's."""
        lists = self._lists[kind]
        return next((lists[copy] for copy in copies if copy in lists), lists["shared"])

    def each(self, kind: Kind) -> list[Items]:
        return list(self._lists[kind].values())

    def put(self, kind: Kind, copy: Copy, items: Items) -> None:
        self._lists[kind][copy] = items

    def forget(self, kind: Kind, copy: Copy) -> bool:
        return self._lists[kind].pop(copy, None) is not None

    def union(self, kind: Kind) -> Items:
        """What the catalog is to hold."""
        every: Items = {}
        for items in self._lists[kind].values():
            every |= {name: item for name, item in items.items() if name not in every}
        return every

    def shown(self, kind: Kind, entry: Entry, *copies: Copy) -> Entry | None:
        """The entry as the first of these copies lists it."""
        if (item := self.of(kind, *copies).get(entry.own)) is None:
            return None
        is_shared = item == self.of(kind).get(entry.own)
        return entry if is_shared or item == entry.item else attrs.evolve(entry, item=item)
