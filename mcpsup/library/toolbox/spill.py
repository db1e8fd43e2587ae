"""Private files for what does not fit into an output. No server has a say in their names."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

import trio
from msgspec import Struct

from mcpsup.platform import private_files

_SUFFIXES: Final = {
    "application/json": ".json",
    "application/pdf": ".pdf",
    "audio/mpeg": ".mp3",
    "audio/wav": ".wav",
    "image/gif": ".gif",
    "image/jpeg": ".jpg",
    "image/png": ".png",
    "image/webp": ".webp",
    "text/plain": ".txt",
}


class Spill(Struct, frozen=True):
    folder: Path | None
    warn: Callable[[str], None]

    async def save(self, data: bytes, mime_type: str) -> Path | None:
        if self.folder is None:
            return None
        suffix = _SUFFIXES.get(mime_type, ".bin")
        try:
            return await trio.to_thread.run_sync(
                _write, self.folder, data, suffix, abandon_on_cancel=True
            )
        except OSError as error:
            self.warn(f"a result cannot be saved in {self.folder}: {error.strerror}")
            return None


def _write(folder: Path, data: bytes, suffix: str) -> Path:
    private_files.make_folder(folder)
    fd = None
    while fd is None:
        path = folder.absolute() / f"result-{os.urandom(4).hex()}{suffix}"
        with contextlib.suppress(FileExistsError):
            fd = private_files.create(path)
    try:
        with os.fdopen(fd, "wb") as file:
            file.write(data)
    except OSError:
        path.unlink()
        raise
    return path
