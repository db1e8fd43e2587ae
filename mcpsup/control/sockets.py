"""Where the control sockets are, and how messages are sent over them."""

import contextlib
import hashlib
import os
from collections import deque
from pathlib import Path
from typing import Final

import trio

from mcpsup import storage
from mcpsup.platform import local_sockets, private_files
from mcpsup.platform.accounts import is_private
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.framing import LineSplitter

_LONGEST_NAME: Final = 34  # of our sockets
_LONGEST_FOLDER: Final = local_sockets.MAX_PATH - len("/") - _LONGEST_NAME
_MAX_LINE: Final = 256 * 2**20


def key_of(place: Path) -> str:
    """A short name for a config file, or for the folder in which a config was discovered."""
    # Not the file's own real path, which changes whenever Kubernetes updates it.
    return digest(os.fsencode(Path(os.path.realpath(place.parent), os.path.normcase(place.name))))


def digest(data: bytes, length: int = 12) -> str:
    return hashlib.sha256(data).hexdigest()[:length]


def folders() -> list[Path]:
    """Where sockets may be: in the state folder, or a temporary one if that cannot be used."""
    usual = storage.state_folder() / "run"
    spare = local_sockets.short_folder(digest(os.fsencode(usual)))
    return [usual, spare] if len(os.fsencode(usual)) <= _LONGEST_FOLDER else [spare]


def make_folder() -> Path:
    for folder in folders():
        with contextlib.suppress(OSError):
            private_files.make_folder(folder)
        if is_private(folder) and os.access(folder, os.W_OK):
            return folder
    raise OSError(f"{folder} cannot be made, or is not ours alone")


class Channel:
    """Sends and receives JSON objects over a local socket, one on each line."""

    def __init__(self, stream: local_sockets.Stream) -> None:
        self.stream = stream
        self._splitter = LineSplitter(_MAX_LINE)
        self._lines: deque[object] = deque()
        self._sending = trio.Lock()

    async def send(self, message: Json) -> None:
        async with self._sending:
            with contextlib.suppress(trio.BrokenResourceError):  # `receive` will tell
                await self.stream.send_all(codec.encode(message) + b"\n")

    async def receive(self, *, exact: bool = False) -> Json | None:
        """None once the other side has gone, or has sent what is no message.

        With `exact`, decimals stay raw, so that a call's arguments keep their digits.
        """
        with contextlib.suppress(trio.BrokenResourceError, ValueError):
            while not self._lines and (data := await self.stream.receive_some()):
                self._lines += self._splitter.feed(bytes(data))
            if self._lines and isinstance(line := self._lines.popleft(), bytes):
                return as_object(codec.decode(line, exact=exact))
        return None

    def close(self) -> None:
        local_sockets.close(self.stream)
