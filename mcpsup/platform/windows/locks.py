"""Locks on files, between tasks and processes.

A lock is a handle that shares its file with no other. Like `flock`, and unlike a locked range of
bytes, it can be passed to a child, and it lasts until its last copy is closed.
"""

import _winapi
import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from mcpsup.platform.private_files import make_folder
from mcpsup.platform.windows import files, security

assert sys.platform == "win32"


@contextlib.asynccontextmanager
async def locked(path: Path) -> AsyncIterator[int]:
    """Keep other tasks and processes from changing a file. The lock dies with its handle."""
    make_folder(path.parent)
    lock, private = path.with_suffix(".lock"), security.private_attributes()
    while True:
        try:
            handle = files.open_handle(lock, files.WRITE, 0, files.OPEN_ALWAYS, private)
            break
        except OSError as error:
            if error.winerror != files.SHARING_VIOLATION:
                raise
        await trio.sleep(0.02)
    try:
        yield handle
    finally:
        _winapi.CloseHandle(handle)
