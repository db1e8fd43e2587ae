"""Locks by which the processes that use a folder keep the others from deleting it."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from mcpsup.platform import forks
from mcpsup.platform.private_files import make_folder

assert sys.platform != "win32"


def use(folder: Path) -> contextlib.ExitStack:
    """Make the folder if it is missing, and be one of its users until the result is closed."""
    while True:
        make_folder(folder)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            stack.callback(forks.close, fd := forks.open_descriptor(folder, os.O_RDONLY))
            fcntl.flock(fd, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(fd), folder.stat()):  # or else it has just been deleted
                return stack.pop_all()


@contextlib.contextmanager
def alone(folder: Path) -> Iterator[None]:
    """Keep new users waiting. Raises OSError if it has one already."""
    fd = forks.open_descriptor(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        forks.close(fd)
