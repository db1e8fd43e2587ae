"""A further connection to a local HTTP server, which never starts or ends its process."""

import attrs

from mcpsup.transports.base import Failure, ProcessGone, Receiver
from mcpsup.transports.local.stdio import within
from mcpsup.transports.local_http.server import LocalServer
from mcpsup.transports.local_http.transport import LocalHttpTransport
from mcpsup.transports.remote.base import STOPPED


class GuestTransport(LocalHttpTransport):
    """Checks its connections as the owner's transport does, and leaves the process to that."""

    def __init__(self, server: LocalServer, receiver: Receiver) -> None:
        super().__init__(server, receiver)
        self.pid = None
        self.keeps_process = True
        self._listening.set()  # the owner has traced the listeners, and no others are trusted

    async def _await_port(self) -> None:
        pass

    async def _await_cut_off(self) -> None:
        await self._cut_off.wait()
        self._remote.end(attrs.evolve(STOPPED))  # a copy, so that it takes no leave

    async def _conclude(self, ending: Failure) -> Failure:
        server, exited = self._server, self._process.exited
        if self._is_stopped and not exited.is_set():
            return ending
        if await within(await self._time_to_exit(), exited) or server.is_stopping:
            return ProcessGone(cause=(await server.how_it_ended()).cause)
        self._pass_on_all()
        if await self._port.is_ours():
            return ending
        server.on_port_lost(ending)
        return ProcessGone(cause=f"it no longer has {self._port.address}")
