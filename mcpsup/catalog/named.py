"""The table of exposed names, for tools or for prompts.

A name, once given, stays with its item for as long as the server lists it. Otherwise a newcomer
could take over a name that a model has already learned, and get its calls.
"""

import itertools
from collections.abc import Callable

from mcpsup.catalog.names import Naming, matches
from mcpsup.catalog.shelf import Entry, Shelf
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.revisions import TOOLS, Kind
from mcpsup.text import quoted


class NameTable:
    def __init__(self, kind: Kind, naming: Naming, warn: Callable[[str, str], None]) -> None:
        self._kind = kind
        self._naming = naming
        self._warn = warn
        self.by_exposed: dict[str, Entry] = {}
        self.by_server: dict[str, dict[str, Entry]] = {}

    def update(self, shelf: Shelf) -> None:
        config, items = shelf.config, shelf.items[self._kind]
        old = self.remove(config.name)
        new: dict[str, Entry] = {}

        # Names already given go first, then those that need no mending: a_b before a.b.
        def rank(own: str) -> tuple[bool, bool, str]:
            return (
                own not in old,
                not own.isascii() or not own.replace("-", "_").isidentifier(),
                own,
            )

        for own in sorted(items, key=rank):
            exposed = old[own].exposed if own in old else self._choose(config, own)
            if self._allowed(config, own, exposed):
                new[own] = self.by_exposed[exposed] = Entry(config.name, own, exposed, items[own])
        self.by_server[config.name] = {own: new[own] for own in items if own in new}

    def remove(self, server: str) -> dict[str, Entry]:
        entries = self.by_server.pop(server, {})
        for entry in entries.values():
            del self.by_exposed[entry.exposed]
        return entries

    def _choose(self, config: ServerConfig, own: str) -> str:
        plain = self._naming.plain(config, own)
        if len(plain) <= self._naming.limit and plain not in self.by_exposed:
            return plain
        candidates = (self._naming.hashed(config, own, attempt) for attempt in itertools.count())
        hashed = next(name for name in candidates if name not in self.by_exposed)
        why = "is taken" if plain in self.by_exposed else f"is over {self._naming.limit} characters"
        self._warn(
            config.name,
            f"the {self._kind.noun} {quoted(own)} is exposed as {quoted(hashed)}, "
            f"because {quoted(plain)} {why}",
        )
        return hashed

    def _allowed(self, config: ServerConfig, own: str, exposed: str) -> bool:
        """Allowing "s__a_b" must not let in a.b as well, which would have liked that name."""
        if self._kind is not TOOLS or config.allow_tools is None:
            return True
        names = [own, exposed, self._naming.written(config, own)]
        return matches(config.allow_tools, *names)
