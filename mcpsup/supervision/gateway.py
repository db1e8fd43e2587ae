"""The one way in, for the sidecar and the library alike. It runs in the caller's task."""

from collections.abc import Callable
from typing import Final

import trio

from mcpsup.catalog.shelf import Entry
from mcpsup.client.handshake import Greeting
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import CallFailed, Closed
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.call import Call
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.events import CallEnded
from mcpsup.supervision.lifecycle import COMING_UP, State
from mcpsup.supervision.status import ServerStatus
from mcpsup.supervision.streams import Broadcast

# How long after a list is known to be stale a listing waits for the new one. A server that is
# blocked in a call must not hold up the list of all the others.
_FRESHNESS_WAIT: Final = 1


class Gateway:
    def __init__(self, config: Config, dispatcher: Dispatcher, broadcast: Broadcast) -> None:
        self.config = config
        self.broadcast = broadcast
        self.watchers = dispatcher.watchers
        self.warn = dispatcher.warn
        self.submit = dispatcher.submit
        self._dispatcher = dispatcher
        self._startup_over = trio.current_time() + config.startup_wait

    async def call(self, call: Call) -> Json:
        await self.submit(call)
        return await self.outcome(call)

    async def outcome(self, call: Call) -> Json:
        """Wait for a call that has been submitted."""
        try:
            result = await call.wait()
        finally:
            self.broadcast.publish(
                CallEnded(
                    server=call.server,
                    method=call.method,
                    target=call.target,
                    outcome=call.verdict,
                    duration=trio.current_time() - call.created,
                    attempts=call.attempts,
                )
            )
        if not call.direct and "resultType" not in result:
            self._expose_uris(call, result)
        return result

    async def listing(self, kind: Kind, server: str | None = None) -> list[Entry]:
        await self.started(server)
        for round in [actor.use(kind) for actor in self._select(server)]:
            if round is not None:
                with trio.move_on_at(round.asked + _FRESHNESS_WAIT):
                    await round.done.wait()
        self.check_open()
        return self._dispatcher.catalog.entries(kind, server)

    async def started(self, server: str | None = None, *, deadline: float | None = None) -> None:
        """Wait for first starts, but not past the deadline or else `startupWait`."""
        actors = self._select(server)
        with trio.move_on_at(self._startup_over if deadline is None else deadline):
            await self.until(lambda: not any(actor.first_start for actor in actors))

    async def settled(self, server: str | None = None) -> None:
        """Wait until no server is starting or restarting."""
        actors = self._select(server)
        await self.until(lambda: not any(actor.state in COMING_UP for actor in actors))

    async def ready(self, server: str) -> None:
        """Wait for one server, and raise if it fails or is stopped instead."""
        [actor] = self._select(server)
        await self.settled(server)
        if actor.state is not State.READY:
            raise CallFailed("unavailable", server, actor.why_not_ready())

    async def until(self, condition: Callable[[], object]) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._dispatcher.until(lambda: self._dispatcher.closed or condition())
        self.check_open()

    async def refresh(self, server: str | None = None) -> None:
        if server is not None:
            await self.ready(server)
        rounds = [(one, round) for one in self._select(server) for round in one.refresh()]
        for actor, round in rounds:
            await round.done.wait()
            if round.error and server is not None:
                raise CallFailed("bad_reply", actor.config.name, round.error)

    def status(self) -> dict[str, ServerStatus]:
        return {name: actor.status() for name, actor in self._dispatcher.actors.items()}

    def greeting(self, server: str) -> Greeting | None:
        actor = self._dispatcher.actors.get(server)
        return actor.greeting if actor else None

    def configs(self) -> list[ServerConfig]:
        return [actor.config for actor in self._dispatcher.actors.values()]

    def add(self, config: ServerConfig) -> None:
        self.check_open()
        self._dispatcher.add(config)

    async def remove(self, server: str) -> None:
        [actor] = self._select(server)
        self._dispatcher.hide(server, hidden=True)
        actor.retire()
        await self.until(lambda: self._dispatcher.actors.get(server) is not actor)

    async def start(self, server: str, *, afresh: bool = False) -> None:
        [actor] = self._select(server)
        if afresh:
            actor.restart()
        else:
            actor.start()
        self._dispatcher.hide(server, hidden=actor.retired)
        await self.ready(server)

    async def stop(self, server: str) -> None:
        [actor] = self._select(server)
        self._dispatcher.hide(server, hidden=True)
        actor.stop()
        await self._dispatcher.until(lambda: actor.state is not State.STOPPING)

    def _select(self, server: str | None) -> list[Actor]:
        self.check_open()
        if server is None:
            return list(self._dispatcher.actors.values())
        return [self._dispatcher.router.actor(server)]

    def check_open(self) -> None:
        if self._dispatcher.closed:
            raise Closed

    def _expose_uris(self, call: Call, result: Json) -> None:
        """Make the URIs in a result lead back to the server that wrote them."""
        if call.method == "resources/read":
            for content in result["contents"]:
                if content.get("uri") == call.params["uri"]:
                    content["uri"] = call.target
        elif call.method == "tools/call" and call.server is not None:
            for block in result["content"]:
                if block["type"] == "resource_link":
                    link = self._dispatcher.catalog.resources.link
                    block["uri"] = link(call.server, block["uri"])
