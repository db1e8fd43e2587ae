"""Making files and folders that only our own account can read."""

import io
import os
import tempfile
from pathlib import Path


def make_folder(folder: Path) -> None:
    """Make it and its missing parents. Those that exist stay as they are."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def replace(path: Path, data: bytes, *, keep_mode: bool = False) -> None:
    """Write a file atomically, so that no reader and no crash finds a part of it.

    With `keep_mode`, a file that exists keeps its permissions.
    """
    mode = path.stat().st_mode & 0o777 if keep_mode and path.exists() else 0o600
    make_folder(path.parent)
    fd, scratch = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")  # mode 0600
    try:
        with os.fdopen(fd, "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(fd, mode)
            os.fsync(fd)
        Path(scratch).replace(path)
    finally:
        Path(scratch).unlink(missing_ok=True)


def open_to_append(path: Path) -> io.FileIO:
    """Open a file for unbuffered appending and reading, and make it if it is missing."""
    make_folder(path.parent)
    return io.FileIO(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600))
