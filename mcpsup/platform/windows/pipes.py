"""Reads and writes on file descriptors that never block the trio thread."""

import _winapi
import ctypes
import msvcrt
import os
import sys
from ctypes.wintypes import DWORD
from typing import Final

import trio

from mcpsup.platform.queued_writer import CHUNK, QueuedWriter
from mcpsup.platform.windows import api, pipe_ends

assert sys.platform == "win32"

SOCKETS_ARE_DESCRIPTORS: Final = False

_OUTBOUND: Final = 2
_REJECT_REMOTE_CLIENTS: Final = 8
_READ_ATTRIBUTES: Final = 0x80
_WRITE_ATTRIBUTES: Final = 0x100
_PIPE_LOCAL_INFORMATION: Final = 24
_STATE_FIELD: Final = 8
_CLOSING: Final = 4
_DRAIN_WAIT: Final = 1

# By descriptor.
_readers: Final[dict[int, pipe_ends.OverlappedReader | pipe_ends.BlockingReader]] = {}
_writers: Final[dict[int, pipe_ends.OverlappedWriter]] = {}


def _reader(fd: int) -> pipe_ends.OverlappedReader | pipe_ends.BlockingReader:
    return _readers.get(fd) or _readers.setdefault(fd, pipe_ends.BlockingReader(fd))


def has_hung_up(fd: int) -> bool:
    """Whether the other end has stopped writing for good, though some input may be unread."""
    if _reader(fd).is_reading:  # asking would wait for that read, which a hangup would have ended
        return False
    status, fields = (ctypes.c_size_t * 2)(), (DWORD * 10)()
    handle, size = msvcrt.get_osfhandle(fd), ctypes.sizeof(fields)
    api.NtQueryInformationFile(handle, status, fields, size, _PIPE_LOCAL_INFORMATION)
    return bool(fields[_STATE_FIELD] == _CLOSING)


def read_waiting(fd: int) -> bytes:
    """What can be read at once."""
    return _reader(fd).take()


def drain_shared(fd: int) -> bytes | None:
    """None, since a pipe that a child is reading too cannot be emptied without waiting."""
    return None


async def wait_readable(fd: int) -> None:
    await _reader(fd).wait()


async def read_chunk(fd: int, limit: int | None = None) -> bytes:
    """The next bytes, or none at the end of the stream."""
    reader = _reader(fd)
    while await reader.wait():
        if data := reader.take(limit):
            return data
    return b""


def close_end(fd: int) -> None:
    """Close a descriptor that this module has read or written."""
    _readers.pop(fd, None)
    if writer := _writers.pop(fd, None):
        writer.close()
    else:
        os.close(fd)


class PipeWriter(QueuedWriter):
    """Writes to a `Pipe` of ours at once, and to any other descriptor in a thread."""

    def __init__(self, fd: int) -> None:
        super().__init__()
        self._fd = fd
        self._overlapped = _writers.get(fd)
        self._taken = 0  # by the thread, from the head of the queue

    def _write_some(self, data: bytes | bytearray | memoryview) -> int:
        taken, self._taken = self._taken, 0
        if self._overlapped is not None:
            try:
                if _writers.get(self._fd) is not self._overlapped:
                    raise BrokenPipeError
                taken = self._overlapped.write_some(data)
            except OSError:
                self.abandon()
        self.written += taken
        return taken

    async def _wait_writable(self) -> None:
        if self._overlapped is not None:
            await self._overlapped.wait_for_room()
            return
        try:
            write = pipe_ends.write_in_thread(self._fd, self._queue[0][:CHUNK])
        except OSError:  # it has been closed
            self.abandon()
            return
        await write.done.wait()
        self._taken = write.result
        if not write.result:
            self.abandon()


class Pipe:
    """The ends of a pipe, each closed at most once. We read it, or write it if it is `outgoing`.

    The other end is an ordinary one that blocks, as the programs that inherit it expect.
    """

    def __init__(self, *, outgoing: bool = False) -> None:
        ours, theirs = _open_pair(outgoing=outgoing)
        self.reading, self.writing = (theirs, ours) if outgoing else (ours, theirs)
        self._open = {ours, theirs}
        self._drain: pipe_ends.Background[bytes] | None = None
        _readers.pop(theirs, None)
        if outgoing:
            _writers[ours] = pipe_ends.OverlappedWriter(ours)
        else:
            _readers[ours] = pipe_ends.OverlappedReader(ours)

    def make_reads_nonblocking(self) -> None:
        """Ours are already."""

    def unread(self) -> int:
        """How many bytes are waiting in an outgoing pipe, by whole writes."""
        return _writers[self.writing].unread() if self.writing in self._open else 0

    def take_back(self) -> None:
        """Close the write end, and take what is unread out of the pipe, for `taken_back`.

        It is one read, so a rival reader gets all of its part from before ours. It is made in a
        thread, since it waits for a rival that was frozen within a read until that one has ended.
        """
        if unread := self.unread():
            self._drain = pipe_ends.read_in_thread(self.reading, unread + CHUNK)
        self.close(self.writing)

    @property
    def taken_back(self) -> int:
        """Bytes that nobody else has read or ever will. It may grow until `settled` returns."""
        return len(self._drain.result) if self._drain else 0

    async def settled(self) -> None:
        if self._drain is not None:
            with trio.move_on_after(_DRAIN_WAIT):
                await self._drain.done.wait()

    def close(self, *ends: int) -> None:
        for fd in self._open.intersection(ends or self._open):
            self._open.remove(fd)
            close_end(fd)


def _open_pair(*, outgoing: bool) -> tuple[int, int]:
    """Only a named pipe can be overlapped. It has one instance, so nobody else can join it."""
    name = rf"\\.\pipe\mcpsup-stdio-{os.getpid()}-{os.urandom(16).hex()}"
    mode = _winapi.FILE_FLAG_OVERLAPPED | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
    # Node needs the rights to the attributes, to query and set the pipe's mode.
    if outgoing:
        mode, buffer, access = mode | _OUTBOUND, 0, _winapi.GENERIC_READ | _WRITE_ATTRIBUTES
    else:
        mode, buffer = mode | _winapi.PIPE_ACCESS_INBOUND, CHUNK
        access = _winapi.GENERIC_WRITE | _READ_ATTRIBUTES
    server = _winapi.CreateNamedPipe(name, mode, _REJECT_REMOTE_CLIENTS, 1, buffer, buffer, 0, 0)
    ours = _descriptor(server)
    try:
        return ours, _descriptor(
            _winapi.CreateFile(name, access, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
        )
    except OSError:
        os.close(ours)
        raise


def _descriptor(handle: int) -> int:
    try:
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
    except OSError:
        _winapi.CloseHandle(handle)
        raise
