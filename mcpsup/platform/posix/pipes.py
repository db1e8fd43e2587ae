"""Non-blocking reads and writes on file descriptors."""

import array
import contextlib
import errno
import fcntl
import os
import select
import stat
import sys
import termios
from pathlib import Path
from typing import Final

import trio

from mcpsup.platform import forks
from mcpsup.platform.queued_writer import CHUNK, QueuedWriter

assert sys.platform != "win32"

SOCKETS_ARE_DESCRIPTORS: Final = True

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
    if sys.platform != "linux":
        return None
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


if sys.platform == "linux":
    wait_readable = trio.lowlevel.wait_readable
else:

    async def wait_readable(fd: int) -> None:
        """kqueue reports the end of neither a regular file nor a named pipe."""
        status = os.fstat(fd)
        is_named_pipe = stat.S_ISFIFO(status.st_mode) and status.st_nlink
        if stat.S_ISREG(status.st_mode):
            await trio.lowlevel.checkpoint()
        elif fd == 0 and is_named_pipe and not os.get_blocking(fd):
            with trio.move_on_after(1):  # and then a read tells
                await trio.lowlevel.wait_readable(fd)
        else:
            await trio.lowlevel.wait_readable(fd)


async def read_chunk(fd: int, limit: int | None = None) -> bytes:
    """The next bytes, or none at the end of the stream."""
    while True:
        try:
            await wait_readable(fd)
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


def close_end(fd: int) -> None:
    """Close a descriptor that this module has read or written."""
    trio.lowlevel.notify_closing(fd)
    forks.close(fd)


class PipeWriter(QueuedWriter):
    """Writes to a descriptor, which it makes non-blocking."""

    def __init__(self, fd: int) -> None:
        super().__init__()
        os.set_blocking(fd, False)
        self._fd = fd

    def _make_room(self) -> None:
        _widen(self._fd)

    async def _wait_writable(self) -> None:
        await trio.lowlevel.wait_writable(self._fd)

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
    """The ends of a pipe, each closed at most once. We read it, or write it if it is `outgoing`."""

    def __init__(self, *, outgoing: bool = False) -> None:
        self.reading, self.writing = forks.pipe()
        self._open = {self.reading, self.writing}
        self.taken_back = 0  # bytes that nobody else has read or ever will

    def make_reads_nonblocking(self) -> None:
        """This holds for every process that has the read end."""
        os.set_blocking(self.reading, False)

    def unread(self) -> int:
        return unread(self.reading)

    def take_back(self) -> None:
        """Close the write end, and take what is unread out of the pipe, for `taken_back`."""
        self.close(self.writing)
        # The reader shares this flag, which is why it is not set until there is no writer left.
        self.make_reads_nonblocking()
        self.taken_back += len(read_waiting(self.reading))

    async def settled(self) -> None:
        """`taken_back` is final at once."""

    def close(self, *ends: int) -> None:
        for fd in self._open.intersection(ends or self._open):
            self._open.remove(fd)
            close_end(fd)
