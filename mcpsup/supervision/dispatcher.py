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
from mcpsup.observe.events import CatalogChanged, Event, EventsDropped, ServerOutput, Warned
from mcpsup.observe.states import COMING_UP, RUNNING, TAKES_CALLS, State
from mcpsup.observe.stats import CallStats
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision import catalog_store
from mcpsup.supervision.actor import Actor, Finish
from mcpsup.supervision.call import Call, Client
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.clients import ClientRegistry
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.detached import DetachedProcesses
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.roots import RootsHabits
from mcpsup.supervision.router import Router
from mcpsup.supervision.start_limiter import StartLimiter
from mcpsup.supervision.startup import Startup
from mcpsup.supervision.worker import WorkerContext
from mcpsup.text import quoted
from mcpsup.transports.base import Launcher, internal_failure

MAX_COPIES: Final = 64
_INBOX_SIZE: Final = 1024
_EVENTS_SIZE: Final = 8192


class Dispatcher:
    """Owns the set of actors and the catalog, and routes each call to an actor's mailbox."""

    def __init__(
        self,
        config: Config,
        launch: Launcher,
        clients: ClientRegistry,
        broadcast: Broadcast,
        nursery: trio.Nursery,
    ) -> None:
        self._broadcast = broadcast
        self._nursery = nursery
        self._inbox, self._mail = trio.open_memory_channel[Call | tuple[CallQueue, Refresh]](
            _INBOX_SIZE
        )
        self._events, self._event_mail = trio.open_memory_channel[Event](_EVENTS_SIZE)
        self._dropped = 0
        self._running: dict[Actor, None] = {}  # also clients' own, and those on their way out
        self._unsaved: dict[Actor, None] = {}
        self._store = catalog_store.CatalogStore(lambda message: self.warn(None, message))
        self.saves_catalogs = config.saved_catalog
        self.cache = ResourceCache(config.resource_cache)
        self._changed = trio.Event()
        self._startup = Startup()
        self._deadlines = Deadlines()
        self.actors: dict[str, Actor] = {}
        # The processes of stateful servers, each for one of many clients.
        self._private: dict[Actor, dict[Client, Actor]] = {}
        self.clients = clients
        self.launcher = launch
        self.startup_over = trio.current_time() + config.startup_wait
        self.catalog = Catalog(
            Naming(config.name_template, config.max_name_length), self.warn, self._is_awaited
        )
        self.router = Router(self.catalog, self.cache, self.actors, self._serving)
        self.detached = DetachedProcesses(self.warn)
        self._context = WorkerContext(
            launch,
            clients,
            self.cache,
            self.emit,
            self._take_listing,
            self.router,
            StartLimiter(),
            self.detached,
        )
        # Told of each change that clients can see. Unlike events, these are never dropped.
        self.watchers: dict[Callable[[CatalogChanged], None], None] = {}
        self.closed = False
        nursery.start_soon(self._dispatch)
        nursery.start_soon(self._relay_events)
        nursery.start_soon(self._store.run)
        nursery.start_soon(self._deadlines.run)
        nursery.start_soon(self.detached.run)
        nursery.start_soon(self._mark_end_of_startup)

    async def submit(self, call: Call) -> None:
        """It waits, and is a checkpoint, only if the inbox is full."""
        call.deadlines = self._deadlines
        try:
            try:
                self._inbox.send_nowait(call)
            except trio.WouldBlock:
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
        actor = self.actors[config.name] = Actor(config, self._context, CallStats(), RootsHabits())
        actor.predecessors = [
            one.ended for one in self._running if one.retired and _is_same(one.config, config)
        ]
        self.catalog.add(config)
        self._recall(actor)
        self._launch(actor)
        actor.begin()
        self.hide(config.name, hidden=actor.state not in TAKES_CALLS)
        if actor.first_start:
            self._startup.expect(actor)
        return actor

    def reconfigure(self, config: ServerConfig) -> None:
        actor = self.actors[config.name]
        for client, copy in list(self._private.get(actor, {}).items()):
            if config.stateful or config.is_off:
                copy.reconfigure(_for_one_client(config))
            else:
                self._private[actor].pop(client).retire("all")
        if config.launch != actor.config.launch and actor.state not in RUNNING:
            actor.known = None
        actor.reconfigure(config)
        self.cache.forget(config.name)
        self._change(config.name, lambda: self.catalog.reconfigure(config))
        if config.is_off or actor.state in TAKES_CALLS:
            self.hide(config.name, hidden=config.is_off)
        self._refuse_forbidden(actor)

    def _refuse_forbidden(self, actor: Actor) -> None:
        for copy in self.copies(actor):
            copy.queue.refuse_forbidden()

    def remove(self, server: str, finish: Finish) -> list[Actor]:
        """Its name is free at once. Returns the actors that have yet to end."""
        leaving = self.copies(self.actors[server])
        self._change(server, lambda: self.catalog.remove(server))
        self._private.pop(self.actors.pop(server), None)
        for actor in leaving:
            actor.queue.note_removal()
            actor.retire(finish)
        return leaving

    def delete_saved_catalog(self, server: str) -> None:
        if self.saves_catalogs:
            self._store.delete(self.actors[server].config)

    def rename(self, naming: Naming) -> None:
        shown = [server for server in self.actors if not self.catalog.is_hidden(server)]
        for server in shown:
            self.hide(server, hidden=True)
        self.catalog.rename(naming)
        for server in shown:
            self.hide(server, hidden=False)
        for actor in self.actors.values():  # filters match exposed names too
            self._refuse_forbidden(actor)

    def reorder(self, servers: list[str]) -> None:
        self.catalog.reorder(servers)
        for server in servers:
            self.actors[server] = self.actors.pop(server)

    @property
    def actor_count(self) -> int:
        """With those for single clients, and those that are on their way out."""
        return len(self._running)

    def is_running(self, actor: Actor) -> bool:
        return actor in self._running

    def _recall(self, actor: Actor) -> None:
        config = actor.config
        is_wanted = self.saves_catalogs and not config.is_off and not config.problem
        if saved := is_wanted and catalog_store.load(config):
            actor.known, lists = saved
            self.catalog.hide(config.name, hidden=True)  # to be announced as one
            for kind, items in lists.items():
                if items:
                    self.catalog.put(config.name, kind, items)

    def _save_ready(self) -> None:
        for actor in [one for one in self._unsaved if one.state not in COMING_UP]:
            del self._unsaved[actor]
            name = actor.config.name
            if actor.state is State.READY and actor.known and self.actors.get(name) is actor:
                self._store.save(actor.config, actor.known, self.catalog.lists(name))

    def copies(self, actor: Actor) -> list[Actor]:
        """An actor, and those that run the same server for single clients."""
        return [actor, *self._private.get(actor, {}).values()]

    def serving(self, client: Client) -> list[Actor]:
        """The actors that this client's calls go to."""
        return [self._private.get(one, {}).get(client, one) for one in self.actors.values()]

    def forget(self, client: Client) -> None:
        """A client has gone: end its subscriptions and its own processes."""
        client.is_gone = True
        self.clients.logging.pop(client, None)
        for actor in self.actors.values():
            actor.subscriptions.unsubscribe(client)
            if client.log_levels:
                actor.subscriptions.update_log_level()
        for copies in self._private.values():
            if copy := copies.pop(client, None):
                copy.retire()

    def _serving(self, actor: Actor, client: Client) -> Actor:
        name = actor.config.name
        if not actor.config.stateful or self.clients.sole is client:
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
            own = attrs.evolve(self._context, clients=self.clients.narrowed_to(client))
            copies[client] = Actor(_for_one_client(actor.config), own, actor.stats, actor.habits)
            self._launch(copies[client])
            copies[client].start()
            # Or a saved catalog would never be brought up to date.
            if actor.state is State.IDLE and not actor.has_started:
                actor.start(to_learn=True)
        return copies[client]

    def _launch(self, actor: Actor) -> None:
        self._running[actor] = None
        self._nursery.start_soon(self._run_actor, actor)

    def hide(self, server: str, *, hidden: bool) -> None:
        self._change(server, lambda: self.catalog.hide(server, hidden=hidden))

    async def close(self) -> None:
        """Stop every server, and then the dispatcher's own tasks."""
        self.closed = True
        self.router.refuse_held(Closed)
        self._save_ready()
        self._store.close()
        for actor in self._running:
            actor.retire(closing=True)
        self._wake()
        await self.until(lambda: not self._running)
        await self.detached.close()
        await self._store.ended.wait()
        self._deadlines.close()
        self._inbox.close()
        self._events.close()

    async def _run_actor(self, actor: Actor) -> None:
        await actor.run()
        del self._running[actor]
        self._wake()

    async def _take_listing(self, queue: CallQueue, refresh: Refresh) -> None:
        await self._inbox.send((queue, refresh))

    async def _dispatch(self) -> None:
        async for message in self._mail:
            try:
                if isinstance(message, Call):
                    self._route(message)
                else:
                    self._apply_listing(*message)
            except Exception as error:
                failure = internal_failure(error)
                self.warn(None, failure.cause)
                if isinstance(message, Call):
                    message.end(Error(str(failure)))

    def _route(self, call: Call) -> None:
        if self.closed:
            call.end(Closed())
        self.router.route(call)

    def _apply_listing(self, queue: CallQueue, refresh: Refresh) -> None:
        server, actor = queue.config.name, self.actors.get(queue.config.name)
        outdated = refresh.done.is_set()  # its worker has ended
        refresh.done.set()
        # The catalog is the same for all clients, so a client's own process does not change it.
        if (items := refresh.items) is not None and not outdated and actor and actor.queue is queue:
            is_news = actor.state in COMING_UP or items != self.catalog.lists(server)[refresh.kind]
            if self.saves_catalogs and is_news:
                self._unsaved[actor] = None
            self._change(server, lambda: self.catalog.put(server, refresh.kind, items))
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
        actor = self.actors[server]
        return actor.first_start and not actor.known and trio.current_time() < self.startup_over

    async def _mark_end_of_startup(self) -> None:
        """Calls that were held for a slow server's sake go ahead without it."""
        with trio.move_on_at(self.startup_over):
            await self.until(lambda: self.closed or not any(map(self._is_awaited, self.actors)))
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
        try:
            self._save_ready()
            self.router.retry_held()
        except Exception as error:  # the held calls still have their deadlines
            self._broadcast.publish(Warned(server=None, message=internal_failure(error).cause))


def _is_same(old: ServerConfig, new: ServerConfig) -> bool:
    """Brought back, or renamed. The old process may hold a lock or a port."""
    return old.name == new.name or old.launch == new.launch


def _for_one_client(config: ServerConfig) -> ServerConfig:
    return attrs.evolve(config, start="eager", standby=False)
