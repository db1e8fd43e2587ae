"""Everything that the servers offer, as one catalog."""

import heapq
import itertools
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import TYPE_CHECKING

import attrs

from mcpsup.catalog import apps, disclosure, filters, overrides
from mcpsup.catalog.app_servers import AppServers
from mcpsup.catalog.differences import Snapshot
from mcpsup.catalog.name_table import NameTable
from mcpsup.catalog.names import Naming
from mcpsup.catalog.naming_queue import NamingQueue
from mcpsup.catalog.resources import ResourceTable
from mcpsup.catalog.server_catalog import Entry, ServerCatalog, position
from mcpsup.catalog.sorted_index import SortedIndex
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import KINDS, PROMPTS, RESOURCES, TEMPLATES, TOOLS, Kind

if TYPE_CHECKING:
    from mcpsup.catalog.live_index import LiveIndex


class Catalog:
    """Holds every server's lists, and finds the server behind an exposed name or a URI.

    Methods that change it return the kinds whose lists now look different to a client. Work on one
    server or one name costs the same however many other servers there are.

    `is_awaited` says whether a server is on its first start, and within `startupWait`. After it has
    said no, it is asked again only once that server is reconfigured, or shown by `hide`.
    `is_accepted` says whether the lock file lets a server's tool through, as the server listed it.
    """

    def __init__(
        self,
        naming: Naming,
        warn: Callable[[str, str], None],
        is_awaited: Callable[[str], bool],
        is_accepted: Callable[[str, Json], bool] = lambda *_: True,
    ) -> None:
        self._is_accepted = is_accepted
        self.naming = naming
        self._warn = warn
        self._servers: dict[str, ServerCatalog] = {}  # in the config's order
        self._positions = itertools.count()
        self._by_stem = SortedIndex(position)
        self._tables = {kind: NameTable(kind, naming, warn) for kind in (TOOLS, PROMPTS)}
        self._queue = NamingQueue(is_awaited, self._give_names)
        self._pattern_warnings: dict[str, set[str]] = {}
        self._changes = 0
        self._indexes: dict[tuple[Kind, ...], LiveIndex[tuple[Kind, Entry]]] = {}
        self.resources = ResourceTable(self._servers)
        self.app_servers = AppServers()

    @property
    def version(self) -> int:
        """A number that differs after any change."""
        self._queue.name_all()
        return self._changes

    def add(self, config: ServerConfig) -> None:
        offered = ServerCatalog(config, next(self._positions), self.naming.stem(config))
        self._servers[config.name] = offered
        self._by_stem.add(offered.stem, offered)
        self._queue.expect(offered)
        self._changes += 1

    def reconfigure(self, config: ServerConfig) -> list[Kind]:
        offered, before = self._servers[config.name], self.snapshot(config.name, with_names=True)
        if (config.prefix, config.tool_names) != (offered.config.prefix, offered.config.tool_names):
            self._free_names(config.name)
        offered.config = config
        self._refresh_names(offered)
        after = self.snapshot(config.name, with_names=True)
        return [kind for kind in self._tables if after.get(kind) != before.get(kind)]

    def rename(self, naming: Naming) -> None:
        self.naming = naming
        self._tables = {kind: NameTable(kind, naming, self._warn) for kind in self._tables}
        for offered in self._servers.values():
            self._refresh_names(offered)

    def reorder(self, servers: Iterable[str]) -> None:
        order = list(servers)
        if order == list(self._servers):
            return
        for server in order:
            offered = self._servers[server] = self._servers.pop(server)
            self._move(offered, next(self._positions))
        self.resources.reindex()

    def _refresh_names(self, offered: ServerCatalog) -> None:
        """Apply a new config or a new naming to a server's names."""
        self._move(offered, offered.position)
        if offered.all_tools:  # filters match exposed names too
            self.put(offered.config.name, TOOLS, offered.all_tools)
        self._queue.add(offered)

    def _move(self, offered: ServerCatalog, new_position: int) -> None:
        """Index a server again, under this position and its current stem."""
        is_unnamed = self._queue.is_unnamed(offered)
        self._queue.discard(offered)
        self._by_stem.remove(offered.stem, offered)
        offered.position, offered.stem = new_position, self.naming.stem(offered.config)
        self._by_stem.add(offered.stem, offered)
        self._queue.expect(offered)
        if is_unnamed:
            self._queue.add(offered)
        self._changes += 1

    def lists(self, server: str) -> dict[Kind, dict[str, Json]]:
        """A server's lists as it gave them, before any filter."""
        return self._servers[server].items | {TOOLS: self._servers[server].all_tools}

    def remove(self, server: str) -> list[Kind]:
        changed = self.hide(server, hidden=True)
        offered = self._servers.pop(server)
        self._by_stem.remove(offered.stem, offered)
        for kind in (RESOURCES, TEMPLATES):
            self.resources.update(offered, kind, offered.items[kind], ())
        self.resources.update(offered, TOOLS, offered.pages, ())
        self.app_servers.discard(offered)
        self._pattern_warnings.pop(server, None)
        self._queue.discard(offered)
        self._free_names(server)
        return changed

    def _free_names(self, server: str) -> None:
        for table in self._tables.values():
            table.forget(server)
            for other in table.collisions:  # what was left out may have its name now
                self._queue.add(self._servers[other])

    def collisions(self, server: str | None = None) -> list[str]:
        """Why each tool or prompt is left out that would have had another's name."""
        self._queue.name_all()
        every = (pair for table in self._tables.values() for pair in table.collisions.items())
        return [why for owner, reasons in every if server in (None, owner) for why in reasons]

    def hide(self, server: str, *, hidden: bool) -> list[Kind]:
        offered = self._servers[server]
        was_hidden, offered.hidden = offered.hidden, hidden
        if not hidden:  # it may be starting for the first time, by hand
            self._queue.expect(offered)
        self._changes += 1
        return [kind for kind in KINDS if offered.items[kind] and was_hidden != hidden]

    def put(self, server: str, kind: Kind, items: dict[str, Json]) -> list[Kind]:
        offered = self._servers[server]
        if kind is TOOLS:
            offered.all_tools, allowed = items, self._filter(offered.config, items)
            items = {k: one for k, one in allowed.items() if self._is_accepted(server, items[k])}
            offered.withheld = tuple(own for own in allowed if own not in items)
        old = offered.items[kind]
        is_changed = offered.replace(kind, items)
        if kind is TOOLS:
            self._index_apps(offered)
        if not is_changed:
            return []
        if kind in self._tables:
            self._queue.add(offered)
        else:
            self.resources.update(offered, kind, old, items)
        self._changes += 1
        return [] if offered.hidden else [kind]

    def _index_apps(self, offered: ServerCatalog) -> None:
        pages = frozenset(uri for tool in offered.items[TOOLS].values() for uri in apps.pages(tool))
        self.resources.update(offered, TOOLS, offered.pages, pages)
        offered.pages = pages
        if warning := self.app_servers.update(offered):
            self._warn(offered.config.name, warning)

    def withheld(self, server: str) -> tuple[str, ...]:
        return self._servers[server].withheld

    def snapshot(self, server: str, *, with_names: bool = False) -> Snapshot:
        """What is listed of a server now. Asking for its exposed names gives it names."""
        if (offered := self._servers.get(server)) is None or offered.hidden:
            return {}
        if not with_names:
            return dict(offered.items)  # each list is replaced, and never changed
        return offered.items | {
            kind: {
                one.own: (one.exposed, one.item, self.is_deferred(one))
                for one in self.entries(kind, server)
            }
            for kind in self._tables
        }

    def is_hidden(self, server: str) -> bool:
        return self._servers[server].hidden

    def is_deferred(self, entry: Entry) -> bool:
        return disclosure.is_deferred(self._servers[entry.server].config, entry.own, entry.exposed)

    def disclosed(self, server: str) -> list[tuple[str, Json]] | None:
        """Of a progressive server's tools, those that clients are shown. None for any other."""
        if server not in self._servers or not self._servers[server].config.progressive:
            return None
        offered = self._servers[server]
        if offered in self.app_servers:  # its deferred tools are listed too, for its pages
            return None
        return [
            (self.naming.plain(offered.config, own), item)
            for own, item in offered.items[TOOLS].items()
            if not offered.hidden
            and not disclosure.is_deferred(
                offered.config, *self.naming.spellings(offered.config, own)
            )
        ]

    async def search(self, query: str, kinds: tuple[Kind, ...]) -> list[tuple[Kind, Entry]]:
        from mcpsup.catalog.live_index import LiveIndex  # most sidecars never search
        from mcpsup.catalog.search import Wording, wording

        def items() -> Iterable[tuple[tuple[Kind, Entry], Wording]]:
            found = [(kind, entry) for kind in kinds for entry in self.entries(kind)]
            return ((one, wording(one[1].exposed, one[1].server, one[1].item)) for one in found)

        if kinds not in self._indexes:
            self._indexes[kinds] = LiveIndex(lambda: self.version, items)
        return await self._indexes[kinds].search(query)

    def count(self, kind: Kind) -> int:
        """How many tools or prompts have been given a name."""
        return len(self._tables[kind].by_exposed)

    def entries(
        self, kind: Kind, server: str | None = None, *, hidden: bool = False
    ) -> list[Entry]:
        """What is listed, in the config's order: for all servers, or for one.

        Among all servers' tools, each page has a URI that leads back to its tool's server.
        """
        if server is None:
            servers = list(self._servers.values())
            self._queue.name_all()
        else:
            servers = [self._servers[server]] if server in self._servers else []
        shown = (offered for offered in servers if hidden or not offered.hidden)
        if kind not in self._tables:
            return [entry for offered in shown for entry in self.resources.entries(kind, offered)]
        if server is not None:
            self._name_now(server)
        entries: list[Entry] = []
        for offered in shown:
            own = self._tables[kind].by_server.get(offered.config.name, {}).values()
            has_pages = kind is TOOLS and server is None and offered.pages
            entries += self._with_pages(offered, own) if has_pages else own
        return entries

    def _with_pages(self, offered: ServerCatalog, tools: Iterable[Entry]) -> list[Entry]:
        """A URI that a client has seen stays with its server, once no earlier one is awaited."""
        is_final = not self._queue.awaited_rival("", before=offered)
        expose = partial(
            self.resources.link if is_final else self.resources.page, offered.config.name
        )
        return [attrs.evolve(one, item=apps.with_pages(one.item, expose)) for one in tools]

    @property
    def is_complete(self) -> bool:
        """Whether no server is awaited."""
        return not self._queue.awaited_rival("", before=None)

    def is_reserved(self, name: str, server: str, among: Container[str] | None) -> bool:
        """Whether a caller could mean a tool of another server, or of mcpsup, by this name."""
        prefixed = (one for one in self.possible_owners(name) if self._servers[one].stem)
        others = {*prefixed, self._tables[TOOLS].holder(name)} - {None, server}
        is_seen = any(among is None or one in among for one in others)
        return is_seen or name in (disclosure.SEARCH, disclosure.CALL)

    def possible_owners(self, name: str) -> list[str]:
        """The servers for which `Naming.could_expose` holds of this name, in the config's order."""
        owners = heapq.merge(*self._by_stem.prefixes_of(name), key=position)
        return [offered.config.name for offered in owners]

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
            # An earlier server of any stem may yet list the same URI.
            if entry and self._queue.awaited_rival("", before=self._servers[entry.server]):
                return None
            return entry
        if server is None:
            self._queue.name_owners(name)
            return self._tables[kind].by_exposed.get(name)
        self._name_now(server)
        return self._tables[kind].by_server.get(server, {}).get(name)

    def _name_now(self, server: str) -> None:
        if offered := self._servers.get(server):
            self._queue.name_now(offered)

    def _give_names(self, offered: ServerCatalog) -> None:
        self._changes += 1
        for table in self._tables.values():
            table.update(offered)

    def _filter(self, config: ServerConfig, tools: dict[str, Json]) -> dict[str, Json]:
        passing, warnings = filters.filtered(config, self.naming, tools)
        if config.tool_overrides:
            warnings += overrides.warnings(config, tools)
            passing = {own: overrides.shown(config, tool) for own, tool in passing.items()}
        for warning in warnings:
            if warning not in self._pattern_warnings.get(config.name, ()):
                self._warn(config.name, warning)
        self._pattern_warnings[config.name] = set(warnings)
        return passing
