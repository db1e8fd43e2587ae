"""Carrying out the dispatcher's commands: adding, removing, controlling and reloading servers."""

import os
from collections.abc import Callable
from pathlib import Path

from mcpsup.catalog.names import Naming
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import ConfigError
from mcpsup.observe.audit import Audit
from mcpsup.observe.events import Warned
from mcpsup.observe.states import TAKES_CALLS
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS
from mcpsup.supervision import catalog_store, commands, messages, reload
from mcpsup.supervision.actor import Actor, Inbox
from mcpsup.supervision.context import Context
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.lifecycle.transitions import starts_when_stopped
from mcpsup.supervision.own_roots import OwnRoots, as_roots
from mcpsup.supervision.retired import RetiredActors
from mcpsup.supervision.table import ServerTable
from mcpsup.text import quoted
from mcpsup.transports.base import Failure, FetchesSecrets


class ServerSet:
    """Changes the table, and sends each actor its part. Only the dispatcher's task calls it."""

    def __init__(
        self,
        table: ServerTable,
        context: Context,
        store: catalog_store.CatalogStore,
        audit: Audit,
        inbox: Inbox,
        launch: Callable[[Actor], None],
    ) -> None:
        self._table = table
        self._context = context
        self._store = store
        self._audit = audit
        self._inbox = inbox
        self._launch = launch
        self._retired = RetiredActors()
        roots = table.config.roots
        self._roots = OwnRoots(None if roots is None else as_roots(roots, table.folder))
        self._added: dict[str, ServerConfig] = {}  # at run time, as they were given
        self._unsettled: list[Actor] = []  # since an earlier reload

    def on_ended(self, actor: Actor) -> None:
        self._retired.discard(actor)

    def perform(self, command: commands.ServerCommand) -> commands.Done:
        table = self._table
        match command:
            case commands.AddServer(read):
                actor = self.add(config := read(table.config))
                self._added[config.name] = config
            case commands.RemoveServer(server, drain):
                self._forget_secrets(config := table.config_of(server))
                # A host may add and remove one for each of its users.
                if self._added.pop(server, None) and table.config.saved_catalog:
                    self._store.delete(config)
                actor = self._remove(server, events.Retire("running" if drain else "none"))
            case commands.Control(server, order):
                actor = table.actor(server)
                is_hidden = isinstance(order, events.Stop) or table.configs[server].is_off
                table.hide(server, hidden=is_hidden)
                self._forget_secrets(table.configs[server])
                actor.send(order)
            case commands.ReplaceRoots(roots, server):
                return commands.Done(self._set_roots(roots, server))
            case commands.Reload(reread):
                new, folder = reread(table.config)
                return self._reload(new, folder or table.folder)
        return commands.Done([actor])

    def add(self, config: ServerConfig) -> Actor:
        table = self._table
        config = reload.placed(config, table.folder, table.config, table.locks.paths)
        if config.name in table.actors:
            raise ConfigError(f"there is already a server named {quoted(config.name)}")
        is_wanted = table.config.saved_catalog and not config.is_off and not config.problem
        known, lists = (is_wanted and catalog_store.load(config)) or (None, {})
        table.locks.assign(config)
        # The pins may be newer than these, and only the server can tell.
        if known and not table.locks.admits_all(config.name, known.instructions, lists[TOOLS]):
            known, lists = None, {}
        actor = Actor(
            config,
            self._context,
            known=known,
            roots=self._roots.of(config.name),
            predecessors=self._retired.predecessors(config),
            inbox=self._inbox,
        )
        table.add(config, actor, lists)
        table.hide(config.name, hidden=actor.state not in TAKES_CALLS)
        table.startup.on_added(actor)
        self._launch(actor)
        return actor

    def _forget_secrets(self, config: ServerConfig) -> None:
        """After a user's command, and so not for a crash or a watched file."""
        if config.secrets and isinstance(launcher := self._context.launch, FetchesSecrets):
            launcher.forget_secrets(config)

    def _remove(self, server: str, retire: events.Retire) -> Actor:
        """Its name is free at once, though its actor has yet to end."""
        actor = self._table.actors[server]
        self._retired.add(actor, self._table.configs[server])
        self._table.remove(server)
        self._roots.forget(server)
        self._context.cache.forget(server)
        actor.send(retire)
        return actor

    def _reconfigure(self, config: ServerConfig, *, has_moved: bool) -> Actor:
        actor, old = self._table.actors[config.name], self._table.configs[config.name]
        self._context.cache.forget(config.name)
        self._table.reconfigure(config)
        if config.is_off or starts_when_stopped(old, config):
            self._table.hide(config.name, hidden=config.is_off)
        may_overlap = not (has_moved or reload.has_new_sandbox(old, config))
        actor.send(messages.Reconfigure(config, may_overlap=may_overlap))
        return actor

    def _set_roots(self, roots: list[Json], server: str | None) -> list[Actor]:
        actors = self._table.select(server)
        self._roots.set(roots, server)
        for actor in actors:
            self._context.cache.forget(actor.name)
            actor.send(messages.SetRoots(roots))
        return actors

    def _reload(self, config: Config, folder: Path) -> commands.Done:
        table, old = self._table, self._table.config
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
            locks=table.locks.paths,
            has_moved=has_moved,
            obstacle=self._obstacle,
        )
        # With those of an earlier reload, since a file's watcher is quicker than whoever saved it.
        unsettled = [one for one in self._unsettled if one.has_mail or not one.is_settled]
        unsettled += [self._remove(server, events.Retire("all")) for server in plan.remove]
        for server in plan.apply:
            before = table.configs.get(server.name)
            actor = (
                self.add(server)
                if before is None
                else self._reconfigure(server, has_moved=has_moved)
            )
            (told if before and before.launch == server.launch else unsettled).append(actor)
        table.reorder(plan.order)
        for warning in config.warnings:
            if warning not in old.warnings:
                self._context.emit(Warned(server=None, message=warning))
        self._context.emit(plan.report)
        self._unsettled = list(dict.fromkeys(unsettled))
        return commands.Done(
            [*told, *self._unsettled], self._unsettled, with_new_roots, plan.report
        )

    def _apply_top_level(self, old: Config, new: Config) -> list[Actor]:
        """Returns the actors that were told of it."""
        self._audit.configure(new.audit_log)
        if new.resource_cache != old.resource_cache:
            self._context.cache.config = new.resource_cache
            for server in self._table.actors:
                self._context.cache.forget(server)
        if (naming := Naming.of(new)) == self._table.catalog.naming:
            return []
        self._table.rename(naming)
        for actor in self._table.actors.values():  # filters match exposed names too
            actor.send(messages.FiltersChanged())
        return list(self._table.actors.values())

    def _obstacle(self, config: ServerConfig) -> Failure | None:
        """Why a new entry cannot start. Asked only of a working server, which is then kept."""
        actor = self._table.actors[config.name]
        works = actor.known is not None and actor.state in TAKES_CALLS
        return self._context.launch.obstacle(config) if works else None
