"""Starting local HTTP servers, one on each port, and keeping one whose session was lost."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

import trio

from mcpsup.config.model import ServerConfig
from mcpsup.text import quoted
from mcpsup.transports.base import LaunchFailed, ProcessGone, Receiver, Transport
from mcpsup.transports.local.launch import ProcessLauncher
from mcpsup.transports.local_http.guest import GuestTransport
from mcpsup.transports.local_http.port import Port
from mcpsup.transports.local_http.process import HttpProcess
from mcpsup.transports.local_http.server import LocalServer
from mcpsup.transports.local_http.transport import LocalHttpTransport
from mcpsup.transports.remote.connect import connect


class LocalHttpLauncher:
    """Gives each worker a new connection, and a new process unless the last one is well."""

    def __init__(self, local: ProcessLauncher, nursery: trio.Nursery) -> None:
        self._launch = ProcessLauncher(local.guardian, HttpProcess)
        self._nursery = nursery
        self._servers: dict[str, LocalServer] = {}  # by address

    def __call__(
        self, config: ServerConfig, receiver: Receiver, old_style: dict[str, str]
    ) -> AbstractAsyncContextManager[Transport]:
        return (self._join if config.is_guest else self._own)(config, receiver, old_style)

    @contextlib.asynccontextmanager
    async def _join(
        self, config: ServerConfig, receiver: Receiver, old_style: dict[str, str]
    ) -> AsyncIterator[Transport]:
        server = self._servers.get(Port(config.url).address)
        if server is None or server.config.name != config.name or not server.takes_guests:
            raise LaunchFailed(ProcessGone(cause="its process has ended"))
        transport = GuestTransport(server, receiver)
        with server.hosting_guest():
            async with connect(config, transport, old_style, guard=transport) as remote:
                transport.join(remote)
                yield transport

    @contextlib.asynccontextmanager
    async def _own(
        self, config: ServerConfig, receiver: Receiver, old_style: dict[str, str]
    ) -> AsyncIterator[Transport]:
        server = await self._server_for(config, receiver)
        transport = LocalHttpTransport(server, receiver)
        try:
            async with connect(config, transport, old_style, guard=transport) as remote:
                transport.join(remote)
                server.on_port_lost = remote.end
                yield transport
        finally:
            if transport.keeps_process:
                server.keep()
            else:
                server.kill()
                with trio.CancelScope(shield=True):
                    await server.ended.wait()

    def close(self) -> None:
        """Stop the processes that wait for a worker, since none will come."""
        for server in self._servers.values():
            if server.is_kept:
                server.stop()

    async def _server_for(self, config: ServerConfig, receiver: Receiver) -> LocalServer:
        new = LocalServer(config, receiver)
        while (old := self._servers.get(new.port.address)) and not old.ended.is_set():
            is_same = (old.config.name, old.config.launch) == (config.name, config.launch)
            if is_same and old.hand_to(receiver):
                return old
            if old.is_kept and old.config.name == config.name:
                await old.until_guests_have_left()
            if old.is_kept:
                old.stop()
            # A server that was renamed in a reload is about to stop.
            with trio.move_on_after(config.stop_timeout):
                await old.ended.wait()
            if not (old.is_stopping or old.ended.is_set()):
                raise LaunchFailed(new.port.taken_by(f"the server {quoted(old.config.name)}"))
        self._servers = {at: one for at, one in self._servers.items() if not one.ended.is_set()}
        self._servers[new.port.address] = new
        await new.start(self._launch, self._nursery)
        return new
