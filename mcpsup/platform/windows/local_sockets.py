"""Named pipes, by which the processes of one account reach each other.

CPython has no Unix sockets on Windows. So a socket's path is an empty marker file, by which it is
found and withdrawn, and the pipe's name is made from that path. Pipes share one namespace among all
accounts. Ours are open to our account only, and a client leaves a pipe that another account owns.
"""

import _winapi
import contextlib
import ctypes
import errno
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from ctypes import wintypes
from pathlib import Path
from typing import Final

import trio

from mcpsup.platform import private_files
from mcpsup.platform.windows import accounts, api, files, security

assert sys.platform == "win32"

MAX_PATH: Final = 250  # of a marker file, where long paths are not enabled
_CHECK_EVERY: Final = 2
_BUFFER: Final = 2**16
_END: Final = b"\0"
_REJECT_REMOTE_CLIENTS: Final = 8

_kernel32: Final = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateNamedPipeW.restype = wintypes.HANDLE


class Stream(trio.abc.HalfCloseableStream):
    """A connection, for text. A pipe cannot be half closed, so a zero byte stands for that."""

    def __init__(self, handle: int) -> None:
        self._handle: int | None = handle
        self._has_ended = False
        trio.lowlevel.register_with_iocp(handle)

    @property
    def handle(self) -> int:
        if self._handle is None:
            raise trio.ClosedResourceError
        return self._handle

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            while data:
                data = memoryview(data)[await trio.lowlevel.write_overlapped(self.handle, data) :]
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self._has_ended:
            await trio.lowlevel.checkpoint()
            return b""
        buffer = bytearray(max_bytes or _BUFFER)
        try:
            size = await trio.lowlevel.readinto_overlapped(self.handle, buffer)
        except OSError:
            await trio.lowlevel.checkpoint()
            return b""
        data, end, _ = bytes(memoryview(buffer)[:size]).partition(_END)
        self._has_ended = bool(end)
        return data

    async def send_eof(self) -> None:
        await self.send_all(_END)

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        close(self)
        await trio.lowlevel.checkpoint()


def close(stream: Stream) -> None:
    """The peer can still read what has been sent."""
    handle, stream._handle = stream._handle, None
    if handle is not None:
        _winapi.CloseHandle(handle)


def short_folder(name: str) -> Path:
    """A place for this account's markers whose path is short. Check that it is private."""
    return Path(tempfile.gettempdir(), f"mcpsup-{name}")


async def connect(path: Path) -> Stream:
    """Raises FileNotFoundError or ConnectionRefusedError if nobody listens there."""
    await trio.lowlevel.checkpoint()
    while (handle := _open(path)) is None:
        await trio.sleep(0.01)
    return Stream(handle)


def keep_open_until_exit(stream: Stream) -> None:
    """The peer then sees the end of the stream only when this process has ended."""
    own = _winapi.GetCurrentProcess()
    _winapi.DuplicateHandle(own, stream.handle, own, 0, False, _winapi.DUPLICATE_SAME_ACCESS)


async def serve(
    path: Path, on_client: Callable[[Stream], None], task_status: trio.TaskStatus[None]
) -> None:
    """Accept clients until cancelled. Raises OSError if it cannot begin to listen.

    A cleaner, or the user, may delete the folder. The marker is then made again.
    """
    name = _pipe_name(path)
    waiting = _listen(name, _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE)
    try:
        _mark(path)  # only now, so a marker without a pipe is always stale
        task_status.started()
        while True:
            with trio.move_on_after(_CHECK_EVERY) as quiet:
                await _until_connected(waiting)
            if not quiet.cancelled_caught:
                # The next is made first, since the name is free once its last instance is closed.
                connected, waiting = waiting, await _listen_again(name)
                on_client(connected)
                continue
            with contextlib.suppress(OSError):  # the next check tries again
                if not path.exists():
                    private_files.make_folder(path.parent)
                    if accounts.is_private(path.parent):
                        _mark(path)
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        close(waiting)


async def sweep(paths: Iterable[Path]) -> list[Path]:
    """Delete the markers of processes that were killed, and return the others."""
    live = []
    for path in sorted(paths):
        await trio.lowlevel.checkpoint()
        try:
            if (handle := _open(path)) is not None:
                _winapi.CloseHandle(handle)
        except (ConnectionRefusedError, FileNotFoundError):
            with contextlib.suppress(OSError):
                path.unlink()
            continue
        except OSError:
            pass  # which says nothing of its process
        live.append(path)
    return live


def _mark(path: Path) -> None:
    private_files.open_to_append(path).close()


def _pipe_name(path: Path) -> str:
    place = os.path.normcase(Path(os.path.realpath(path.parent), path.name))
    return rf"\\.\pipe\mcpsup-{hashlib.sha256(os.fsencode(place)).hexdigest()[:32]}"


def _open(path: Path) -> int | None:
    """A client's end. None while the server has yet to accept the client before."""
    path.stat()
    flags = _winapi.FILE_FLAG_OVERLAPPED | security.ANONYMOUS
    try:
        handle = files.open_handle(_pipe_name(path), files.READ | files.WRITE, 0, flags=flags)
    except OSError as error:
        if error.winerror == _winapi.ERROR_PIPE_BUSY:
            return None
        raise
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(_winapi.CloseHandle, handle)
        if security.owner_of(handle) != security.own_account():
            raise ConnectionRefusedError(errno.ECONNREFUSED, "it is another account's pipe")
        on_failure.pop_all()
    return handle


def _listen(name: str, flags: int = 0) -> Stream:
    """One instance of the pipe, which takes one client."""
    handle = _kernel32.CreateNamedPipeW(
        name,
        _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED | flags,
        _REJECT_REMOTE_CLIENTS,
        _winapi.PIPE_UNLIMITED_INSTANCES,
        _BUFFER,
        _BUFFER,
        0,
        ctypes.byref(security.private_attributes()),
    )
    security.check(handle != files.INVALID_HANDLE)
    return Stream(handle)


async def _listen_again(name: str) -> Stream:
    while True:
        try:
            return _listen(name)
        except OSError:  # out of memory, for now
            await trio.sleep(0.1)


async def _until_connected(stream: Stream) -> None:
    """Any error means that a client has come, and perhaps gone, which reading will show."""
    await trio.lowlevel.checkpoint()
    overlapped, handle = api.Overlapped(), stream.handle
    is_done = _kernel32.ConnectNamedPipe(wintypes.HANDLE(handle), ctypes.byref(overlapped))
    if is_done or ctypes.get_last_error() == _winapi.ERROR_IO_PENDING:
        with contextlib.suppress(OSError):
            await trio.lowlevel.wait_overlapped(handle, ctypes.addressof(overlapped))
