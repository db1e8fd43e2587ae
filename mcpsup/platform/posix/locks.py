"""Locks on files, between tasks and processes."""

import contextlib
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from mcpsup.platform import forks
from mcpsup.platform.private_files import make_folder

assert sys.platform != "win32"


@contextlib.asynccontextmanager
async def locked(path: Path) -> AsyncIterator[int]:
    """Keep other tasks and processes from changing a file. The lock dies with its descriptor."""
    import fcntl

    make_folder(path.parent)
    fd = forks.open_descriptor(path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR)
    try:
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await trio.sleep(0.02)
        yield fd
    finally:
        forks.close(fd)
