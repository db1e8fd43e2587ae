"""The middle of it all: calls and listings come in on one channel, events on another.

The dispatcher awaits nothing but those channels, so no server or client can hold it up. An answer
does not come back through it, but goes straight to the call's own slot.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import Final

import attrs
import trio

from mcpsup.catalog.cache import ResourceCache
from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.names import Naming
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import CallFailed, Closed, ConfigError, Error
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.call import Call
from mcpsup.supervision.clients import Audience, Client
from mcpsup.supervision.discovery import Round
from mcpsup.supervision.events import CatalogChanged, Event, EventsDropped, ServerOutput, Warned
from mcpsup.supervision.generation import Surroundings, internal_failure
from mcpsup.supervision.lifecycle import TAKES_CALLS
from mcpsup.supervision.router import Router
from mcpsup.supervision.startup import Startup
from mcpsup.supervision.streams import Broadcast
from mcpsup.text import quoted
from mcpsup.transports.base import Launcher

MAX_COPIES: Final = 64
_INBOX_SIZE: Final = 1024
_EVENTS_SIZE: Final = 8192


class Dispatcher:
    def __init__(
        self,
        config: Config,
        launch: Launcher,
        audience: Audience,
        broadcast: Broadcast,
        nursery: trio.Nursery,
    ) -> None:
        self._broadcast = broadcast
        self._nursery = nursery
        self._inbox, self._mail = trio.open_memory_channel[Call | tuple[str, Round]](_INBOX_SIZE)
        self._events, self._event_mail = trio.open_memory_channel[Event](_EVENTS_SIZE)
        self._dropped = 0
        self._running = 0  # actors
        self.cache = ResourceCache(config.resource_cache)
        self._surroundings = Surroundings(
            launch, audience, self.cache, self.emit, self._take_listing
        )
        self._changed = trio.Event()
        self._startup = Startup()
        self.actors: dict[str, Actor] = {}
        # The processes of stateful servers, each for one of many clients.
        self._private: dict[Actor, dict[Client, Actor]] = {}
        self.audience = audience
        self.startup_over = trio.current_time() + config.startup_wait
        self.catalog = Catalog(
            Naming(config.name_template, config.max_name_length), self.warn, self._is_awaited
        )
        self.router = Router(self.catalog, self.cache, self.actors, self._serving)
        # Told of each change that clients can see. Unlike events, these are never dropped.
        self.watchers: dict[Callable[[CatalogChanged], None], None] = {}
        self.closed = False
        nursery.start_soon(self._dispatch)
        nursery.start_soon(self._relay_events)
        nursery.start_soon(self._mark_end_of_startup)

    async def submit(self, call: Call) -> None:
        try:
            await self._inbox.send(call)
        except trio.ClosedResourceError:
            call.end(Closed())

    def emit(self, event: Event) -> None:
        try:
            self._events.send_nowait(event)
        except (trio.WouldBlock, trio.ClosedResourceError):
            self._dropped += 1

    def warn(self, server: str | None, message: str) -> None:
        self.emit(Warned(server=server, message=message))

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something to be true of the actors."""
        while not condition():
            await self._changed.wait()

    def add(self, config: ServerConfig) -> Actor:
        if config.name in self.actors:
            raise ConfigError(f"there is already a server named {quoted(config.name)}")
        actor = self.actors[config.name] = Actor(config, self._surroundings)
        self.catalog.add(config)
        self._launch(actor)
        if config.start != "manual":
            actor.start()
        if actor.first_start:
            self._startup.expect(actor)
        return actor

    def copies(self, actor: Actor) -> list[Actor]:
        """An actor, and those that run the same server for single clients."""
        return [actor, *self._private.get(actor, {}).values()]

    def serving(self, client: Client) -> list[Actor]:
        """The actors that this client's calls go to."""
        return [self._private.get(one, {}).get(client, one) for one in self.actors.values()]

    def forget(self, client: Client) -> None:
        """A client has gone: end its subscriptions and its own processes."""
        self.audience.logging.pop(client, None)
        for actor in self.actors.values():
            actor.standing.unsubscribe(client)
            if client.log_levels:
                actor.standing.update_log_level()
        for copies in self._private.values():
            if copy := copies.pop(client, None):
                copy.retire()

    def _serving(self, actor: Actor, client: Client) -> Actor:
        name = actor.config.name
        if not actor.config.stateful or self.audience.sole is not None:
            return actor
        if client.anonymous:
            raise CallFailed(
                "unavailable",
                name,
                "the call did not run: this server keeps state for each client, and a 2026-07-28 "
                "HTTP request has no identity. Use WebSocket, or a legacy session.",
            )
        if actor.state not in TAKES_CALLS:
            return actor
        copies = self._private.setdefault(actor, {})
        if client not in copies:
            if len(copies) >= MAX_COPIES:
                message = (
                    f"the call did not run: {MAX_COPIES} clients have a process of it already."
                )
                raise CallFailed("overloaded", name, message)
            audience = Audience(client, self.audience.roots)
            audience.logging[client] = None
            own = attrs.evolve(self._surroundings, audience=audience, publish=_discard_listing)
            copies[client] = Actor(actor.config, own)
            self._launch(copies[client])
            copies[client].start()
        return copies[client]

    def _launch(self, actor: Actor) -> None:
        self._running += 1
        self._nursery.start_soon(self._run_actor, actor)

    def hide(self, server: str, *, hidden: bool) -> None:
        self._change(server, lambda: self.catalog.hide(server, hidden=hidden))

    async def close(self) -> None:
        """Stop every server, and then the dispatcher's own tasks."""
        self.closed = True
        self.router.refuse_held(Closed)
        for actor in self.actors.values():
            for copy in self.copies(actor):
                copy.retire(closing=True)
        self._wake()
        await self.until(lambda: not self._running)
        self._inbox.close()
        self._events.close()

    async def _run_actor(self, actor: Actor) -> None:
        await actor.run()
        self._running -= 1
        if not self.closed and self.actors.get(actor.config.name) is actor:
            del self.actors[actor.config.name]
            self._private.pop(actor, None)
            self._change(actor.config.name, lambda: self.catalog.remove(actor.config.name))
        self._wake()

    async def _take_listing(self, server: str, round: Round) -> None:
        await self._inbox.send((server, round))

    async def _dispatch(self) -> None:
        async for message in self._mail:
            try:
                if isinstance(message, Call):
                    self._route(message)
                else:
                    self._shelve(*message)
            except Exception as error:
                failure = internal_failure(error)
                self.warn(None, failure.cause)
                if isinstance(message, Call):
                    message.end(Error(str(failure)))

    def _route(self, call: Call) -> None:
        if self.closed:
            call.end(Closed())
        self.router.route(call)

    def _shelve(self, server: str, round: Round) -> None:
        outdated = round.done.is_set()  # its generation has ended
        round.done.set()
        if (items := round.items) is not None and not outdated and server in self.actors:
            self._change(server, lambda: self.catalog.put(server, round.kind, items))
        self._wake()

    def _change(self, server: str, change: Callable[[], Iterable[Kind]]) -> None:
        before = self.catalog.disclosed(server)
        for name in dict.fromkeys(kind.capability for kind in change()):
            event = CatalogChanged(server=server, kind=name)
            self.emit(event)
            if name != "tools" or before is None or before != self.catalog.disclosed(server):
                for watcher in list(self.watchers):
                    watcher(event)

    async def _relay_events(self) -> None:
        async for first in self._event_mail:
            events = [first]
            with contextlib.suppress(trio.WouldBlock, trio.EndOfChannel):
                while True:
                    events.append(self._event_mail.receive_nowait())
            if self._dropped:
                events.append(EventsDropped(count=self._dropped))
            for event in [*events, *self._startup.progress()]:
                self._broadcast.publish(event)
            if self._dropped or not all(isinstance(event, ServerOutput) for event in events):
                self._dropped = 0
                self._wake()

    def _is_awaited(self, server: str) -> bool:
        return self.actors[server].first_start and trio.current_time() < self.startup_over

    async def _mark_end_of_startup(self) -> None:
        """Calls that were held for a slow server's sake go ahead without it."""
        with trio.move_on_at(self.startup_over):
            await self.until(lambda: self.closed or not any(map(self._is_awaited, self.actors)))
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
        try:
            self.router.retry_held()
        except Exception as error:  # the held calls still have their deadlines
            self._broadcast.publish(Warned(server=None, message=internal_failure(error).cause))


async def _discard_listing(server: str, round: Round) -> None:
    """The catalog is the same for all clients, so a client's own process does not change it."""
    round.done.set()
