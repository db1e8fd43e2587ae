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
from mcpsup.sidecar.http.unsent_budget import SMALL_BACKLOG, UnsentBudget

MAX_UNSENT_BYTES: Final = 64 * 2**20
MAX_UNSENT_NOTIFICATIONS: Final = 8 * 2**20  # bytes, too
KEEP_ALIVE: Final = 15
_BATCH: Final = 64 * 1024


class Outbox:
    """A bounded queue of encoded messages for one response or stream. `put` never waits."""

    def __init__(self, budget: UnsentBudget | None = None) -> None:
        self._queue: deque[tuple[bytes, bytes, bool]] = deque()
        self._size = self._notifications = 0
        self._being_written = 0  # bytes that have left the queue, until the writer waits again
        self._budget = budget
        self._is_counted = False
        self._changed = trio.Event()
        self.ended = False  # nothing more will come
        self.connection = trio.CancelScope()  # whoever writes from here does so inside this

    def __len__(self) -> int:
        return len(self._queue)

    def put(self, message: Json | list[Json] | None) -> None:
        if message and not self.ended:
            self.put_encoded(codec.encode(message), b"", is_notification=is_notification(message))

    def put_encoded(self, data: bytes, fields: bytes, *, is_notification: bool) -> None:
        """`fields` are the lines that come before the data in a server-sent event."""
        if self.ended:
            return
        if self._size > MAX_UNSENT_BYTES or self._notifications > MAX_UNSENT_NOTIFICATIONS:
            self.drop()
            return
        self._queue.append((data, fields, is_notification))
        self._size += len(data)
        self._notifications += len(data) * is_notification
        self._changed.set()
        self._count()

    def count_plain(self, size: int) -> None:
        """Count a response that is being written without the queue."""
        self._being_written = size
        self._count()

    def end(self) -> None:
        self.ended = True
        self._changed.set()

    def drop(self) -> None:
        self._queue.clear()
        self._size = self._notifications = self._being_written = 0
        self._count()
        self.end()
        self.connection.cancel()

    def take(self) -> bytes:
        data, _, is_notification = self._queue.popleft()
        self._being_written += len(data)
        self._size -= len(data)
        self._notifications -= len(data) * is_notification
        return data

    async def wait(self, seconds: float) -> bool:
        """Whether something comes in that time, or the end."""
        self._being_written = 0
        self._count()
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
        parts: list[bytes] = []
        while self._queue and self._being_written < _BATCH:
            fields = self._queue[0][1]
            parts += fields, b"event: message\ndata: ", self.take(), b"\n\n"
        return b"".join(parts)

    def _count(self) -> None:
        size = self._size + self._being_written
        if self._budget is not None and (self._is_counted or size > SMALL_BACKLOG):
            self._is_counted = size > SMALL_BACKLOG
            self._budget.hold(self.drop, size)


def is_notification(message: Json | list[Json]) -> bool:
    return isinstance(message, dict) and "id" not in message


async def _raise_on_disconnect(connection: HttpConnection) -> None:
    await connection.until_disconnected()
    raise ClientDisconnected
