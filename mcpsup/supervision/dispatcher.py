"""The task that owns the set of servers and the catalog."""

import os
from collections.abc import Callable
from pathlib import Path

import attrs
import trio

from mcpsup.catalog.cache import ResourceCache
from mcpsup.catalog.names import Naming
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import ConfigError
from mcpsup.observe.audit import Audit
from mcpsup.observe.events import Event, Warned
from mcpsup.observe.states import COMING_UP, TAKES_CALLS, State
from mcpsup.protocol.codec import Json
from mcpsup.supervision import catalog_store, commands, messages, reload
from mcpsup.supervision.actor import Actor, flush
from mcpsup.supervision.caller import Client
from mcpsup.supervision.changes import Changes
from mcpsup.supervision.context import Context
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.detached import DetachedProcesses
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.lifecycle.transitions import starts_when_stopped
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.mailbox import Mailbox
from mcpsup.supervision.own_roots import OwnRoots, as_roots
from mcpsup.supervision.retired import RetiredActors
from mcpsup.supervision.send_rules import SendRules, ServerPolicy
from mcpsup.supervision.start_limiter import StartLimiter
from mcpsup.supervision.table import ServerTable
from mcpsup.text import quoted
from mcpsup.transports.base import Failure, Launcher, internal_failure


@attrs.frozen
class _Asked:
    command: commands.Command
    answer: trio.MemorySendChannel[commands.Done | Exception]


@attrs.frozen
class _Listing:
    actor: Actor
    refresh: Refresh


@attrs.frozen
class _Changed:
    actor: Actor | None  # None at the end of `startupWait`


@attrs.frozen
class _LogLevelChanged:
    client: Client


@attrs.frozen
class _Behind:
    """Something that must not overtake the commands before it."""

    proceed: Callable[[], None]


class _Close:
    """Stop every server, and then end."""


_Mail = _Asked | _Behind | _Listing | _Changed | _LogLevelChanged | _Close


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
        self.table = table = ServerTable(config, folder, emit)
        self.changes = Changes()
        self.audit = Audit(nursery, self._warn)
        self._log_clients: dict[Client, None] = {}
        self.context = Context(
            launch=launch,
            emit=emit,
            policy=policy,
            rules=SendRules(table.catalog, table.configs, policy),
            cache=ResourceCache(config.resource_cache),
            deadlines=Deadlines(),
            start_limiter=StartLimiter(),
            detached=DetachedProcesses(lambda server, message: self._warn(message, server)),
            sole_client=sole_client,
            log_clients=self._log_clients.keys(),
        )
        self._nursery = nursery
        self._inbox = Mailbox[_Mail]()
        self._commands_ahead = 0  # in the inbox, with what waits behind them
        self._sizes: dict[Actor, int] = {}  # of every actor that runs
        self._retired = RetiredActors()
        self._roots = OwnRoots(None if config.roots is None else as_roots(config.roots, folder))
        self._added: dict[str, ServerConfig] = {}  # at run time, as they were given
        self._unsettled: list[Actor] = []  # since an earlier reload
        self._unsaved: set[Actor] = set()
        self._store = catalog_store.CatalogStore(self._warn)

    async def ask(self, command: commands.Command) -> commands.Done:
        """Returns when the command, and each actor's part of it, has been handled."""
        answer, answers = trio.open_memory_channel[commands.Done | Exception](1)
        self.table.check_open()
        self._commands_ahead += 1
        self._inbox.send(_Asked(command, answer))
        if isinstance(done := await answers.receive(), Exception):
            raise done
        await flush(done.actors)
        return done

    @property
    def has_commands(self) -> bool:
        """A command has been given, which the table does not show yet."""
        return self._commands_ahead > 0

    def after_commands(self, proceed: Callable[[], None]) -> None:
        """Have this called once the commands so far have been handled."""
        self._commands_ahead += 1
        self._inbox.send(_Behind(proceed))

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
                self._add(reload.placed(server, table.folder))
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
        self._inbox.send(_Changed(None))

    def _handle(self, mail: _Mail) -> None:
        try:
            match mail:
                case _Listing():
                    self._on_listing(mail.actor, mail.refresh)
                case _Changed():
                    self._on_change(mail.actor)
                case _Behind():
                    self._commands_ahead -= 1
                    mail.proceed()
                case _Asked():
                    self._commands_ahead -= 1
                    self._on_command(mail)
                case _LogLevelChanged():
                    self._on_log_level(mail.client)
                case _Close():
                    self._on_close()
        except Exception as error:
            self._warn(internal_failure(error).cause)

    # News.

    def _on_listing(self, actor: Actor, refresh: Refresh) -> None:
        is_current = not refresh.done.is_set() and self.table.actors.get(actor.name) is actor
        refresh.done.set()
        if is_current and (items := refresh.items) is not None:
            listed = self.table.catalog.lists(actor.name)[refresh.kind]
            if actor.state in COMING_UP or items != listed:
                self._unsaved.add(actor)
            self.table.put(actor.name, refresh.kind, items)
        self._on_change(actor)

    def _on_change(self, actor: Actor | None) -> None:
        if actor is not None and actor in self._sizes:
            self.table.count_children(actor.size - self._sizes[actor])
            self._sizes[actor] = actor.size
            self.table.startup.on_change(actor)
            self._save(actor)
            if actor.ended.is_set():
                del self._sizes[actor]
                self._retired.discard(actor)
        self.changes.announce(actor)

    def _save(self, actor: Actor) -> None:
        """Its lists are saved once it has come up with them."""
        table, name = self.table, actor.name
        if actor in self._unsaved and actor.state not in COMING_UP:
            self._unsaved.remove(actor)
            is_serving = actor.state is State.READY and table.actors.get(name) is actor
            if table.config.saved_catalog and is_serving and actor.known and not table.is_closed:
                self._store.save(table.configs[name], actor.known, table.catalog.lists(name))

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

    # Commands.

    def _on_command(self, asked: _Asked) -> None:
        try:
            self.table.check_open()
            asked.answer.send_nowait(self._perform(asked.command))
        except Exception as error:
            asked.answer.send_nowait(error)

    def _perform(self, command: commands.Command) -> commands.Done:
        table = self.table
        match command:
            case commands.AddServer(config):
                actor = self._add(reload.placed(config, table.folder))
                self._added[config.name] = config
            case commands.RemoveServer(server, drain):
                config = table.config_of(server)
                # A host may add and remove one for each of its users.
                if self._added.pop(server, None) and table.config.saved_catalog:
                    self._store.delete(config)
                actor = self._remove(server, events.Retire("running" if drain else "none"))
            case commands.Control(server, order):
                actor = table.actor(server)
                is_hidden = isinstance(order, events.Stop) or table.configs[server].is_off
                table.hide(server, hidden=is_hidden)
                actor.send(order)
            case commands.ReplaceRoots(roots, server):
                return commands.Done(self._set_roots(roots, server))
            case commands.Reload(config, folder):
                return self._reload(config, folder or table.folder)
        self.changes.announce(actor)
        return commands.Done([actor])

    def _add(self, config: ServerConfig) -> Actor:
        table = self.table
        if config.name in table.actors:
            raise ConfigError(f"there is already a server named {quoted(config.name)}")
        is_wanted = table.config.saved_catalog and not config.is_off and not config.problem
        known, lists = (is_wanted and catalog_store.load(config)) or (None, {})
        actor = Actor(
            config,
            self.context,
            known=known,
            roots=self._roots.of(config.name),
            predecessors=self._retired.predecessors(config),
            on_change=lambda actor: self._post(_Changed(actor)),
            on_listing=lambda actor, refresh: self._post(_Listing(actor, refresh)),
        )
        table.add(config, actor, lists)
        table.hide(config.name, hidden=actor.state not in TAKES_CALLS)
        table.startup.on_added(actor)
        self._sizes[actor] = 1
        table.count_children(1)
        self._nursery.start_soon(actor.run)
        return actor

    def _remove(self, server: str, retire: events.Retire) -> Actor:
        """Its name is free at once, though its actor has yet to end."""
        actor = self.table.actors[server]
        self._retired.add(actor, self.table.configs[server])
        self.table.remove(server)
        actor.send(retire)
        return actor

    def _reconfigure(self, config: ServerConfig) -> Actor:
        actor, old = self.table.actors[config.name], self.table.configs[config.name]
        self.context.cache.forget(config.name)
        self.table.reconfigure(config)
        if config.is_off or starts_when_stopped(old, config):
            self.table.hide(config.name, hidden=config.is_off)
        actor.send(messages.Reconfigure(config))
        return actor

    def _set_roots(self, roots: list[Json], server: str | None) -> list[Actor]:
        actors = self.table.select(server)
        self._roots.set(roots, server)
        for actor in actors:
            self.context.cache.forget(actor.name)
            actor.send(messages.SetRoots(roots))
        return actors

    def _reload(self, config: Config, folder: Path) -> commands.Done:
        table, old = self.table, self.table.config
        old_roots = as_roots(old.roots or (), table.folder)
        has_moved = os.path.realpath(folder) != os.path.realpath(table.folder)
        table.set_config(config, folder if has_moved else table.folder)
        self._added = {name: one for name, one in self._added.items() if name not in config.servers}
        roots = as_roots(config.roots or (), table.folder)
        with_new_roots = self._set_roots(roots, None) if roots != old_roots else []
        told = with_new_roots + self._apply_top_level(old, config)
        plan = reload.plan(
            table.configs,
            config,
            self._added,
            table.folder,
            has_moved=has_moved,
            obstacle=self._obstacle,
        )
        # With those of an earlier reload, since a file's watcher is quicker than whoever saved it.
        unsettled = [one for one in self._unsettled if one.has_mail or not one.is_settled]
        unsettled += [self._remove(server, events.Retire("all")) for server in plan.remove]
        for server in plan.apply:
            before = table.configs.get(server.name)
            actor = self._add(server) if before is None else self._reconfigure(server)
            (told if before and before.launch == server.launch else unsettled).append(actor)
        table.reorder(plan.order)
        for warning in config.warnings:
            if warning not in old.warnings:
                self._warn(warning)
        self.context.emit(plan.report)
        self.changes.announce(None)
        self._unsettled = list(dict.fromkeys(unsettled))
        return commands.Done(
            [*told, *self._unsettled], self._unsettled, with_new_roots, plan.report
        )

    def _apply_top_level(self, old: Config, new: Config) -> list[Actor]:
        """Returns the actors that were told of it."""
        self.audit.configure(new.audit_log)
        if new.resource_cache != old.resource_cache:
            self.context.cache.config = new.resource_cache
            for server in self.table.actors:
                self.context.cache.forget(server)
        if (naming := Naming(new.name_template, new.max_name_length)) == self.table.catalog.naming:
            return []
        self.table.rename(naming)
        for actor in self.table.actors.values():  # filters match exposed names too
            actor.send(messages.FiltersChanged())
        return list(self.table.actors.values())

    def _obstacle(self, config: ServerConfig) -> Failure | None:
        """Only a server that works has something to lose."""
        actor = self.table.actors[config.name]
        works = actor.known is not None and actor.state in TAKES_CALLS
        return self.context.launch.obstacle(config) if works else None

    def _post(self, mail: _Mail) -> None:
        self._inbox.send(mail)

    def _warn(self, message: str, server: str | None = None) -> None:
        self.context.emit(Warned(server=server, message=message))
