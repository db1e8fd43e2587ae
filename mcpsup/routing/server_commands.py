"""Giving the dispatcher a command, and waiting until it has taken effect."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import CallFailed
from mcpsup.observe.events import ConfigReloaded
from mcpsup.observe.states import COMING_UP, State
from mcpsup.protocol.codec import Json
from mcpsup.routing.waits import Waits
from mcpsup.supervision import commands
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.change_notifier import ChangeNotifier
from mcpsup.supervision.detached import DetachedProcesses
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.lifecycle import events


class ServerCommands(Struct, frozen=True):
    """Adds, removes, starts, stops and reloads servers.

    A caller that is cancelled stops waiting, but its command is still carried out.
    With `now`, a server's running calls are cut off, and otherwise they finish first.
    """

    _dispatcher: Dispatcher
    _changes: ChangeNotifier
    _detached: DetachedProcesses
    _waits: Waits

    async def add(self, read: Callable[[Config], ServerConfig]) -> None:
        """`read` gets the config then in force. This does not wait for the server to start."""
        await self._dispatcher.ask(commands.AddServer(read))

    async def remove(self, server: str, *, now: bool = False) -> None:
        done = await self._dispatcher.ask(commands.RemoveServer(server, drain=not now))
        await self._waits.until_each(done.actors, lambda actor: actor.ended.is_set())

    async def start(self, server: str) -> None:
        await self._bring_up(commands.Control(server, events.Start()))

    async def restart(self, server: str, *, now: bool = False) -> None:
        actor = await self._bring_up(commands.Control(server, events.Restart(drain=not now)))
        if (failure := actor.failed_replacement) is not None:
            why = f"it goes on as it was, since its replacement {failure}"
            raise CallFailed("unavailable", server, why)

    async def stop(self, server: str, *, now: bool = False) -> None:
        done = await self._dispatcher.ask(commands.Control(server, events.Stop(drain=not now)))
        [actor] = done.actors
        await self._changes.until(lambda: State.STOPPING not in actor.states, actor)
        await self._detached.search()

    async def reload(
        self, read: Callable[[Config], tuple[Config, Path | None]], *, wait: bool = True
    ) -> ConfigReloaded:
        """`read` gets the config then in force, and gives the new one and perhaps another folder.

        With `wait`, this returns when the servers that it starts and stops have done so.
        """
        done = await self._dispatcher.ask(commands.Reload(read))
        if wait:
            await self._waits.until_each(done.unsettled, lambda actor: actor.is_settled)
            for actor in done.with_new_roots:
                await actor.until_roots_apply()
        assert done.report is not None
        return done.report

    async def read_locks(self) -> None:
        await self._dispatcher.ask(commands.ReadLocks())

    async def set_roots(self, roots: list[Json], server: str | None = None) -> None:
        """Replace the config's roots, for all servers or for one, and wait until they have them."""
        for actor in (await self._dispatcher.ask(commands.ReplaceRoots(roots, server))).actors:
            await actor.until_roots_apply()

    async def _bring_up(self, command: commands.Control) -> Actor:
        [actor] = (await self._dispatcher.ask(command)).actors
        await self._waits.until(lambda: actor.states.isdisjoint(COMING_UP), actor)
        await self._waits.ready(command.server)
        return actor
