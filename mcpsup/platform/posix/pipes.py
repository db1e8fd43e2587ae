"""Non-blocking reads and writes on file descriptors."""

import array
import contextlib
import errno
import fcntl
import os
import select
import sys
import termios
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Final

import trio

assert sys.platform != "win32"

CHUNK: Final = 64 * 1024
_WIDE: Final = 2**20


def unread(fd: int) -> int:
    """How many bytes are waiting in a pipe."""
    count = array.array("i", [0])
    fcntl.ioctl(fd, termios.FIONREAD, count)
    return count[0]


def has_hung_up(fd: int) -> bool:
    """Whether the other end has stopped writing for good, though some input may be unread."""
    closed = select.POLLHUP | getattr(select, "POLLRDHUP", 0)  # the second is for a socket
    (poller := select.poll()).register(fd, closed)
    return any(events & closed for _, events in poller.poll(0))


def read_waiting(fd: int) -> bytes:
    """Empty a pipe in one read, so that a rival reader gets all of its part from before ours."""
    try:
        return os.read(fd, min(unread(fd), 16 * _WIDE))  # a file may hold more than any pipe
    except OSError:
        return b""


def drain_shared(fd: int) -> bytes | None:
    """Empty a pipe that a child is reading too. None where that cannot be done safely."""
    try:
        # Opened anew, since the child shares the blocking mode of our own read end.
        own = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        return read_waiting(own)
    finally:
        os.close(own)


def _widen(fd: int) -> None:
    """Let a pipe that is full hold more. Only then, since a user's pipes share one allowance."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _WIDE)


async def read_chunk(fd: int, limit: int | None = None) -> bytes:
    """The next bytes, or none at the end of the stream."""
    while True:
        try:
            await trio.lowlevel.wait_readable(fd)
        except OSError:  # a regular file, which cannot be polled and never blocks
            await trio.lowlevel.checkpoint()
        try:
            data = os.read(fd, limit or CHUNK)
            if limit or len(data) < CHUNK:
                return data
            _widen(fd)
            return data + read_waiting(fd)
        except BlockingIOError:
            continue
        except OSError:
            return b""


def write_named(path: Path, data: bytes) -> bool:
    """Write a few bytes to a named pipe without waiting. False if nobody has it open to read."""
    try:
        fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return False
        raise
    try:
        os.write(fd, data)
    finally:
        os.close(fd)
    return True


def has_reader(path: Path) -> bool:
    """Whether any process has this named pipe open to read."""
    return write_named(path, b"")


class PipeWriter:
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

    def write(self, data: bytes | bytearray) -> None:
        self.accepted += len(data)
        if not self.open:
            return
        if self._queue:
            self._queue.append(memoryview(data))
            return
        if len(data) > CHUNK:
            _widen(self._fd)
        if (taken := self._write_some(data)) < len(data) and self.open:
            self._queue.append(memoryview(data)[taken:])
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

    def _write_some(self, data: bytes | bytearray | memoryview) -> int:
        try:
            taken = os.write(self._fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            self.abandon()
            return 0
        self.written += taken
        return taken


class Pipe:
    """The ends of a pipe, each closed at most once."""

    def __init__(self) -> None:
        self.reading, self.writing = os.pipe()
        self._open = {self.reading, self.writing}

    def make_reads_nonblocking(self) -> None:
        """This holds for every process that has the read end."""
        os.set_blocking(self.reading, False)

    def close(self, *ends: int) -> None:
        for fd in self._open.intersection(ends or self._open):
            self._open.remove(fd)
            trio.lowlevel.notify_closing(fd)
            os.close(fd)
