"""Making files and folders with the permissions that `private_files` asks for."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

assert sys.platform != "win32"

T = TypeVar("T")


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)


def create(path: Path, *, like: Path | None, is_public: bool) -> int:
    """A new file to write: private, or with the permissions of `like`, or with ordinary ones."""
    old = like.stat() if like else None
    is_ordinary = is_public and old is None
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if is_ordinary else 0o600)
    try:
        if old is not None:
            with contextlib.suppress(OSError):
                os.fchown(fd, -1, old.st_gid)
                os.fchown(fd, old.st_uid, -1)
        if not is_ordinary:
            os.fchmod(fd, old.st_mode & 0o777 if old else 0o600)
    except OSError:
        os.close(fd)
        raise
    return fd


def open_to_append(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)


def when_free(action: Callable[[], T]) -> T:
    """Here an open file is in nobody's way."""
    return action()


def is_in_use(error: OSError) -> bool:
    return False
