"""Keeping one task for each server that has `watch`, as servers come, change and go."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from mcpsup.observe.events import Event
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.table import ServerTable

if TYPE_CHECKING:
    from mcpsup.routing.source_watch import SourceWatch


class WatchedServers:
    """The dispatcher calls `on_change`. Without a `watch`, nothing is imported or started."""

    def __init__(
        self, table: ServerTable, emit: Callable[[Event], None], nursery: trio.Nursery
    ) -> None:
        self._table = table
        self._emit = emit
        self._nursery = nursery
        self._watches: dict[str, tuple[object, SourceWatch]] = {}

    def on_change(self, actor: Actor | None) -> None:
        for name in [actor.name] if actor else {*self._table.configs, *self._watches}:
            self._update(name)

    def _update(self, name: str) -> None:
        table, wanted = self._table, None
        config = table.configs.get(name)
        if config and config.watch and not (config.is_off or table.is_closed):
            wanted = table.actors[name], config.watch, config.cwd, table.folder
        if name in self._watches:
            was, watch = self._watches[name]
            if was == wanted:
                watch.on_server_change()
                return
            watch.stop()
            del self._watches[name]
        if wanted:
            from mcpsup.routing.source_watch import SourceWatch

            watch = SourceWatch(table, name, self._emit)
            self._watches[name] = wanted, watch
            self._nursery.start_soon(watch.run)
