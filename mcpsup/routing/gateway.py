"""The one way into the core, for the sidecar and the library alike."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from mcpsup.config.model import Config
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.events import Warned
from mcpsup.observe.streams import Broadcast
from mcpsup.platform import open_files
from mcpsup.routing.lists import Lists
from mcpsup.routing.router import Router
from mcpsup.routing.server_commands import ServerCommands
from mcpsup.routing.waits import Waits
from mcpsup.routing.watched_servers import WatchedServers
from mcpsup.supervision.caller import Client
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.send_rules import ServerPolicy
from mcpsup.transports.base import Launcher

if TYPE_CHECKING:
    from mcpsup.supervision.trace.tracer import Tracer
    from mcpsup.telemetry.client_requests import ClientSpans


class Gateway:
    """The core's API: calls, lists, commands, waits and client updates."""

    def __init__(self, dispatcher: Dispatcher, broadcast: Broadcast) -> None:
        context = dispatcher.context
        self.broadcast = broadcast  # of events
        self.is_shared = context.sole_client is None  # by any number of clients
        self.servers = dispatcher.table  # their configs and states, to read
        self.catalog = dispatcher.table.catalog  # what they offer, to read
        self.waits = Waits(dispatcher)
        self.lists = Lists(self.servers, context.cache, self.waits)
        self.calls = Router(dispatcher, broadcast)
        self.clients = self.calls.clients
        self.client_spans: ClientSpans | None = None  # if a sidecar exports spans
        self.commands = ServerCommands(dispatcher, dispatcher.changes, context.detached, self.waits)
        self._context = context
        self._tracer: Tracer | None = None

    @property
    def tracer(self) -> "Tracer":
        """It is loaded on first use, since most supervisors are never traced."""
        if self._tracer is None:
            from mcpsup.supervision.trace.tracer import Tracer

            self._tracer = Tracer(self.servers, self._context)
            self.broadcast.on_close.append(self._tracer.close)
        return self._tracer

    def warn(self, server: str | None, message: str) -> None:
        self.broadcast.publish(Warned(server=server, message=message))


OpenLauncher = Callable[[], AbstractAsyncContextManager[Launcher]]
OpenGateway = Callable[[Client | None], AbstractAsyncContextManager[Gateway]]


def open_real_launcher() -> AbstractAsyncContextManager[Launcher]:
    open_files.raise_low_limit()
    from mcpsup.transports.launcher import open_launcher

    return open_launcher()


@asynccontextmanager
async def open_gateway(
    config: Config,
    client: Client | None,
    broadcast: Broadcast,
    project_dir: Path | None = None,
    open_launcher: OpenLauncher = open_real_launcher,
    policy: ServerPolicy | None = None,
) -> AsyncIterator[Gateway]:
    """Supervise the config's servers for the length of the block, for one client or for many."""
    folder = (project_dir or config.project_dir or Path()).absolute()
    # Not `nursery.start`: cancelled while it waits, that would wait for ever for the shielded task.
    opened, opening = trio.open_memory_channel[Gateway](1)
    leaving = trio.Event()

    async def supervise(launch: Launcher, nursery: trio.Nursery) -> None:
        dispatcher = Dispatcher(
            config, folder, client, launch, policy or ServerPolicy(), broadcast.publish, nursery
        )
        gateway = Gateway(dispatcher, broadcast)
        dispatcher.changes.listen(
            WatchedServers(gateway.servers, broadcast.publish, nursery).on_change
        )
        await nursery.start(dispatcher.run)
        nursery.start_soon(gateway.calls.run)
        opened.send_nowait(gateway)
        await leaving.wait()
        dispatcher.close()

    async def shielded() -> None:
        # So that servers get their orderly stop when the host is cancelled too.
        # Every step of that stop has a time limit.
        with trio.CancelScope(shield=True):
            try:
                async with open_launcher() as launch, open_plain_nursery() as nursery:
                    await supervise(launch, nursery)
            finally:
                broadcast.close()

    async with open_plain_nursery() as outer:
        outer.start_soon(shielded)
        try:
            yield await opening.receive()
        finally:
            leaving.set()
