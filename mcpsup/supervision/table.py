"""The routing table: the servers, their actors, and the catalog of what they offer."""

from collections.abc import Callable, Iterable
from pathlib import Path

from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.names import Naming
from mcpsup.catalog.server_catalog import Entry
from mcpsup.client.handshake import ServerInfo
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import Closed, NotFound
from mcpsup.observe.events import CatalogChanged, Event, Warned
from mcpsup.observe.states import AT_REST
from mcpsup.observe.status import ServerStatus
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Era, Kind
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.era_lists import EraLists
from mcpsup.supervision.first_starts import Startup
from mcpsup.text import quoted, suggestion


class ServerTable:
    """What anyone may read. Only the dispatcher changes it, and never halfway across an await."""

    def __init__(self, config: Config, folder: Path, emit: Callable[[Event], None]) -> None:
        self.config = config
        self.folder = folder  # the project's
        self.configs: dict[str, ServerConfig] = {}  # in the config's order
        self.actors: dict[str, Actor] = {}
        self.startup = Startup(config.startup_wait, emit)
        self.catalog = Catalog(
            Naming(config.name_template, config.max_name_length),
            lambda server, message: emit(Warned(server=server, message=message)),
            lambda server: self.startup.is_awaited(self.actors[server]),
        )
        # Told of each change that clients can see. Unlike events, these are never dropped.
        # Each has the one server that its client is in front of, if so.
        self.watchers: dict[Callable[[CatalogChanged], None], str | None] = {}
        self._era_lists: dict[str, EraLists] = {}
        self.child_count = 0  # of all actors, also of those that are on their way out
        self.is_closed = False
        self._emit = emit

    @property
    def is_starting(self) -> bool:
        """Some server is on its first start, and `startupWait` is not over."""
        return self.startup.is_under_way

    def check_open(self) -> None:
        if self.is_closed:
            raise Closed

    def actor(self, server: str) -> Actor:
        if server not in self.actors:
            raise NotFound(f"Unknown server {quoted(server)}.{suggestion(server, self.actors)}")
        return self.actors[server]

    def select(self, server: str | None) -> list[Actor]:
        """One server's actor, or with None all."""
        self.check_open()
        return list(self.actors.values()) if server is None else [self.actor(server)]

    def config_of(self, server: str) -> ServerConfig:
        return self.configs[self.actor(server).name]

    def status(self) -> dict[str, ServerStatus]:
        return {name: actor.status() for name, actor in self.actors.items()}

    def server_info(self, server: str, era: Era | None = None) -> ServerInfo | None:
        """With `era`, that of the process which serves the clients of that era."""
        if (actor := self.actors.get(server)) is None:
            return None
        return actor.server_info if era is None else actor.server_info_for(era)

    def for_era(self, kind: Kind, entries: list[Entry], era: Era) -> list[Entry]:
        """Those that their servers list in this era."""

        def shown(entry: Entry) -> Entry | None:
            lists, actor = self._era_lists.get(entry.server), self.actors[entry.server]
            return lists.shown(kind, entry, is_second=actor.second_era == era) if lists else entry

        return list(filter(None, map(shown, entries))) if self._era_lists else entries

    def own_lists(self, server: str) -> dict[Kind, dict[str, Json]]:
        """Without what only its copy for the other era lists."""
        lists = self._era_lists.get(server)
        return lists.first if lists else self.catalog.lists(server)

    def offers(self, server: str, capability: str) -> bool:
        return (info := self.server_info(server)) is not None and info.offers(capability)

    def instructions(self, era: Era = "legacy") -> dict[str, str]:
        """Those that are to be passed on, by server."""
        return {
            name: info.instructions
            for name, actor in self.actors.items()
            if self.configs[name].expose_instructions
            and (info := actor.server_info_for(era))
            and info.instructions.strip()
            and actor.state not in AT_REST
        }

    # The dispatcher's changes.

    def set_config(self, config: Config, folder: Path) -> None:
        self.config, self.folder = config, folder

    def add(self, config: ServerConfig, actor: Actor, saved: dict[Kind, dict[str, Json]]) -> None:
        """It is hidden at first, so that its saved lists are announced as one."""
        self.configs[config.name], self.actors[config.name] = config, actor
        self.catalog.add(config)
        self.catalog.hide(config.name, hidden=True)
        for kind, items in saved.items():
            if items:
                self.catalog.put(config.name, kind, items)

    def reconfigure(self, config: ServerConfig) -> None:
        self.configs[config.name] = config
        self._change(config.name, lambda: self.catalog.reconfigure(config))

    def remove(self, server: str) -> None:
        self._change(server, lambda: self.catalog.remove(server))
        del self.configs[server], self.actors[server]
        self._era_lists.pop(server, None)

    def put(self, server: str, kind: Kind, items: dict[str, Json], *, is_second: bool) -> None:
        if is_second and server not in self._era_lists:
            self._era_lists[server] = EraLists(self.catalog.lists(server))
        if lists := self._era_lists.get(server):
            items = lists.put(kind, items, is_second=is_second)
        self._change(server, lambda: self.catalog.put(server, kind, items))

    def repeat_announcement(self, server: str, kind: Kind) -> None:
        """The list is as it was, but a client in front of the server hears all that it says."""
        event = CatalogChanged(server=server, kind=kind.capability)
        for watcher in [
            watcher for watcher, endpoint in self.watchers.items() if endpoint == server
        ]:
            watcher(event)

    def hide(self, server: str, *, hidden: bool) -> None:
        self._change(server, lambda: self.catalog.hide(server, hidden=hidden))

    def rename(self, naming: Naming) -> None:
        shown = [server for server in self.actors if not self.catalog.is_hidden(server)]
        for server in shown:
            self.hide(server, hidden=True)
        self.catalog.rename(naming)
        for server in shown:
            self.hide(server, hidden=False)

    def reorder(self, servers: list[str]) -> None:
        self.catalog.reorder(servers)
        for server in servers:
            self.actors[server] = self.actors.pop(server)
            self.configs[server] = self.configs.pop(server)

    def on_change(self, actor: Actor) -> None:
        self.startup.on_change(actor)
        is_current = self.actors.get(actor.name) is actor
        # A server that is started by hand is awaited anew, and this has the catalog ask again.
        if is_current and self.startup.is_awaited(actor) and not self.catalog.is_hidden(actor.name):
            self.hide(actor.name, hidden=False)

    def count_children(self, change: int) -> None:
        self.child_count += change

    def close(self) -> None:
        self.is_closed = True

    def _change(self, server: str, change: Callable[[], Iterable[Kind]]) -> None:
        before = self.catalog.disclosed(server)
        for name in dict.fromkeys(kind.capability for kind in change()):
            event = CatalogChanged(server=server, kind=name)
            self._emit(event)
            if name != "tools" or before is None or before != self.catalog.disclosed(server):
                for watcher in list(self.watchers):
                    watcher(event)
