"""Making files and folders that only our own account can read."""

import contextlib
import io
import os
from pathlib import Path


def make_folder(folder: Path) -> None:
    """Make it and its missing parents. Those that exist stay as they are."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def replace(path: Path, data: bytes, *, keep_mode: bool = False, is_public: bool = False) -> None:
    """Write a file atomically, so that no reader and no crash finds a part of it.

    With `keep_mode`, a file that exists keeps its permissions and, if we may set it, its owner.
    With `is_public`, a new one gets the permissions of any ordinary file.
    """
    old = path.stat() if keep_mode and path.exists() else None
    make_folder(path.parent)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    mode = 0o666 if is_public and old is None else 0o600
    fd = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with os.fdopen(fd, "wb") as file:
            file.write(data)
            file.flush()
            if old is not None:
                with contextlib.suppress(OSError):
                    os.fchown(fd, -1, old.st_gid)
                    os.fchown(fd, old.st_uid, -1)
            if old is not None or not is_public:
                os.fchmod(fd, old.st_mode & 0o777 if old else 0o600)
            os.fsync(fd)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def open_to_append(path: Path) -> io.FileIO:
    """Open a file for unbuffered appending and reading, and make it if it is missing."""
    make_folder(path.parent)
    return io.FileIO(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600))
