"""Where the sockets are, and JSON lines over them."""

import contextlib
import hashlib
import os
from collections import deque
from pathlib import Path
from typing import Final

import trio

from mcpsup import storage
from mcpsup.platform.accounts import is_private, own_uid
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.framing import LineSplitter

# A socket's whole path may have 103 bytes on macOS, and our names take up to 34.
_LONGEST_FOLDER: Final = 68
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
    spare = Path(f"/tmp/mcpsup-{own_uid()}-{digest(os.fsencode(usual))}")
    return [usual, spare] if len(os.fsencode(usual)) <= _LONGEST_FOLDER else [spare]


def make_folder() -> Path:
    for folder in folders():
        with contextlib.suppress(OSError):
            storage.make_folder(folder)
        if is_private(folder) and os.access(folder, os.W_OK):
            return folder
    raise OSError(f"{folder} cannot be made, or is not ours alone")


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
