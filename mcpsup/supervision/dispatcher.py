"""The task that owns the set of servers and the catalog."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio
from msgspec import Struct

from mcpsup.catalog.resource_cache import ResourceCache
from mcpsup.config.model import Config
from mcpsup.observe.audit import Audit
from mcpsup.observe.events import Event, Warned
from mcpsup.observe.states import COMING_UP, State
from mcpsup.protocol.revisions import TEMPLATES
from mcpsup.supervision import catalog_store, commands, messages
from mcpsup.supervision.actor import Actor, Changed, CopyGone, Listing
from mcpsup.supervision.caller import Client
from mcpsup.supervision.change_notifier import ChangeNotifier
from mcpsup.supervision.command_order import CommandOrder, Pending
from mcpsup.supervision.context import Context
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.detached import DetachedProcesses
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.lists_per_copy import Copy
from mcpsup.supervision.live_connections import LiveConnections
from mcpsup.supervision.lock.locks import Locks
from mcpsup.supervision.mailbox import Mailbox
from mcpsup.supervision.send_rules import SendRules, ServerPolicy
from mcpsup.supervision.server_set import ServerSet
from mcpsup.supervision.start_limiter import StartLimiter
from mcpsup.supervision.table import ServerTable
from mcpsup.transports.base import Launcher, internal_failure


class _Asked(Struct, frozen=True):
    command: commands.Command
    answer: trio.MemorySendChannel[commands.Done | Exception]


class _LogLevelChanged(Struct, frozen=True):
    client: Client


class _ActorDone(Struct, frozen=True):
    """One actor has handled its part of this command."""

    pending: Pending


class _Close:
    """Stop every server, and then end."""


_Mail = _Asked | Pending | _ActorDone | Listing | CopyGone | Changed | _LogLevelChanged | _Close


class Dispatcher:
    """Starts and retires actors, and keeps the `ServerTable` that routing reads.

    Commands, listings and actors' changes come through its inbox. It awaits nothing else, so no
    server or client can hold it up. A call whose name is in the table does not pass through it.
    """

    def __init__(
        self,
        config: Config,
        folder: Path,
        sole_client: Client | None,
        launch: Launcher,
        policy: ServerPolicy,
        emit: Callable[[Event], None],
        nursery: trio.Nursery,
    ) -> None:
        locks = Locks(policy.lock, policy.has_control, self._warn)
        self.table = table = ServerTable(config, folder, emit, locks)
        self.changes = ChangeNotifier()
        self.audit = Audit(nursery, self._warn)
        self._log_clients: dict[Client, None] = {}
        self.context = Context(
            launch=launch,
            emit=emit,
            policy=policy,
            rules=SendRules(table.catalog, table.configs, policy, table.as_listed, locks),
            cache=ResourceCache(config.resource_cache),
            deadlines=Deadlines(),
            start_limiter=StartLimiter(),
            detached=DetachedProcesses(lambda server, message: self._warn(message, server)),
            connections=LiveConnections(),
            sole_client=sole_client,
            log_clients=self._log_clients.keys(),
            endpoint_clients={},
        )
        self._nursery = nursery
        self._inbox = Mailbox[_Mail]()
        self._order = CommandOrder()
        self._sizes: dict[Actor, int] = {}  # of every actor that runs
        self._unsaved: set[Actor] = set()
        self._store = catalog_store.CatalogStore(self._warn)
        self._servers = ServerSet(
            table, self.context, self._store, self.audit, self._inbox.send, self._launch
        )

    async def ask(self, command: commands.Command) -> commands.Done:
        """Returns when the command, and each actor's part of it, has been handled."""
        answer, answers = trio.open_memory_channel[commands.Done | Exception](1)
        self.table.check_open()
        self._order.expect()
        self._inbox.send(_Asked(command, answer))
        if isinstance(done := await answers.receive(), Exception):
            raise done
        return done

    @property
    def has_commands(self) -> bool:
        """A command has been given, and has not taken effect yet."""
        return self._order.expected > 0

    def after_commands(self, proceed: Callable[[], None]) -> None:
        """Have this called once the commands so far have taken effect."""
        self._order.expect()
        self._inbox.send(Pending(proceed))

    def note_log_level(self, client: Client) -> None:
        """A client has set a log level, or one that had set one has gone."""
        self._inbox.send(_LogLevelChanged(client))

    def close(self) -> None:
        self._inbox.send(_Close())

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Supervise the config's servers, until it is closed and they are gone."""
        context, table = self.context, self.table
        try:
            for warning in table.config.warnings:
                self._warn(warning)
            self.audit.configure(table.config.audit_log)
            for server in table.config.servers.values():
                self._servers.add(server)
            for service in (self._store.run, context.deadlines.run, context.detached.run):
                self._nursery.start_soon(service)
            self._nursery.start_soon(self._mark_end_of_startup)
            task_status.started()
            while self._sizes or not table.is_closed:
                await self._inbox.deliver(self._handle)
            self._inbox.close()
            await context.detached.close()
            await self._store.ended.wait()
            context.deadlines.close()
            await trio.lowlevel.checkpoint()  # calls that were cut off are recorded
        finally:
            self.audit.configure(None)

    async def _mark_end_of_startup(self) -> None:
        """Calls that were held for a slow server's sake then go ahead without it."""
        table = self.table
        with trio.move_on_at(table.startup.deadline):
            await self.changes.until(lambda: table.is_closed or not table.is_starting)
        self._inbox.send(Changed(None))

    def _handle(self, mail: _Mail) -> None:
        try:
            match mail:
                case Listing():
                    self._on_listing(mail.actor, mail.refresh, mail.copy)
                case CopyGone(actor, client) if self.table.actors.get(actor.name) is actor:
                    self.table.forget_lists(actor.name, client)
                case Changed():
                    self._on_change(mail.actor)
                case Pending():
                    self._order.join(mail)
                case _ActorDone():
                    self._order.on_actor_done(mail.pending)
                case _Asked():
                    self._on_command(mail)
                case _LogLevelChanged():
                    self._on_log_level(mail.client)
                case _Close():
                    self._on_close()
        except Exception as error:
            self._warn(internal_failure(error).cause)

    def _on_listing(self, actor: Actor, refresh: Refresh, copy: Copy) -> None:
        is_current = not refresh.done.is_set() and self.table.actors.get(actor.name) is actor
        refresh.done.set()
        if is_current and (items := refresh.items) is not None:
            listed = self.table.own_lists(actor.name)[refresh.kind]
            if actor.state in COMING_UP or (copy == "shared" and items != listed):
                self._unsaved.add(actor)
            elif refresh.is_announced and refresh.kind is not TEMPLATES:
                self.table.repeat_announcement(actor.name, refresh.kind)
            self.table.put(actor.name, refresh.kind, items, copy)
        self._on_change(actor)

    def _on_change(self, actor: Actor | None) -> None:
        if actor is not None and actor in self._sizes:
            self.table.count_children(actor.size - self._sizes[actor])
            self._sizes[actor] = actor.size
            self.table.on_change(actor)
            self._save(actor)
            if actor.ended.is_set():
                del self._sizes[actor]
                self._servers.on_ended(actor)
                if actor.name not in self.table.actors:  # not before, for the calls that it had
                    self.table.locks.forget(actor.name)
        self.changes.announce(actor)

    def _save(self, actor: Actor) -> None:
        """Its lists are saved once it has come up with them."""
        table, name = self.table, actor.name
        if actor in self._unsaved and actor.state not in COMING_UP:
            self._unsaved.remove(actor)
            is_serving = actor.state is State.READY and table.actors.get(name) is actor
            # Otherwise these are the lists of a launch that a reload is about to replace.
            is_current = is_serving and actor.launch == table.configs[name].launch
            if table.config.saved_catalog and is_current and actor.known and not table.is_closed:
                self._store.save(table.configs[name], actor.known, table.own_lists(name))

    def _on_log_level(self, client: Client) -> None:
        if client.is_gone:
            self._log_clients.pop(client, None)
        else:
            self._log_clients[client] = None
        for actor in self.table.actors.values():
            actor.send(messages.LogLevelsChanged())

    def _on_close(self) -> None:
        for actor in list(self._unsaved):
            self._save(actor)
        self.table.close()
        self._store.close()
        for actor in self._sizes:
            actor.send(events.Retire("none", is_closing=True))
        self.changes.announce(None)

    def _on_command(self, asked: _Asked) -> None:
        try:
            self.table.check_open()
            done = self._perform(asked.command)
        except Exception as error:
            self._order.join(Pending(partial(asked.answer.send_nowait, error)))
            return
        pending = Pending(partial(asked.answer.send_nowait, done), len(done.actors))
        self._order.join(pending)
        for actor in done.actors:
            actor.send(messages.Flush(partial(self._inbox.send, _ActorDone(pending))))
        is_reload = isinstance(asked.command, commands.Reload)
        for changed in [None] if is_reload else done.actors:
            self.changes.announce(changed)

    def _perform(self, command: commands.Command) -> commands.Done:
        if isinstance(command, commands.ReadLocks):
            return commands.Done(self._take_on_locks())
        try:
            return self._servers.perform(command)
        finally:
            if isinstance(command, commands.Reload):  # also if the config is broken
                self._take_on_locks()

    def _take_on_locks(self) -> list[Actor]:
        """Returns the actors whose pins have changed."""
        actors = self.table.read_locks()
        for actor in actors:
            actor.send(messages.FiltersChanged())
            if actor.state is State.IDLE and self.table.withheld(actor.name)[0]:
                actor.send(events.Wake(list_only=True))  # the pins may be newer than its list
        return actors

    def _launch(self, actor: Actor) -> None:
        self._sizes[actor] = 0
        self._on_change(actor)
        self._nursery.start_soon(actor.run)

    def _warn(self, message: str, server: str | None = None) -> None:
        self.context.emit(Warned(server=server, message=message))
