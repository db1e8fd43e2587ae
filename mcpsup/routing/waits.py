"""Waiting for servers to start or settle. Each wait raises `Closed` if the supervisor closes."""

from collections.abc import Callable, Iterable
from typing import Final

import trio

from mcpsup.errors import CallFailed, FailureKind
from mcpsup.observe.states import AVAILABLE, COMING_UP, State
from mcpsup.protocol.revisions import Era
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.messages import Flush, Meet

# After this, what a server said in its last run will do for one that is slow to start.
_PATIENCE_IF_KNOWN: Final = 1


class Waits:
    """Waits for one `server` to start or become ready, or with None for all."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._table = dispatcher.table
        self._changes = dispatcher.changes

    async def for_commands(self) -> None:
        """Until those that were given before this have taken effect."""
        if self._dispatcher.has_commands:
            self._dispatcher.after_commands((done := trio.Event()).set)
            await done.wait()
        self._table.check_open()

    async def select(self, server: str | None) -> list[Actor]:
        await self.for_commands()
        return self._table.select(server)

    async def until(self, condition: Callable[[], object], actor: Actor | None = None) -> None:
        """The condition is tried after each change of `actor`, or without one of any."""
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._changes.until(lambda: self._table.is_closed or condition(), actor)
        self._table.check_open()

    async def until_each(self, actors: Iterable[Actor], is_done: Callable[[Actor], object]) -> None:
        """Until it is true of all at once."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._table.check_open()
        every = list(actors)
        while behind := [actor for actor in every if not is_done(actor)]:
            for actor in behind:
                await self.until(lambda: is_done(actor), actor)  # noqa: B023 - it is used at once

    async def started(self, server: str | None = None, *, deadline: float | None = None) -> None:
        """For first starts, but not past the deadline or else `startupWait`."""
        actors, startup = await self.select(server), self._table.startup
        with trio.move_on_at(startup.deadline if deadline is None else deadline):
            await self.until_each(actors, lambda actor: not startup.is_pending(actor))

    async def greeted(self, server: str | None = None) -> None:
        """For handshakes only: a server may not list until the client has answered it."""
        await self._news(
            server, lambda one: one.server_info is not one.known or not one.is_first_start
        )

    async def opened_for(self, era: Era, server: str | None, *, with_lists: bool) -> None:
        """Until the servers have made their handshakes in a client's era, as far as they can."""
        actors = await self.select(server)
        for actor in actors:
            if not actor.has_met(era):
                actor.send(Meet(era))
        for actor in actors:
            if actor.has_mail:
                actor.send(Flush((handled := trio.Event()).set))
                await handled.wait()
        # Whether a shared server speaks the modern era too is known only when it is ready.
        is_shared = self._dispatcher.context.sole_client is None
        is_ready_needed = with_lists or (is_shared and era == "modern")
        await (self.listed(server) if is_ready_needed else self.greeted(server))
        with_lists |= is_shared  # whose servers ask no client for roots before they list
        with trio.move_on_after(self._table.config.startup_wait):
            await self.until_each(
                actors, lambda actor: not actor.is_opening_for(era, with_lists=with_lists)
            )

    async def listed(self, server: str | None = None) -> None:
        await self._news(server, lambda actor: not actor.is_first_start)

    async def settled(self, server: str | None = None) -> None:
        """Until none is starting or restarting."""
        await self.until_each(await self.select(server), lambda one: one.state not in COMING_UP)

    async def ready(self, server: str) -> None:
        """Raises if the server fails or is stopped instead."""
        [actor] = await self.select(server)
        await self.settled(server)
        if actor.state not in AVAILABLE:
            kind: FailureKind = "needs_auth" if actor.state is State.NEEDS_AUTH else "unavailable"
            raise CallFailed(kind, server, actor.why_not_ready())

    async def _news(self, server: str | None, has_come: Callable[[Actor], bool]) -> None:
        actors, startup = await self.select(server), self._table.startup
        with trio.move_on_at(startup.deadline):
            with trio.move_on_at(startup.began + _PATIENCE_IF_KNOWN):
                await self.until_each(actors, has_come)
            await self.until_each(actors, lambda actor: has_come(actor) or actor.known)
