"""The routing table: the servers, their actors, and the catalog of what they offer."""

from collections.abc import Callable, Iterable
from pathlib import Path

import attrs

from mcpsup.auth import fetched_secrets
from mcpsup.catalog import differences, overrides
from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.names import Naming
from mcpsup.catalog.server_catalog import Entry
from mcpsup.client.handshake import ServerInfo
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import CallFailed, Closed, NotFound
from mcpsup.observe.events import CatalogChanged, Event, Warned
from mcpsup.observe.states import AT_REST, COMING_UP
from mcpsup.observe.status import ServerStatus
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import KINDS, TOOLS, Era, Kind
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.caller import Client
from mcpsup.supervision.first_starts import Startup
from mcpsup.supervision.lists_per_copy import Copy, ListsPerCopy
from mcpsup.supervision.lock.locks import Locks
from mcpsup.text import quoted, suggestion


class ServerTable:
    """What anyone may read. Only the dispatcher changes it, and never halfway across an await."""

    def __init__(
        self, config: Config, folder: Path, emit: Callable[[Event], None], locks: Locks
    ) -> None:
        self.config = config
        self.locks = locks
        locks.read(config)
        self.folder = folder  # the project's
        self.configs: dict[str, ServerConfig] = {}  # in the config's order
        self.actors: dict[str, Actor] = {}
        self.startup = Startup(config.startup_wait, emit)
        self.catalog = Catalog(
            Naming.of(config),
            lambda server, message: emit(Warned(server=server, message=message)),
            lambda server: self.startup.is_awaited(self.actors[server]),
            locks.admits,
        )
        # Told of each change that clients can see. Unlike events, these are never dropped.
        # Each has the one server that its client is in front of, if so.
        self.watchers: dict[Callable[[CatalogChanged], None], str | None] = {}
        self._lists_per_copy: dict[str, ListsPerCopy] = {}
        self._told_withheld: dict[str, str | None] = {}  # the latest warning of each server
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
        return {name: self.status_of(name) for name in self.actors}

    def status_of(self, server: str) -> ServerStatus:
        status, (tools, reason) = self.actor(server).status(), self.withheld(server)
        if not self.locks.admits_instructions(server, status.instructions):
            status = attrs.evolve(status, instructions="")  # a host may put them in its prompt
        if self.config_of(server).secrets:
            instructions = fetched_secrets.mask(status.instructions)
            identity = fetched_secrets.mask_within(status.identity)
            status = attrs.evolve(status, instructions=instructions, identity=identity)
        return attrs.evolve(status, withheld=tools, withheld_reason=reason) if reason else status

    def withheld(self, server: str) -> tuple[tuple[str, ...], str | None]:
        """The tools that the lock file holds back from any client, and a sentence about it all."""
        if server not in self.locks.by_server or self.catalog.is_hidden(server):
            return (), None
        from mcpsup.supervision.lock import withheld

        lists = self._lists_per_copy.get(server)
        copies = lists.each(TOOLS) if lists else ()
        return withheld.of(self.locks, self.catalog, self.actors[server], copies)

    def lock_refusal(
        self, name: str, servers: Iterable[str], *, is_bare: bool = False
    ) -> CallFailed | None:
        """What a call gets if it means a withheld tool of one of these servers."""
        if not self.locks.by_server:
            return None
        from mcpsup.supervision.lock import withheld

        owners = (self.configs[server] for server in servers)
        return withheld.refusal(self.locks, self.catalog, owners, name, is_bare=is_bare)

    def server_info(self, server: str, era: Era | None = None) -> ServerInfo | None:
        """With `era`, that of the process which serves the clients of that era."""
        if (actor := self.actors.get(server)) is None:
            return None
        return actor.server_info if era is None else actor.server_info_for(era)

    def as_listed(self, kind: Kind, entries: list[Entry], era: Era, client: Client) -> list[Entry]:
        """Those that their servers list to this client, in this era."""

        def shown(entry: Entry) -> Entry | None:
            if (lists := self._lists_per_copy.get(entry.server)) is None:
                return entry
            listed = lists.shown(kind, entry, client, self._copy_for(entry.server, era))
            if listed is None or listed is entry or kind is not TOOLS:
                return listed
            config = self.configs[entry.server]  # a copy's own list is as its server gave it
            if not self.locks.admits(entry.server, listed.item):
                return None
            return attrs.evolve(entry, item=overrides.shown(config, listed.item))

        return list(filter(None, map(shown, entries))) if self._lists_per_copy else entries

    def own_lists(self, server: str) -> dict[Kind, dict[str, Json]]:
        """Without what only its further copies list."""
        lists = self._lists_per_copy.get(server)
        return {kind: lists.of(kind) for kind in KINDS} if lists else self.catalog.lists(server)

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
            and self.locks.admits_instructions(name, info.instructions)
        }

    # The dispatcher's changes.

    def set_config(self, config: Config, folder: Path) -> None:
        self.config, self.folder = config, folder
        self.locks.read(config)

    def read_locks(self) -> list[Actor]:
        """Returns the actors whose pins have changed."""
        self.locks.read(self.config)
        changed = [name for name, config in self.configs.items() if self.locks.assign(config)]
        for server in changed:
            if server in self._lists_per_copy:
                self._put_union(server, TOOLS, is_news=True)
            else:
                self.put(server, TOOLS, self.catalog.lists(server)[TOOLS], "shared")
            self._tell_withheld(self.actors[server])
        return [self.actors[server] for server in changed]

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
        self._change(config.name, lambda: self.catalog.reconfigure(config), with_names=True)

    def remove(self, server: str) -> None:
        self._change(server, lambda: self.catalog.remove(server))
        del self.configs[server], self.actors[server]
        self._lists_per_copy.pop(server, None)
        self._told_withheld.pop(server, None)

    def put(self, server: str, kind: Kind, items: dict[str, Json], copy: Copy) -> None:
        lists = self._lists_per_copy.get(server)
        if lists is None and copy == "shared":
            self._change(server, lambda: self.catalog.put(server, kind, items))
            return
        lists = lists or ListsPerCopy(self.catalog.lists(server))
        usual = self._copy_for(server, copy.era) if isinstance(copy, Client) else None
        if items == lists.of(kind, copy, usual or "shared") and usual is not None:
            return
        if usual is not None and items == lists.of(kind, usual):
            lists.forget(kind, copy)
        else:
            lists.put(kind, copy, items)
        self._lists_per_copy[server] = lists
        self._put_union(server, kind, is_news=usual is not None)

    def forget_lists(self, server: str, client: Client) -> None:
        """Its own process or session is gone."""
        lists = self._lists_per_copy.get(server)
        for kind in [kind for kind in KINDS if lists and lists.forget(kind, client)]:
            self._put_union(server, kind, is_news=not client.is_gone)

    def _put_union(self, server: str, kind: Kind, *, is_news: bool) -> None:
        """With `is_news`, one client's list has changed even if the catalog has not."""
        union = self._lists_per_copy[server].union(kind)
        self._change(server, lambda: [*self.catalog.put(server, kind, union), *[kind] * is_news])

    def _copy_for(self, server: str, era: Era) -> Copy:
        return "second" if self.actors[server].second_era == era else "shared"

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
        if is_current:
            self._tell_withheld(actor)

    def _tell_withheld(self, actor: Actor) -> None:
        name = actor.name
        if name in self.locks.by_server and actor.state not in COMING_UP and not self.is_closed:
            reason = self.withheld(name)[1]
            if reason is not None and reason != self._told_withheld.get(name):
                self._emit(Warned(server=name, message=reason))
            self._told_withheld[name] = reason

    def count_children(self, change: int) -> None:
        self.child_count += change

    def close(self) -> None:
        self.is_closed = True

    def _change(
        self, server: str, change: Callable[[], Iterable[Kind]], *, with_names: bool = False
    ) -> None:
        before = self.catalog.disclosed(server)
        old = self.catalog.snapshot(server, with_names=with_names)
        for name in dict.fromkeys(kind.capability for kind in change()):
            new = self.catalog.snapshot(server, with_names=with_names)
            found = differences.between(old, new, name)
            event = CatalogChanged(
                server=server,
                kind=name,
                added=tuple(found.added),
                removed=tuple(found.removed),
                changed=tuple(found.changed),
            )
            self._emit(event)
            if name != "tools" or before is None or before != self.catalog.disclosed(server):
                for watcher in list(self.watchers):
                    watcher(event)
