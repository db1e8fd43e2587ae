"""The daemon that `connect` starts. Each client hands it the ends of two pipes."""

import contextlib
import math
import os
import secrets
import socket
from collections.abc import Iterator, Mapping
from typing import Final

import attrs
import trio

from mcpsup.config.discovery import reread
from mcpsup.config.model import Config
from mcpsup.control import sharing, sockets
from mcpsup.control.instance import Instance
from mcpsup.control.sharing import AGAIN, SHUTDOWN, WELCOME
from mcpsup.nurseries import open_plain_nursery
from mcpsup.sidecar.session import Session
from mcpsup.sidecar.stdio import Line
from mcpsup.sidecar.view import View
from mcpsup.supervision.clients import Client
from mcpsup.supervision.streams import Broadcast

_FIRST_CLIENT: Final = 5
_LAST_ANSWERS: Final = 0.1


@attrs.define(eq=False)
class _Guest:
    stream: trio.SocketStream
    environment: Mapping[str, str] | None = None  # once it is welcome
    reading: trio.CancelScope = attrs.Factory(trio.CancelScope)


class Daemon:
    def __init__(self, config: Config, stop: trio.CancelScope, linger: float) -> None:
        self._config = config
        self._names = sharing.relevant_names(config)
        self._stop = stop
        self._linger = linger
        self._guests: set[_Guest] = set()

    async def run(self, lock: int) -> None:
        """`lock` keeps clients from starting a second daemon until this one listens."""
        name = f"{sharing.family_of(self._config)}-{secrets.token_hex(4)}.shared"
        instance = Instance(self._config, Broadcast(), "shared", self._shut_down, self._read)
        async with open_plain_nursery() as nursery:
            async with instance.open(None) as gateway:
                view = View(gateway, marks_repeatable=True)
                with sockets.listening(sockets.make_folder() / name) as listener, self._stop:
                    os.close(lock)
                    self._stop.deadline = trio.current_time() + max(self._linger, _FIRST_CLIENT)
                    while True:
                        nursery.start_soon(
                            self._serve, view, _Guest(await sockets.accept(listener))
                        )
                # What is still in the pipes goes to the next daemon.
                for guest in self._guests:
                    guest.reading.cancel()
            await trio.sleep(_LAST_ANSWERS)
            nursery.cancel_scope.cancel()

    def _shut_down(self) -> None:
        for guest in self._guests:
            _tell(guest, SHUTDOWN)
        self._stop.cancel()

    def _read(self, config: Config) -> Config:
        """Clients that differ in a variable which has come to matter must find another daemon."""
        names = sharing.relevant_names(config := reread(config))
        # The old ones still count, since a broken entry goes on as it was.
        self._names = None if names is None or self._names is None else names | self._names
        for guest in self._guests:
            if not sharing.agree(guest.environment or {}, os.environ, self._names):
                guest.reading.cancel()
        return config

    async def _serve(self, view: View, guest: _Guest) -> None:
        with contextlib.ExitStack() as stack:
            link = stack.enter_context(guest.stream.socket)
            await trio.lowlevel.wait_readable(link)
            try:
                with socket.socket(fileno=os.dup(link.fileno())) as plain:
                    greeting, fds, _, _ = socket.recv_fds(plain, 1, 2)
            except OSError:
                return
            for fd in fds:
                stack.callback(os.close, fd)
            guest.environment = await sockets.Channel(guest.stream).receive()
            if len(fds) != 2 or self._stop.cancel_called or guest.environment is None:
                return
            if sharing.agree(guest.environment, os.environ, self._names):
                stack.enter_context(self._hosting(guest))
                await _converse(view, Client(revived=greeting == AGAIN), Line(*fds), guest.reading)

    @contextlib.contextmanager
    def _hosting(self, guest: _Guest) -> Iterator[None]:
        self._guests.add(guest)
        self._stop.deadline = math.inf
        _tell(guest, WELCOME)
        try:
            yield
        finally:
            self._guests.remove(guest)
            if not self._guests:
                self._stop.deadline = trio.current_time() + self._linger


def _tell(guest: _Guest, word: bytes) -> None:
    with contextlib.suppress(OSError):
        os.write(guest.stream.socket.fileno(), word)


async def _converse(view: View, client: Client, line: Line, reading: trio.CancelScope) -> None:
    async with trio.open_nursery() as nursery:
        session = Session(view, client, line.send, nursery)
        with contextlib.closing(session):
            nursery.start_soon(line.write, nursery.cancel_scope)
            with reading:
                await line.read(session, view.gateway.config.max_request_size)
            if reading.cancelled_caught:
                await session.drained()
                await line.drained()
        nursery.cancel_scope.cancel()
