"""What is waiting to go to one network client. A client that lets it overflow is dropped."""

from collections import deque
from collections.abc import Mapping
from typing import Final

import trio

from mcpsup.nurseries import open_plain_nursery
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import ClientDisconnected
from mcpsup.sidecar.http.timeouts import Timeouts

MAX_UNSENT_BYTES: Final = 64 * 2**20
MAX_UNSENT_NOTIFICATIONS: Final = 8 * 2**20  # bytes, too
KEEP_ALIVE: Final = 15
_BATCH: Final = 64 * 1024


class Outbox:
    """A bounded queue of encoded messages for one response or stream. `put` never waits."""

    def __init__(self) -> None:
        self._queue: deque[tuple[bytes, bool]] = deque()
        self._size = self._notifications = 0
        self._changed = trio.Event()
        self.ended = False  # nothing more will come
        self.connection = trio.CancelScope()  # whoever writes from here does so inside this

    def __len__(self) -> int:
        return len(self._queue)

    def put(self, message: Json | list[Json] | None) -> None:
        if self.ended or not message:
            return
        if self._size > MAX_UNSENT_BYTES or self._notifications > MAX_UNSENT_NOTIFICATIONS:
            self.drop()
            return
        data, is_notification = (
            codec.encode(message),
            isinstance(message, dict) and "id" not in message,
        )
        self._queue.append((data, is_notification))
        self._size += len(data)
        self._notifications += len(data) * is_notification
        self._changed.set()

    def end(self) -> None:
        self.ended = True
        self._changed.set()

    def drop(self) -> None:
        self._queue.clear()
        self.end()
        self.connection.cancel()

    def take(self) -> bytes:
        data, is_notification = self._queue.popleft()
        self._size -= len(data)
        self._notifications -= len(data) * is_notification
        return data

    async def wait(self, seconds: float) -> bool:
        """Whether something comes in that time, or the end."""
        if not self._queue and not self.ended:
            if self._changed.is_set():
                self._changed = trio.Event()
            with trio.move_on_after(seconds):
                await self._changed.wait()
        return bool(self._queue) or self.ended

    async def wait_briefly(self, timeouts: Timeouts) -> bool:
        """Like `wait`, for a new outbox and the length of `timeouts`."""
        if not self._changed.is_set():
            timeouts.start(wake := self._changed.set)
            try:
                await self._changed.wait()
            finally:
                timeouts.stop(wake)
        return bool(self._queue) or self.ended

    async def wait_while_connected(self, connection: HttpConnection, seconds: float) -> None:
        async with open_plain_nursery() as nursery:
            nursery.start_soon(_raise_on_disconnect, connection)
            await self.wait(seconds)
            nursery.cancel_scope.cancel()

    async def stream(
        self, connection: HttpConnection, headers: Mapping[str, str], first: bytes = b""
    ) -> None:
        """Send everything as server-sent events, until the end. Raises ClientDisconnected."""
        try:
            with self.connection:
                async with open_plain_nursery() as nursery:
                    await connection.begin_events(headers)
                    # Some clients and proxies do not pass a response on until its body has begun.
                    await connection.write(first or (b"" if self._queue else b":\n\n"))
                    nursery.start_soon(_raise_on_disconnect, connection)
                    while self._queue or not self.ended:
                        await connection.write(
                            self._events() if await self.wait(KEEP_ALIVE) else b":\n\n"
                        )
                    nursery.cancel_scope.cancel()
                await connection.write(b"", last=True)
                return
        except* ClientDisconnected:
            pass  # the reader and the writer may both have noticed
        finally:
            self.drop()
        raise ClientDisconnected

    def _events(self) -> bytes:
        events = bytearray()
        while self._queue and len(events) < _BATCH:
            events += b"event: message\ndata: %b\n\n" % self.take()
        return bytes(events)


async def _raise_on_disconnect(connection: HttpConnection) -> None:
    await connection.until_disconnected()
    raise ClientDisconnected
