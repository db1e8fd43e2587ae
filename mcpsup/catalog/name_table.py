"""The table of exposed names, for tools or for prompts.

A name, once given, stays with its item, even after the server has dropped that. Otherwise a
newcomer could take over a name that a model has already learned, and get its calls.
"""

import itertools
from collections import OrderedDict
from collections.abc import Callable
from typing import Final

from mcpsup.catalog import disclosure
from mcpsup.catalog.names import Naming
from mcpsup.catalog.patterns import Patterns
from mcpsup.catalog.server_catalog import Entry, ServerCatalog
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.revisions import TOOLS, Kind
from mcpsup.text import quoted

_RETIRED_REMEMBERED: Final = 10_000


class NameTable:
    """Gives each tool or prompt a unique exposed name, and finds it again by that name."""

    def __init__(self, kind: Kind, naming: Naming, warn: Callable[[str, str], None]) -> None:
        self._kind = kind
        self._naming = naming
        self._warn = warn
        # The server and own name of each dropped item, by its exposed name. Oldest first.
        self._retired = OrderedDict[str, tuple[str, str]]()
        self._retired_by_server: dict[str, set[str]] = {}
        self.by_exposed: dict[str, Entry] = {}
        self.by_server: dict[str, dict[str, Entry]] = {}
        self.collisions: dict[str, list[str]] = {}  # by server: why each item is left out

    def update(self, offered: ServerCatalog) -> None:
        config, items = offered.config, offered.items[self._kind]
        reported = set(self.collisions.get(config.name, ()))
        old = self._remove(config.name)
        new: dict[str, Entry] = {}
        for own, entry in old.items():
            if own not in items:
                self._retire(entry)

        # Names already given go first, then those that are valid as they are: a_b before a.b.
        def rank(own: str) -> tuple[bool, bool, str]:
            return (
                own not in old,
                not own.isascii() or not own.replace("-", "_").isidentifier(),
                own,
            )

        is_limited = self._kind is TOOLS and config.allow_tools is not None
        allowed = Patterns(config.allow_tools or ())
        for own in sorted(items, key=rank):
            if own not in old and (collision := self._collision(config, own)):
                self.collisions.setdefault(config.name, []).append(collision)
                if collision not in reported:
                    self._warn(config.name, collision)
                continue
            exposed = old[own].exposed if own in old else self._choose(config, own)
            # Allowing "s__a_b" must not let in a.b as well, which would have liked that name.
            names = own, exposed, self._naming.written(config, own)
            if not is_limited or own in config.tool_names or allowed.match(*names):
                new[own] = self.by_exposed[exposed] = Entry(config.name, own, exposed, items[own])
        self.by_server[config.name] = {own: new[own] for own in items if own in new}

    def forget(self, server: str) -> None:
        self._remove(server)
        for exposed in self._retired_by_server.pop(server, ()):
            del self._retired[exposed]

    def holder(self, exposed: str) -> str | None:
        """The server that has this name, or had it."""
        entry = self.by_exposed.get(exposed)
        return entry.server if entry else self._retired.get(exposed, (None, None))[0]

    def _retire(self, entry: Entry) -> None:
        self._retired[entry.exposed] = entry.server, entry.own
        self._retired_by_server.setdefault(entry.server, set()).add(entry.exposed)
        if len(self._retired) > _RETIRED_REMEMBERED:
            exposed, (server, _) = self._retired.popitem(last=False)
            self._retired_by_server[server].remove(exposed)

    def _is_free(self, exposed: str, owner: tuple[str, str]) -> bool:
        is_taken = exposed in self.by_exposed or exposed in (disclosure.SEARCH, disclosure.CALL)
        return not is_taken and self._retired.get(exposed, owner) == owner

    def _remove(self, server: str) -> dict[str, Entry]:
        self.collisions.pop(server, None)
        entries = self.by_server.pop(server, {})
        for entry in entries.values():
            del self.by_exposed[entry.exposed]
        return entries

    def _goes_by(self, config: ServerConfig, own: str) -> str:
        return config.tool_name(own) if self._kind is TOOLS else own

    def _collision(self, config: ServerConfig, own: str) -> str | None:
        if not self._naming.refuses_collisions:
            return None
        plain = self._naming.plain(config, self._goes_by(config, own))
        if self._is_free(plain, (config.name, own)):
            return None
        way_out = ', or the tool a "name" in "toolOverrides"' * (self._kind is TOOLS)
        return (
            f"the {self._kind.noun} {quoted(own)} of {quoted(config.name)} is left out, because "
            f"{quoted(self.holder(plain) or 'mcpsup')} has the name {quoted(plain)}. "
            f'Give one of the servers another "prefix"{way_out}.'
        )

    def _choose(self, config: ServerConfig, own: str) -> str:
        name = self._goes_by(config, own)
        plain, owner = self._naming.plain(config, name), (config.name, own)
        if len(plain) <= self._naming.limit and self._is_free(plain, owner):
            return plain
        candidates = (self._naming.hashed(config, name, attempt) for attempt in itertools.count())
        hashed = next(name for name in candidates if self._is_free(name, owner))
        why = (
            "is taken"
            if len(plain) <= self._naming.limit
            else f"is over {self._naming.limit} characters"
        )
        self._warn(
            config.name,
            f"the {self._kind.noun} {quoted(own)} is exposed as {quoted(hashed)}, "
            f"because {quoted(plain)} {why}",
        )
        return hashed
