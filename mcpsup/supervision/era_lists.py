"""The lists of a server that runs once for each era, and may offer other things in each."""

import attrs

from mcpsup.catalog.server_catalog import Entry
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Kind

Items = dict[str, Json]


class EraLists:
    """The catalog names and routes all that either copy lists. This knows whose each item is."""

    def __init__(self, first: dict[Kind, Items]) -> None:
        self.first = dict(first)
        self._second: dict[Kind, Items] = {}

    def put(self, kind: Kind, items: Items, *, is_second: bool) -> Items:
        """Returns what the catalog is to hold."""
        (self._second if is_second else self.first)[kind] = items
        first = self.first[kind]
        return first | {k: v for k, v in self._second.get(kind, {}).items() if k not in first}

    def shown(self, kind: Kind, entry: Entry, *, is_second: bool) -> Entry | None:
        """The entry as one of the two copies lists it."""
        first = self.first[kind]
        if (item := (self._second.get(kind, first) if is_second else first).get(entry.own)) is None:
            return None
        return entry if item == first.get(entry.own, item) else attrs.evolve(entry, item=item)
