"""Unix sockets, by which the processes of one account reach each other."""

import contextlib
import errno
import fcntl
import os
import socket
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Final

import trio

# Ahead of these imports, since mypy finds no names in those modules when it checks for Windows.
# ruff: noqa: E402
assert sys.platform != "win32"

from mcpsup.platform import forks, private_files
from mcpsup.platform.posix.accounts import is_private, own_uid

MAX_PATH: Final = 103  # bytes, on macOS
_CHECK_EVERY: Final = 2


def new_socket() -> socket.socket:
    with forks.postponed():
        return forks.withhold(socket.socket(socket.AF_UNIX))


def short_folder(name: str) -> Path:
    """A place for this account's sockets whose path is short. Check that it is private."""
    return Path(f"/tmp/mcpsup-{own_uid()}-{name}")


async def connect(path: Path) -> trio.SocketStream:
    """Raises FileNotFoundError or ConnectionRefusedError if nobody listens there."""
    try:
        return await trio.open_unix_socket(path)
    except ConnectionRefusedError:
        if _is_held(path):
            raise OSError(errno.EAGAIN, "it takes no connections, and may be suspended") from None
        raise


def keep_open_until_exit(stream: trio.SocketStream) -> None:
    """The peer then sees the end of the stream only when this process has ended."""
    os.dup(stream.socket.fileno())


def send_descriptors(link: socket.socket, byte: bytes, descriptors: list[int]) -> None:
    socket.send_fds(link, [byte], descriptors)


def receive_descriptors(link: int, count: int) -> tuple[bytes, list[int]]:
    """What `send_descriptors` sent. The caller must close the descriptors."""
    with socket.socket(fileno=os.dup(link)) as plain:
        byte, descriptors, _, _ = socket.recv_fds(plain, 1, count)
    return byte, descriptors


async def serve(
    path: Path, on_client: Callable[[trio.SocketStream], None], task_status: trio.TaskStatus[None]
) -> None:
    """Accept clients until cancelled. Raises OSError if it cannot begin to listen.

    A cleaner, or the user, may delete the folder. The socket is then made again.
    """
    listener, hold = _listen(path)
    try:
        task_status.started()
        while True:
            with trio.move_on_after(_CHECK_EVERY):
                on_client(await _accept(listener))
                continue
            with contextlib.suppress(OSError):  # the next check tries again
                if not path.exists():
                    private_files.make_folder(path.parent)
                    if is_private(path.parent):
                        old, (listener, hold) = hold, _listen(path)
                        old.close()
    finally:
        _delete(path)
        hold.close()


def _listen(path: Path) -> tuple[trio.SocketListener, contextlib.ExitStack]:
    """Listen at `path` until the stack is closed. The name appears only once it listens."""
    scratch = path.with_suffix(".new")
    with contextlib.ExitStack() as stack:
        if sys.platform != "linux":
            _lock_of(path).unlink(missing_ok=True)  # we may hold it still, for a deleted socket
            lock = forks.open_descriptor(_lock_of(path), os.O_CREAT | os.O_RDWR)
            stack.callback(forks.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        plain = stack.enter_context(new_socket())
        scratch.unlink(missing_ok=True)
        plain.bind(os.fspath(scratch))
        scratch.chmod(0o600)
        plain.listen(128)
        scratch.replace(path)
        return trio.SocketListener(trio.socket.from_stdlib_socket(plain)), stack.pop_all()


def _lock_of(path: Path) -> Path:
    return path.with_suffix(".held")


def _is_held(path: Path) -> bool:
    """Whether a socket that refuses has a living owner.

    Linux refuses only at a stale socket. macOS also does when the backlog is full, as that of a
    suspended process comes to be. So there the owner holds a lock beside its socket.
    """
    with contextlib.suppress(FileNotFoundError), _lock_of(path).open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _delete(path: Path) -> None:
    for file in (path, _lock_of(path)):
        with contextlib.suppress(OSError):
            file.unlink()


async def sweep(paths: Iterable[Path]) -> list[Path]:
    """Delete the sockets of processes that were killed, and return the others."""
    live = []
    for path in sorted(paths):
        try:
            await (await connect(path)).aclose()
        except (ConnectionRefusedError, FileNotFoundError):
            _delete(path)
            continue
        except OSError:
            pass  # its backlog is full
        live.append(path)
    return live


async def _accept(listener: trio.SocketListener) -> trio.SocketStream:
    while True:
        try:
            stream = await listener.accept()
            forks.withhold(stream.socket)
            return stream
        except OSError:  # out of descriptors, for now
            await trio.sleep(0.1)
