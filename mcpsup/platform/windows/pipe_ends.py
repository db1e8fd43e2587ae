"""The three kinds of descriptor that `pipes` reads and writes.

Our end of a pipe that we made is overlapped, so nothing waits on it. Any other descriptor, such as
our own stdin, can only be used by blocking calls, and those are made in threads.
"""

import _winapi
import contextlib
import ctypes
import io
import msvcrt
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, Generic, Literal, TypeVar

import trio

from mcpsup.platform.queued_writer import CHUNK
from mcpsup.platform.windows import api

assert sys.platform == "win32"

T = TypeVar("T")

_LARGEST_WRITE: Final = 2**20
_LARGEST_READ: Final = 16 * 2**20


class Background(Generic[T]):
    """A blocking call in a thread. Its result is kept, even if whoever waits is cancelled."""

    def __init__(self, call: Callable[[], T], on_error: T) -> None:
        self.result = on_error
        self.done = trio.Event()
        token = trio.lowlevel.current_trio_token()

        def run() -> None:
            with contextlib.suppress(OSError):
                self.result = call()

        def deliver(_: object) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(self.done.set)

        trio.lowlevel.start_thread_soon(run, deliver)


def read_in_thread(fd: int, size: int) -> Background[bytes]:
    """One read, on a copy of the descriptor: closing one that is in use would block."""
    copy = os.dup(fd)

    def read() -> bytes:
        with _opened(copy, "rb") as file:
            return file.read(size) or b""

    return Background(read, b"")


def write_in_thread(fd: int, data: memoryview) -> Background[int]:
    """One write, whose result is how much was taken: nothing if the other end has gone."""
    copy = os.dup(fd)

    def write() -> int:
        with _opened(copy, "wb") as file:
            return file.write(data) or 0

    return Background(write, 0)


@contextlib.contextmanager
def _opened(fd: int, mode: Literal["rb", "wb"]) -> Iterator[io.FileIO]:
    """Binary, and UTF-8 for a console, whose file object would never close the descriptor."""
    try:
        with open(fd, mode, 0, closefd=False) as file:
            yield file
    finally:
        os.close(fd)


class BlockingReader:
    """Reads a file, a console or somebody else's pipe. A cancelled wait loses nothing."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._read: Background[bytes] | None = None

    @property
    def is_reading(self) -> bool:
        return self._read is not None and not self._read.done.is_set()

    async def wait(self) -> bool:
        """Wait until there is something to take. False at the end of the stream."""
        read = self._read = self._read or read_in_thread(self._fd, CHUNK)
        await read.done.wait()
        if not read.result:
            self._read = None
        return bool(read.result)

    def take(self, limit: int | None = None) -> bytes:
        if self._read is None or self.is_reading:
            return b""
        data = self._read.result[:limit]
        self._read.result = self._read.result[len(data) :]
        if not self._read.result:
            self._read = None
        return data


class OverlappedReader:
    """Reads our end of a pipe. Data stays in the pipe until it is taken, as on POSIX."""

    is_reading = False

    def __init__(self, fd: int) -> None:
        self._handle = msvcrt.get_osfhandle(fd)
        self._is_registered = False

    async def wait(self) -> bool:
        """Wait until there is something to take. False at the end of the stream."""
        if not self._is_registered:
            trio.lowlevel.register_with_iocp(self._handle)
            self._is_registered = True
        try:
            # A read of no bytes ends when some have come, and cancelling it cannot lose any.
            await trio.lowlevel.readinto_overlapped(self._handle, bytearray())
        except OSError as error:
            await trio.lowlevel.checkpoint()
            return error.winerror == _winapi.ERROR_MORE_DATA
        return True

    def take(self, limit: int | None = None) -> bytes:
        try:
            waiting = _winapi.PeekNamedPipe(self._handle)[0]
        except OSError:
            return b""
        assert isinstance(waiting, int)
        if not (size := min(waiting, limit or _LARGEST_READ)):
            return b""
        buffer, event = bytearray(size), api.CreateEvent(None, True, False, None)
        target = ctypes.byref(ctypes.c_char.from_buffer(buffer))
        read = api.Overlapped(event=event | 1)  # that bit keeps its end from being posted to trio
        try:
            if not api.ReadFile(self._handle, target, size, None, ctypes.byref(read)):
                if ctypes.get_last_error() != _winapi.ERROR_IO_PENDING:
                    return b""
                # The data has gone since we looked: its writer was killed within the write.
                api.CancelIoEx(self._handle, ctypes.byref(read))
                _winapi.WaitForSingleObject(event, _winapi.INFINITE)
            return bytes(memoryview(buffer)[: read.count])
        finally:
            _winapi.CloseHandle(event)


class OverlappedWriter:
    """Writes to our end of a pipe that has no buffer, where a write lasts until it has been read.

    The writes under way are thus what is unread. To ask the read end instead would block while the
    child waits in a read of its own. No write is ever cancelled: that would destroy its bytes, and
    would not tell whether they were read in the same moment.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._handle = msvcrt.get_osfhandle(fd)
        self._writes: deque[tuple[_winapi.Overlapped, int]] = deque()
        self._unread = 0

    def unread(self) -> int:
        """Bytes, counting all of a write that has been read in part."""
        while self._writes and _winapi.WaitForSingleObject(self._writes[0][0].event, 0) == 0:
            write, size = self._writes.popleft()
            _finish(write)
            self._unread -= size
        return self._unread

    def write_some(self, data: bytes | bytearray | memoryview) -> int:
        if self.unread() >= CHUNK:
            return 0
        piece = bytes(data[:_LARGEST_WRITE])
        write, error = _winapi.WriteFile(self._handle, piece, overlapped=True)
        if error == _winapi.ERROR_IO_PENDING:
            self._writes.append((write, len(piece)))
            self._unread += len(piece)
        return len(piece)

    async def wait_for_room(self) -> None:
        await trio.lowlevel.checkpoint()
        if self.unread() >= CHUNK:
            oldest, _ = self._writes[0]
            await trio.lowlevel.WaitForSingleObject(oldest.event)

    def close(self) -> None:
        """What was written can still be read, and the end of the stream follows it."""
        if not self.unread():
            os.close(self._fd)
            return
        writes, self._writes, self._unread = self._writes, deque(), 0

        def close_when_read() -> None:
            for write, _ in writes:  # they also end when the last read end is closed
                _finish(write)
            os.close(self._fd)

        trio.lowlevel.start_thread_soon(close_when_read, lambda _: None)


def _finish(write: _winapi.Overlapped) -> None:
    """Wait for its end. CPython never frees a write, or its data, whose result nobody has asked."""
    with contextlib.suppress(OSError):
        write.GetOverlappedResult(True)
