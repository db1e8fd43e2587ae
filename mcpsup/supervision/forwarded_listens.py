"""Clients' `subscriptions/listen` requests for filters that only the server knows."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.protocol.codec import Json


class ForwardedListen(Struct, frozen=True, eq=False):
    """What one client listens for. The callbacks run in other tasks, and must not raise."""

    filters: Json
    capabilities: Json
    identity: Json
    on_notification: Callable[[str, Json], None]  # also for each acknowledgement
    on_end: Callable[[], object]  # the server has refused or ended it


class ForwardedListens:
    """Keeps each open at the server, also across its restarts."""

    def __init__(self) -> None:
        self._open: dict[ForwardedListen, Exchange | None] = {}

    def __len__(self) -> int:
        return len(self._open)

    def __iter__(self) -> Iterator[ForwardedListen]:
        return iter(self._open)

    def add(self, listen: ForwardedListen, connection: Connection | None) -> None:
        self._open[listen] = None
        if connection is None or connection.is_closed:
            return
        if not connection.modern:
            listen.on_end()
            return

        def on_done(exchange: Exchange) -> None:
            listen.on_end()

        exchange = self._open[listen] = Exchange(
            "subscriptions/listen",
            {"notifications": listen.filters},
            on_done,
            capabilities=listen.capabilities,
            identity=listen.identity,
            on_notification=listen.on_notification,
        )
        connection.start(exchange)

    def remove(self, listen: ForwardedListen, connection: Connection | None) -> None:
        if (exchange := self._open.pop(listen, None)) and connection is not None:
            connection.abandon(exchange, reason="the client no longer listens")

    def restore(self, connection: Connection) -> None:
        for listen in list(self._open):
            self.add(listen, connection)
