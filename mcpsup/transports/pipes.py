"""Non-blocking reads and writes on file descriptors."""

import array
import fcntl
import os
import termios
from collections import deque
from collections.abc import Callable
from typing import Final

import trio

CHUNK: Final = 64 * 1024


def unread(fd: int) -> int:
    """How many bytes are waiting in a pipe."""
    count = array.array("i", [0])
    fcntl.ioctl(fd, termios.FIONREAD, count)
    return count[0]


def read_waiting(fd: int) -> bytes:
    """Empty a pipe in one read, so that a rival reader gets all of its part from before ours."""
    try:
        return os.read(fd, unread(fd))
    except OSError:
        return b""


async def read_chunk(fd: int) -> bytes:
    """The next bytes, or none at the end of the stream."""
    while True:
        try:
            await trio.lowlevel.wait_readable(fd)
        except OSError:  # a regular file, which cannot be polled and never blocks
            await trio.lowlevel.checkpoint()
        try:
            return os.read(fd, CHUNK)
        except BlockingIOError:
            continue
        except OSError:
            return b""


class Outlet:
    """Writes whole lines in order, and never makes its caller wait.

    What the descriptor takes at once is written at once. `run`, the one writer task, finishes the
    rest. No caller is ever inside a write, so cancelling one cannot tear a line.
    """

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._queue: deque[memoryview] = deque()
        self._blocked = trio.Event()
        self.open = True
        self.accepted = 0  # bytes, in all
        self.written = 0

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def write(self, data: bytes) -> None:
        self.accepted += len(data)
        if not self.open:
            return
        self._queue.append(memoryview(data))
        if len(self._queue) == 1:
            self._flush()
            if self._queue or not self.open:
                self._blocked.set()

    async def run(self, on_drained: Callable[[], None]) -> None:
        """Write the backlog as room appears. Returns when the other end has gone."""
        while self.open:
            await self._blocked.wait()
            while self._queue:
                try:
                    await trio.lowlevel.wait_writable(self._fd)
                except trio.ClosedResourceError:
                    return
                self._flush()
            self._blocked = trio.Event()
            on_drained()

    def abandon(self) -> None:
        """Write nothing more."""
        self.open = False
        self._queue.clear()
        self._blocked.set()

    def _flush(self) -> None:
        while self._queue:
            data = self._queue[0]
            try:
                taken = os.write(self._fd, data)
            except BlockingIOError:
                return
            except OSError:
                self.abandon()
                return
            self.written += taken
            if taken < len(data):
                self._queue[0] = data[taken:]
            else:
                self._queue.popleft()
