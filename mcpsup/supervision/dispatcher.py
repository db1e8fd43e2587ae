"""The middle of it all: calls and listings come in on one channel, events on another.

The dispatcher awaits nothing but those channels, so no server or client can hold it up. An answer
does not come back through it, but goes straight to the call's own slot.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import Final

import trio

from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.names import Naming
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import Closed, ConfigError, Error
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.call import Call
from mcpsup.supervision.clients import Audience
from mcpsup.supervision.discovery import Round
from mcpsup.supervision.events import CatalogChanged, Event, EventsDropped, ServerOutput, Warned
from mcpsup.supervision.generation import Surroundings, internal_failure
from mcpsup.supervision.router import Router
from mcpsup.supervision.streams import Broadcast
from mcpsup.text import quoted
from mcpsup.transports.base import Launcher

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
        self._surroundings = Surroundings(launch, audience, self.emit, self._take_listing)
        self._changed = trio.Event()
        self.actors: dict[str, Actor] = {}
        self.catalog = Catalog(Naming(config.name_template, config.max_name_length), self.warn)
        self.router = Router(self.catalog, self.actors)
        # Told of each real change to the catalog. Unlike events, these are never dropped.
        self.watchers: list[Callable[[CatalogChanged], None]] = []
        self.closed = False
        nursery.start_soon(self._dispatch)
        nursery.start_soon(self._relay_events)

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
        actor.start()
        self._running += 1
        self._nursery.start_soon(self._run_actor, actor)
        return actor

    def hide(self, server: str, *, hidden: bool) -> None:
        self._announce(server, self.catalog.hide(server, hidden=hidden))

    async def close(self) -> None:
        """Stop every server, and then the dispatcher's own tasks."""
        self.closed = True
        self.router.refuse_held(Closed)
        for actor in self.actors.values():
            actor.retire(closing=True)
        self._wake()
        await self.until(lambda: not self._running)
        self._inbox.close()
        self._events.close()

    async def _run_actor(self, actor: Actor) -> None:
        await actor.run()
        self._running -= 1
        if not self.closed:
            del self.actors[actor.config.name]
            self._announce(actor.config.name, self.catalog.remove(actor.config.name))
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
        if round.items is not None and not outdated and server in self.actors:
            self._announce(server, self.catalog.put(server, round.kind, round.items))
        self._wake()

    def _announce(self, server: str, kinds: Iterable[Kind]) -> None:
        for name in dict.fromkeys(kind.capability for kind in kinds):
            event = CatalogChanged(server=server, kind=name)
            self.emit(event)
            for watcher in self.watchers:
                watcher(event)

    async def _relay_events(self) -> None:
        async for first in self._event_mail:
            events = [first]
            with contextlib.suppress(trio.WouldBlock, trio.EndOfChannel):
                while True:
                    events.append(self._event_mail.receive_nowait())
            if self._dropped:
                events.append(EventsDropped(count=self._dropped))
            for event in events:
                self._broadcast.publish(event)
            if self._dropped or not all(isinstance(event, ServerOutput) for event in events):
                self._dropped = 0
                self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
        self.router.retry_held()
