"""Everything that the servers offer, as one catalog."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator

from mcpsup.catalog import disclosure, filters
from mcpsup.catalog.name_table import NameTable
from mcpsup.catalog.names import Naming
from mcpsup.catalog.resources import ResourceTable
from mcpsup.catalog.search import Index, wording
from mcpsup.catalog.server_catalog import Entry, ServerCatalog
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import KINDS, PROMPTS, TOOLS, Kind


class Catalog:
    """Methods that change it return the kinds whose lists now look different to a client."""

    def __init__(
        self, naming: Naming, warn: Callable[[str, str], None], is_awaited: Callable[[str], bool]
    ) -> None:
        self.naming = naming
        self._warn = warn
        self._is_awaited = is_awaited  # on its first start, and within `startupWait`
        self._servers: dict[str, ServerCatalog] = {}
        self._tables = {kind: NameTable(kind, naming, warn) for kind in (TOOLS, PROMPTS)}
        self._unnamed: set[str] = set()
        self._pattern_warnings: dict[str, set[str]] = {}
        self._changes = 0
        self._indexes: dict[tuple[Kind, ...], tuple[int, Index[tuple[Kind, Entry]]]] = {}
        self.resources = ResourceTable(self._servers)

    @property
    def version(self) -> int:
        """A number that differs after any change."""
        self._table(TOOLS, None)
        return self._changes

    def add(self, config: ServerConfig) -> None:
        self._servers[config.name] = ServerCatalog(config)
        self._changes += 1

    def reconfigure(self, config: ServerConfig) -> list[Kind]:
        offered, before = self._servers[config.name], self._look(config.name)
        if config.prefix != offered.config.prefix:
            for table in self._tables.values():
                table.forget(config.name)
        offered.config = config
        if offered.all_tools:
            self.put(config.name, TOOLS, offered.all_tools)
        self._unnamed.add(config.name)
        self._changes += 1
        return [kind for kind, look in self._look(config.name).items() if look != before[kind]]

    def rename(self, naming: Naming) -> None:
        self.naming = naming
        self._tables = {kind: NameTable(kind, naming, self._warn) for kind in self._tables}
        self._unnamed.update(self._servers)
        for server, offered in self._servers.items():
            if offered.all_tools:  # filters match exposed names too
                self.put(server, TOOLS, offered.all_tools)

    def reorder(self, servers: Iterable[str]) -> None:
        for server in servers:
            self._servers[server] = self._servers.pop(server)
        self._changes += 1

    def lists(self, server: str) -> dict[Kind, dict[str, Json]]:
        """As the server gave them."""
        return self._servers[server].items | {TOOLS: self._servers[server].all_tools}

    def _look(self, server: str) -> dict[Kind, object]:
        return {
            kind: [(one.exposed, self.is_deferred(one)) for one in self.entries(kind, server)]
            for kind in self._tables
        }

    def remove(self, server: str) -> list[Kind]:
        changed = self.hide(server, hidden=True)
        del self._servers[server]
        self._pattern_warnings.pop(server, None)
        self._unnamed.discard(server)
        for table in self._tables.values():
            table.forget(server)
        return changed

    def hide(self, server: str, *, hidden: bool) -> list[Kind]:
        offered = self._servers[server]
        was_hidden, offered.hidden = offered.hidden, hidden
        self._changes += 1
        return [kind for kind in KINDS if offered.items[kind] and was_hidden != hidden]

    def put(self, server: str, kind: Kind, items: dict[str, Json]) -> list[Kind]:
        offered = self._servers[server]
        if kind is TOOLS:
            offered.all_tools, items = items, self._filter(offered.config, items)
        if not offered.replace(kind, items):
            return []
        self._unnamed.add(server)
        self._changes += 1
        return [] if offered.hidden else [kind]

    def is_hidden(self, server: str) -> bool:
        return self._servers[server].hidden

    def is_deferred(self, entry: Entry) -> bool:
        return disclosure.is_deferred(self._servers[entry.server].config, entry.own, entry.exposed)

    def disclosed(self, server: str) -> list[tuple[str, Json]] | None:
        """Of a progressive server's tools, those that clients are shown. None for any other."""
        if server not in self._servers or not self._servers[server].config.progressive:
            return None
        offered = self._servers[server]
        return [
            (self.naming.plain(offered.config, own), item)
            for own, item in offered.items[TOOLS].items()
            if not offered.hidden
            and not disclosure.is_deferred(
                offered.config, *self.naming.spellings(offered.config, own)
            )
        ]

    def search(self, query: str, kinds: tuple[Kind, ...]) -> list[tuple[Kind, Entry]]:
        if self._indexes.get(kinds, [None])[0] != self.version:
            found = [(kind, entry) for kind in kinds for entry in self.entries(kind)]
            index = Index(
                (one, wording(one[1].exposed, one[1].server, one[1].item)) for one in found
            )
            self._indexes[kinds] = self.version, index
        return self._indexes[kinds][1].search(query)

    def count(self, kind: Kind) -> int:
        """How many tools or prompts have been given a name."""
        return len(self._tables[kind].by_exposed)

    def entries(
        self, kind: Kind, server: str | None = None, *, hidden: bool = False
    ) -> list[Entry]:
        """What is listed, in the config's order: for all servers, or for one."""
        shown = [
            name
            for name, offered in self._servers.items()
            if (hidden or not offered.hidden) and server in (None, name)
        ]
        if kind in self._tables:
            by_server = self._table(kind, server).by_server
            return [entry for name in shown for entry in by_server.get(name, {}).values()]
        wanted = set(shown)
        return [entry for entry in self.resources.entries(kind) if entry.server in wanted]

    def find(
        self, kind: Kind, name: str, server: str | None = None, among: Container[str] | None = None
    ) -> Entry | None:
        """What an exposed name leads to; or, with `server`, one of that server's own names.

        `among` has the only servers that may be found.
        """
        entry = self._find(kind, name, server)
        return entry if among is None or (entry and entry.server in among) else None

    def _find(self, kind: Kind, name: str, server: str | None) -> Entry | None:
        if kind not in self._tables:
            if server is not None:
                return Entry(server, name, name)
            entry = self.resources.find(name)
            # An earlier server may yet list the same URI.
            return None if entry and any(self._awaited_before(entry.server)) else entry
        table = self._table(kind, server)
        if server is None:
            return table.by_exposed.get(name)
        return table.by_server.get(server, {}).get(name)

    def _table(self, kind: Kind, server: str | None) -> NameTable:
        # Names are given out only when someone looks, in the config's order, and not ahead of an
        # earlier server that may want them. So they do not depend on which one starts first.
        if self._unnamed:
            for name, offered in self._servers.items():
                if name in self._unnamed and (name == server or not self._has_rival(offered)):
                    self._unnamed.remove(name)
                    self._changes += 1
                    for table in self._tables.values():
                        table.update(offered)
        return self._tables[kind]

    def _awaited_before(self, server: str) -> Iterator[ServerCatalog]:
        earlier = itertools.takewhile(lambda name: name != server, self._servers)
        return (self._servers[name] for name in earlier if self._is_awaited(name))

    def _has_rival(self, offered: ServerCatalog) -> bool:
        earlier = self._awaited_before(offered.config.name)
        return any(self.naming.could_collide(offered.config, one.config) for one in earlier)

    def _filter(self, config: ServerConfig, tools: dict[str, Json]) -> dict[str, Json]:
        tools, warnings = filters.filtered(config, self.naming, tools)
        for warning in warnings:
            if warning not in self._pattern_warnings.get(config.name, ()):
                self._warn(config.name, warning)
        self._pattern_warnings[config.name] = set(warnings)
        return tools
