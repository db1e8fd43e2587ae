"""Everything that the servers offer, as one catalog."""

from collections.abc import Callable

from mcpsup.catalog.named import NameTable
from mcpsup.catalog.names import Naming, matches
from mcpsup.catalog.resources import ResourceTable
from mcpsup.catalog.shelf import Entry, Shelf
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import KINDS, PROMPTS, TOOLS, Kind
from mcpsup.text import quoted, suggestion


class Catalog:
    """Methods that change it return the kinds whose lists now look different to a client."""

    def __init__(self, naming: Naming, warn: Callable[[str, str], None]) -> None:
        self.naming = naming
        self._warn = warn
        self._shelves: dict[str, Shelf] = {}
        self._tables = {kind: NameTable(kind, naming, warn) for kind in (TOOLS, PROMPTS)}
        self._unnamed: set[str] = set()
        self._idle_patterns: dict[str, list[str]] = {}
        self.resources = ResourceTable(self._shelves)

    def add(self, config: ServerConfig) -> None:
        self._shelves[config.name] = Shelf(config)

    def remove(self, server: str) -> list[Kind]:
        changed = self.hide(server, hidden=True)
        del self._shelves[server]
        self._idle_patterns.pop(server, None)
        self._unnamed.discard(server)
        for table in self._tables.values():
            table.remove(server)
        return changed

    def hide(self, server: str, *, hidden: bool) -> list[Kind]:
        shelf = self._shelves[server]
        was_hidden, shelf.hidden = shelf.hidden, hidden
        return [kind for kind in KINDS if shelf.items[kind] and was_hidden != hidden]

    def put(self, server: str, kind: Kind, items: dict[str, Json]) -> list[Kind]:
        shelf = self._shelves[server]
        if kind is TOOLS:
            items = self._filter(shelf.config, items)
        if not shelf.replace(kind, items):
            return []
        self._unnamed.add(server)
        return [] if shelf.hidden else [kind]

    def entries(self, kind: Kind, server: str | None = None) -> list[Entry]:
        """What is listed, in the config's order: for all servers, or for one."""
        shown = [
            name
            for name, shelf in self._shelves.items()
            if not shelf.hidden and server in (None, name)
        ]
        if kind in self._tables:
            by_server = self._table(kind).by_server
            return [entry for name in shown for entry in by_server.get(name, {}).values()]
        wanted = set(shown)
        return [entry for entry in self.resources.entries(kind) if entry.server in wanted]

    def find(self, kind: Kind, name: str, server: str | None = None) -> Entry | None:
        """What an exposed name leads to; or, with `server`, one of that server's own names."""
        if kind not in self._tables:
            return self.resources.find(name) if server is None else Entry(server, name, name)
        table = self._table(kind)
        if server is None:
            return table.by_exposed.get(name)
        return table.by_server.get(server, {}).get(name)

    def _table(self, kind: Kind) -> NameTable:
        # Names are given out only when someone looks, and then in the config's order,
        # so that they do not depend on which server happened to start first.
        if self._unnamed:
            for name, shelf in self._shelves.items():
                if name in self._unnamed:
                    for table in self._tables.values():
                        table.update(shelf)
            self._unnamed.clear()
        return self._tables[kind]

    def _filter(self, config: ServerConfig, tools: dict[str, Json]) -> dict[str, Json]:
        allow, deny = config.allow_tools, config.deny_tools
        if allow is None and not deny and not config.replay_tools:
            return tools
        names = {own: self.naming.spellings(config, own) for own in tools}
        self._report_idle_patterns(config, names)
        return {
            own: tool
            for own, tool in tools.items()
            if (allow is None or matches(allow, *names[own])) and not matches(deny, *names[own])
        }

    def _report_idle_patterns(
        self, config: ServerConfig, names: dict[str, tuple[str, ...]]
    ) -> None:
        lists = {
            "allowTools": config.allow_tools or (),
            "denyTools": config.deny_tools,
            "replayTools": config.replay_tools,
        }
        warnings = [
            f"{key}: {quoted(pattern)} matches no tool.{suggestion(pattern, names, limit=1)}"
            for key, patterns in lists.items()
            for pattern in patterns
            if not any(matches([pattern], *spellings) for spellings in names.values())
        ]
        for warning in warnings:
            if warning not in self._idle_patterns.get(config.name, ()):
                self._warn(config.name, warning)
        self._idle_patterns[config.name] = warnings
