"""The daemon that `connect` starts. Each client hands it the ends of two pipes."""

import contextlib
import math
import os
import socket
from typing import Final

import trio

from mcpsup.config.discovery import reread
from mcpsup.config.model import Config
from mcpsup.control import sharing, sockets
from mcpsup.control.instance import Instance
from mcpsup.control.sharing import AGAIN, SHUTDOWN
from mcpsup.errors import ConfigError
from mcpsup.nurseries import open_plain_nursery
from mcpsup.sidecar.session import Session
from mcpsup.sidecar.stdio import Line
from mcpsup.sidecar.view import View
from mcpsup.supervision.clients import Client
from mcpsup.supervision.streams import Broadcast

_FIRST_CLIENT: Final = 5
_LAST_ANSWERS: Final = 0.1


class Daemon:
    def __init__(self, config: Config, stop: trio.CancelScope, linger: float) -> None:
        self._config = config
        self._key = sharing.share_key(config)
        self._stop = stop
        self._linger = linger
        self._clients: dict[trio.SocketStream, trio.CancelScope] = {}  # and the reading from each

    async def run(self) -> None:
        instance = Instance(self._config, Broadcast(), "shared", self._shut_down, self._read)
        async with open_plain_nursery() as nursery:
            async with instance.open(None) as gateway:
                view = View(gateway, marks_repeatable=True)
                with sockets.listening(sharing.address(self._key)) as listener, self._stop:
                    self._stop.deadline = trio.current_time() + max(self._linger, _FIRST_CLIENT)
                    while True:
                        stream = await sockets.accept(listener)
                        self._clients[stream] = trio.CancelScope()
                        self._set_timer()
                        nursery.start_soon(self._serve, view, stream)
                # What is still in the pipes goes to the next daemon.
                for reading in self._clients.values():
                    reading.cancel()
            await trio.sleep(_LAST_ANSWERS)
            nursery.cancel_scope.cancel()

    def _set_timer(self) -> None:
        self._stop.deadline = math.inf if self._clients else trio.current_time() + self._linger

    def _shut_down(self) -> None:
        for stream in self._clients:
            with contextlib.suppress(OSError):
                os.write(stream.socket.fileno(), SHUTDOWN)
        self._stop.cancel()

    def _read(self, config: Config) -> Config:
        if sharing.share_key(config := reread(config)) != self._key:
            # Our clients may differ in those variables. Each moves to the daemon for its own.
            self._linger = 0
            self._set_timer()
            raise ConfigError("it now uses other variables, so clients move to a new daemon")
        return config

    async def _serve(self, view: View, stream: trio.SocketStream) -> None:
        fds: list[int] = []
        try:
            await trio.lowlevel.wait_readable(stream.socket)
            with (
                contextlib.suppress(OSError),
                socket.socket(fileno=os.dup(stream.socket.fileno())) as plain,
            ):
                greeting, fds, _, _ = socket.recv_fds(plain, 1, 2)
            if len(fds) == 2:
                client = Client(revived=greeting == AGAIN)
                await _converse(view, client, Line(*fds), self._clients[stream])
        finally:
            for fd in fds:
                os.close(fd)
            stream.socket.close()
            del self._clients[stream]
            self._set_timer()


async def _converse(view: View, client: Client, line: Line, reading: trio.CancelScope) -> None:
    async with trio.open_nursery() as nursery:
        session = Session(view, client, line.send, nursery)
        with contextlib.closing(session):
            nursery.start_soon(line.write, nursery.cancel_scope)
            with reading:
                await line.read(session, view.gateway.config.max_request_size)
            if reading.cancelled_caught:
                await trio.sleep_forever()
        nursery.cancel_scope.cancel()
