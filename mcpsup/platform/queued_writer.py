"""The queue behind each backend's `PipeWriter`."""

import abc
from collections import deque
from collections.abc import Callable
from typing import Final

import trio

CHUNK: Final = 64 * 1024


class QueuedWriter(abc.ABC):
    """Writes whole lines in order, and never makes its caller wait.

    What the descriptor takes at once is written at once. `run`, the one writer task, finishes the
    rest. No caller is ever inside a write, so cancelling one cannot tear a line.
    """

    def __init__(self) -> None:
        self._queue: deque[memoryview] = deque()
        self._blocked = trio.Event()
        self.open = True
        self.accepted = 0  # bytes, in all
        self.written = 0

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def write(self, data: bytes | bytearray) -> None:
        self.accepted += len(data)
        if not self.open:
            return
        if self._queue:
            self._queue.append(memoryview(data))
            return
        if len(data) > CHUNK:
            self._make_room()
        if (taken := self._write_some(data)) < len(data) and self.open:
            self._queue.append(memoryview(data)[taken:])
            self._blocked.set()

    async def run(self, on_drained: Callable[[], None]) -> None:
        """Write the backlog as room appears. Returns when the other end has gone."""
        while self.open:
            await self._blocked.wait()
            while self._queue:
                try:
                    await self._wait_writable()
                except trio.ClosedResourceError:
                    return
                self._flush()
            self._blocked = trio.Event()
            on_drained()

    def put_back(self, data: bytes, edit: Callable[[bytearray], None]) -> None:
        """Write again what was taken out of the pipe. `edit` sees it with the backlog after it."""
        self.written -= len(data)
        edit(unwritten := bytearray().join([data, *self._queue]))
        self._queue = deque([memoryview(unwritten)] if unwritten else [])
        self._flush()
        self._blocked.set()

    def abandon(self) -> None:
        """Write nothing more."""
        self.open = False
        self._queue.clear()
        self._blocked.set()

    def _flush(self) -> None:
        while self._queue:
            data = self._queue[0]
            if not (taken := self._write_some(data)):
                return
            if taken < len(data):
                self._queue[0] = data[taken:]
            else:
                self._queue.popleft()

    @abc.abstractmethod
    def _write_some(self, data: bytes | bytearray | memoryview) -> int:
        """Without waiting. Adds what was taken to `written`, and returns it."""

    @abc.abstractmethod
    async def _wait_writable(self) -> None: ...

    def _make_room(self) -> None:  # noqa: B027
        """Prepare for a large write, if the system has a way to."""
