"""The nursery that holds the dispatcher and every actor, and its orderly end."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import trio

from mcpsup.config.model import Config
from mcpsup.errors import Error
from mcpsup.nurseries import open_plain_nursery
from mcpsup.supervision.audit import Audit
from mcpsup.supervision.clients import Audience, Client, as_roots
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.gateway import Gateway
from mcpsup.supervision.streams import Broadcast
from mcpsup.transports.base import Launcher

OpenLauncher = Callable[[Path], AbstractAsyncContextManager[Launcher]]


def _open_real_launcher(project_dir: Path) -> AbstractAsyncContextManager[Launcher]:
    if sys.platform == "win32":
        raise Error("mcpsup does not support Windows. Run it under WSL.")
    from mcpsup.transports.launcher import open_launcher

    return open_launcher(project_dir)


@contextmanager
def _auditing(gateway: Gateway, nursery: trio.Nursery) -> Iterator[None]:
    if gateway.config.audit_log is not None:
        gateway.audit = Audit(gateway.config.audit_log, partial(gateway.warn, None))
        nursery.start_soon(gateway.audit.file.run)
    try:
        yield
    finally:
        if gateway.audit is not None:
            gateway.audit.file.close()


@asynccontextmanager
async def open_gateway(
    config: Config,
    client: Client | None,
    broadcast: Broadcast,
    project_dir: Path | None = None,
    open_launcher: OpenLauncher = _open_real_launcher,
) -> AsyncIterator[Gateway]:
    """Supervise the config's servers for the length of the block, for one client or for many."""
    folder = (project_dir or Path()).absolute()
    audience = Audience(client, None if config.roots is None else as_roots(config.roots, folder))
    # Not `nursery.start`: cancelled while it waits, that would wait for ever for the shielded task.
    opened, opening = trio.open_memory_channel[Gateway](1)
    leaving = trio.Event()

    async def supervise() -> None:
        # Shielded, so that servers get their orderly stop when the host is cancelled too.
        # Every step of that stop has a time limit.
        with trio.CancelScope(shield=True):
            try:
                async with open_launcher(folder) as launch, open_plain_nursery() as nursery:
                    dispatcher = Dispatcher(config, launch, audience, broadcast, nursery)
                    for warning in config.warnings:
                        dispatcher.warn(None, warning)
                    for server in config.servers.values():
                        dispatcher.add(server)
                    gateway = Gateway(config, dispatcher, broadcast, folder)
                    with _auditing(gateway, nursery):
                        opened.send_nowait(gateway)
                        await leaving.wait()
                        await dispatcher.close()
                        await trio.lowlevel.checkpoint()  # calls that it has cut off are recorded
            finally:
                broadcast.close()

    async with open_plain_nursery() as outer:
        outer.start_soon(supervise)
        try:
            yield await opening.receive()
        finally:
            leaving.set()
