"""Reading the catalog, after having the lists in it refreshed if they need that."""

from collections.abc import Container, Iterable
from typing import Final

import trio
from msgspec import Struct

from mcpsup.catalog.resource_cache import ResourceCache
from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import CallFailed
from mcpsup.observe.states import COMING_UP, State
from mcpsup.protocol.revisions import PROMPTS, RESOURCES, TOOLS, Kind
from mcpsup.routing import bare_names
from mcpsup.routing.waits import Waits
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.caller import Client
from mcpsup.supervision.lifecycle.events import Wake
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.messages import Flush
from mcpsup.supervision.table import ServerTable

# How long after a list is known to be stale a listing waits for the new one. A server that is
# blocked in a call must not hold up the list of all the others.
_FRESHNESS_WAIT: Final = 1
# Likewise for the caller whose own call has changed the list.
_ANNOUNCED_WAIT: Final = 5


class Lists(Struct, frozen=True):
    """Lists and searches what one `server` offers, or with None all."""

    _table: ServerTable
    _cache: ResourceCache
    _waits: Waits

    async def entries(
        self, kind: Kind, server: str | None = None, client: Client | None = None
    ) -> list[Entry]:
        """With `client`, the lists of its own processes and sessions are fresh too."""
        await self._freshen(kind, server, client)
        return self._table.catalog.entries(kind, server)

    async def search(
        self, query: str, kinds: tuple[Kind, ...], server: str | None
    ) -> list[tuple[Kind, Entry]]:
        for kind in kinds:
            await self._freshen(kind, server)
        catalog = self._table.catalog
        found = await catalog.search(query, kinds)
        if server is None:
            return found
        # A tool is looked up again, to have its page under the server's own URI.
        return [
            (kind, (kind is TOOLS and catalog.find(kind, entry.own, server)) or entry)
            for kind, entry in found
            if entry.server == server
        ]

    def for_pages(self, server: str | None, among: Container[str] | None) -> list[Entry]:
        """The further tools that are listed to a client that shows MCP Apps."""
        return list(bare_names.listed(self._table.catalog, server, among))

    async def refresh(self, server: str | None = None) -> None:
        """Read every list again. A lazy server is started for that."""
        idle = [actor for actor in await self._waits.select(server) if actor.state is State.IDLE]
        await self._wake(idle)
        if server is not None:
            await self._waits.ready(server)
        self.clear_cache(server=server)
        ready = (lists for actor in self._table.select(server) for lists in actor.all_lists)
        for refresh in [refresh for lists in ready for refresh in lists.request_all()]:
            await refresh.done.wait()
            if refresh.error and server is not None:
                raise CallFailed("bad_reply", server, refresh.error)

    def note_use(self) -> None:
        """Have expired lists of tools read again, without waiting for that."""
        _use(self._table.actors.values(), TOOLS)

    async def expect_tool(self, name: str, timeout: float | None) -> None:
        """Wait, as a call would, for whatever may yet bring a tool of this name."""
        table = self._table
        await self._waits.for_commands()
        configs = [table.configs[server] for server in table.catalog.possible_owners(name)]
        actors = [table.actors[config.name] for config in configs]
        with trio.move_on_after(timeout or max((one.timeout for one in configs), default=0)):
            for refresh in _use(actors, TOOLS):
                await refresh.done.wait()
            await self._waits.until(
                lambda: (
                    table.catalog.find(TOOLS, name) or not any(one.is_first_start for one in actors)
                )
            )

    async def wake(self, server: str, timeout: float | None) -> None:
        """Start it as a call would, and wait for its listing. Raises if that takes too long."""
        [actor] = await self._waits.select(server)
        with trio.move_on_after(timeout or self._table.configs[server].timeout):
            await self._wake([actor])
            return
        raise actor.refusal()

    async def catch_up(self, server: str) -> None:
        """Wait for the changes to its tools and prompts that a server has announced."""
        if (actor := self._table.actors.get(server)) and (lists := actor.lists):
            announced = filter(None, map(lists.announced, (TOOLS, PROMPTS)))
            await _wait_for(announced, _ANNOUNCED_WAIT)

    def clear_cache(self, uri: str | None = None, server: str | None = None) -> None:
        entry = self._table.catalog.find(RESOURCES, uri, server) if uri else None
        for actor in self._table.select(entry.server if entry else server):
            self._cache.forget(actor.name, entry.own if entry else uri)

    async def _wake(self, actors: list[Actor]) -> None:
        handled = [trio.Event() for _ in actors]
        for actor, event in zip(actors, handled, strict=True):
            actor.send(Wake(list_only=True))
            actor.send(Flush(event.set))
        for event in handled:
            await event.wait()
        await self._waits.until_each(actors, lambda actor: actor.state not in COMING_UP)

    async def _freshen(self, kind: Kind, server: str | None, client: Client | None = None) -> None:
        await self._waits.listed(server)
        await _wait_for(_use(self._table.select(server), kind, client), _FRESHNESS_WAIT)
        self._table.check_open()


def _use(actors: Iterable[Actor], kind: Kind, client: Client | None = None) -> list[Refresh]:
    """The refreshes that will bring these servers' lists up to date."""
    every = (
        one for actor in actors for one in (*actor.all_lists, client and actor.lists_of(client))
    )
    return [refresh for lists in every if lists and (refresh := lists.use(kind))]


async def _wait_for(refreshes: Iterable[Refresh], limit: float) -> None:
    """Each is waited for until `limit` after it was asked for."""
    for refresh in refreshes:
        with trio.move_on_at(refresh.asked + limit):
            await refresh.done.wait()
