"""Clients' notifications that mcpsup does not know, on their way to a server."""

from typing import Final

from mcpsup.client.connection import Connection
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json

MAX_WAITING: Final = 1024
_MAX_WAITING_BYTES: Final = 16 * 2**20


class UnknownNotifications:
    """Sends them at once, or keeps them until a worker is ready. Past a limit they are dropped."""

    def __init__(self) -> None:
        self._waiting: list[tuple[str, Json]] = []
        self._size = 0

    def send(self, method: str, params: Json, connection: Connection | None) -> None:
        """A server that is not reading gets them no sooner than one that is not there."""
        size = self._size + len(codec.encode(params))
        if not self._waiting or (len(self._waiting) < MAX_WAITING and size <= _MAX_WAITING_BYTES):
            self._waiting.append((method, params))
            self._size = size
        self.flush(connection)

    def flush(self, connection: Connection | None) -> None:
        if connection is not None and not (connection.is_closed or connection.transport.backlog):
            waiting, self._waiting, self._size = self._waiting, [], 0
            for method, params in waiting:
                connection.notify(method, params)
