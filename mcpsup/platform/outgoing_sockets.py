"""Keeping the sockets that trio makes for our connections out of a host's forked children.

A copy in a child would keep the server from seeing the connection end. Neither httpx nor trio
shows a socket before it has connected, which can take seconds, so trio's socket factory lists it.
That factory serves a whole `trio.run`, which may be the host's. Its sockets are made as before.
"""

import contextlib
import socket
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Final

import trio

from mcpsup.platform import forks

_is_ours: Final = ContextVar("mcpsup.is_connecting", default=False)


class _Factory(trio.abc.SocketFactory):
    def __init__(self, hosts_own: trio.abc.SocketFactory | None) -> None:
        self._hosts_own = hosts_own

    def socket(
        self, family: int = socket.AF_INET, type: int = socket.SOCK_STREAM, proto: int = 0
    ) -> trio.socket.SocketType:
        if not _is_ours.get():
            return self._make(family, type, proto)
        with forks.postponed():
            return forks.withhold(self._make(family, type, proto))

    def _make(self, family: int, type: int, proto: int) -> trio.socket.SocketType:
        if self._hosts_own is not None:
            return self._hosts_own.socket(family, type, proto)
        return trio.socket.from_stdlib_socket(socket.socket(family, type, proto))


@contextlib.contextmanager
def withheld_from_forks() -> Iterator[None]:
    """Applies to the sockets of this task, and of the tasks that it starts, within the block."""
    factory = trio.socket.set_custom_socket_factory(None)  # the only way to read it
    trio.socket.set_custom_socket_factory(
        factory if isinstance(factory, _Factory) else _Factory(factory)
    )
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)
