"""The nursery that holds the dispatcher and every actor, and its orderly end."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from mcpsup.config.model import Config
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.audit import Audit
from mcpsup.observe.streams import Broadcast
from mcpsup.platform import own_process
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.call import Client
from mcpsup.supervision.clients import ClientRegistry, as_roots
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.transports.base import Launcher

OpenLauncher = Callable[[], AbstractAsyncContextManager[Launcher]]

OpenGateway = Callable[[Client | None], AbstractAsyncContextManager[Gateway]]


def open_real_launcher() -> AbstractAsyncContextManager[Launcher]:
    own_process.check_supported()
    from mcpsup.transports.launcher import open_launcher

    return open_launcher()


@asynccontextmanager
async def open_gateway(
    config: Config,
    client: Client | None,
    broadcast: Broadcast,
    project_dir: Path | None = None,
    open_launcher: OpenLauncher = open_real_launcher,
) -> AsyncIterator[Gateway]:
    """Supervise the config's servers for the length of the block, for one client or for many."""
    folder = (project_dir or config.project_dir or Path()).absolute()
    clients = ClientRegistry(
        client, None if config.roots is None else as_roots(config.roots, folder)
    )
    # Not `nursery.start`: cancelled while it waits, that would wait for ever for the shielded task.
    opened, opening = trio.open_memory_channel[Gateway](1)
    leaving = trio.Event()

    async def supervise() -> None:
        # Shielded, so that servers get their orderly stop when the host is cancelled too.
        # Every step of that stop has a time limit.
        with trio.CancelScope(shield=True):
            try:
                async with open_launcher() as launch, open_plain_nursery() as nursery:
                    dispatcher = Dispatcher(config, launch, clients, broadcast, nursery)
                    for warning in config.warnings:
                        dispatcher.warn(None, warning)
                    audit = Audit(nursery, partial(dispatcher.warn, None))
                    gateway = Gateway(config, dispatcher, broadcast, folder, audit)
                    try:
                        audit.configure(config.audit_log)
                        for server in config.servers.values():
                            gateway.add(server)
                        opened.send_nowait(gateway)
                        await leaving.wait()
                        await dispatcher.close()
                        await trio.lowlevel.checkpoint()  # calls that it has cut off are recorded
                    finally:
                        audit.configure(None)
            finally:
                broadcast.close()

    async with open_plain_nursery() as outer:
        outer.start_soon(supervise)
        try:
            yield await opening.receive()
        finally:
            leaving.set()
