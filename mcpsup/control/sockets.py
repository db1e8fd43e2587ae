"""Where the sockets are, and JSON lines over them."""

import contextlib
import hashlib
import os
import socket
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Final

import trio

from mcpsup import storage
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.framing import LineSplitter

# A socket's whole path may have 103 bytes on macOS, and our names take up to 34.
_LONGEST_FOLDER: Final = 68
_CHECK_EVERY: Final = 2
_MAX_LINE: Final = 256 * 2**20


def key_of(place: Path) -> str:
    """Of a config file, or of the folder in which a config was discovered."""
    # Not the file's own real path, which changes whenever Kubernetes updates it.
    return digest(os.fsencode(Path(os.path.realpath(place.parent), place.name)))


def digest(data: bytes, length: int = 12) -> str:
    return hashlib.sha256(data).hexdigest()[:length]


def folders() -> list[Path]:
    """With the state; or else, if that is too deep or not writable, in /tmp."""
    usual = storage.state_folder() / "run"
    spare = Path(f"/tmp/mcpsup-{os.getuid()}-{digest(os.fsencode(usual))}")
    return [usual, spare] if len(os.fsencode(usual)) <= _LONGEST_FOLDER else [spare]


def is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    return (
        stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o77
    )


def make_folder() -> Path:
    for folder in folders():
        with contextlib.suppress(OSError):
            storage.make_folder(folder)
        if is_private(folder) and os.access(folder, os.W_OK):
            return folder
    raise OSError(f"{folder} cannot be made, or is not ours alone")


async def serve(
    path: Path, on_client: Callable[[trio.SocketStream], None], task_status: trio.TaskStatus[None]
) -> None:
    """Accept clients until cancelled. Raises OSError if it cannot begin to listen.

    A cleaner, or the user, may delete the folder. The socket is then made again.
    """
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listening(path))
        task_status.started()
        while True:
            with trio.move_on_after(_CHECK_EVERY):
                on_client(await _accept(listener))
                continue
            with contextlib.suppress(OSError):
                if not path.exists():
                    storage.make_folder(path.parent)
                    if is_private(path.parent):
                        stack.close()
                        listener = stack.enter_context(_listening(path))


@contextlib.contextmanager
def _listening(path: Path) -> Iterator[trio.SocketListener]:
    """It gets its name only once it listens, so a socket that refuses is always a stale one."""
    scratch = path.with_suffix(".new")
    with socket.socket(socket.AF_UNIX) as plain:
        try:
            scratch.unlink(missing_ok=True)
            plain.bind(os.fspath(scratch))
            scratch.chmod(0o600)
            plain.listen(128)
            scratch.replace(path)
            with (own := trio.socket.from_stdlib_socket(plain)):
                yield trio.SocketListener(own)
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


async def sweep(paths: Iterable[Path]) -> list[Path]:
    """Delete the sockets of processes that were killed, and return the others."""
    live = []
    for path in sorted(paths):
        try:
            await (await trio.open_unix_socket(path)).aclose()
        except (ConnectionRefusedError, FileNotFoundError):
            with contextlib.suppress(OSError):
                path.unlink()
            continue
        except OSError:
            pass  # its backlog is full
        live.append(path)
    return live


async def _accept(listener: trio.SocketListener) -> trio.SocketStream:
    while True:
        try:
            return await listener.accept()
        except OSError:  # out of descriptors, for now
            await trio.sleep(0.1)


class Channel:
    def __init__(self, stream: trio.SocketStream) -> None:
        self.stream = stream
        self._splitter = LineSplitter(_MAX_LINE)
        self._lines: deque[object] = deque()
        self._sending = trio.Lock()

    async def send(self, message: Json) -> None:
        async with self._sending:
            with contextlib.suppress(trio.BrokenResourceError):  # `receive` will tell
                await self.stream.send_all(codec.encode(message) + b"\n")

    async def receive(self) -> Json | None:
        """None once the other side has gone, or has sent what is no message."""
        with contextlib.suppress(trio.BrokenResourceError, ValueError):
            while not self._lines and (data := await self.stream.receive_some()):
                self._lines += self._splitter.feed(bytes(data))
            if self._lines and isinstance(line := self._lines.popleft(), bytes):
                return as_object(codec.decode(line))
        return None

    def close(self) -> None:
        self.stream.socket.close()
