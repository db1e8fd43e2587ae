"""Locks by which the processes that use a folder keep the others from deleting it.

A user has the folder open with the right to add files, which `alone` refuses to share.
"""

import _winapi
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from mcpsup.platform.private_files import make_folder
from mcpsup.platform.windows import files

assert sys.platform == "win32"

_LIST: Final = 1  # FILE_LIST_DIRECTORY
_ADD_FILE: Final = 2
_FOLDER: Final = 0x02000000  # FILE_FLAG_BACKUP_SEMANTICS, without which a folder does not open


def use(folder: Path) -> contextlib.ExitStack:
    """Make the folder if it is missing, and be one of its users until the result is closed."""
    stack, share = contextlib.ExitStack(), files.SHARE_READ | files.SHARE_WRITE
    while True:
        make_folder(folder)
        with contextlib.suppress(FileNotFoundError):  # it has just been deleted
            handle = files.when_free(
                lambda: files.open_handle(folder, _ADD_FILE, share, flags=_FOLDER)
            )
            stack.callback(_winapi.CloseHandle, handle)
            return stack


@contextlib.contextmanager
def alone(folder: Path) -> Iterator[None]:
    """Keep new users waiting. Raises OSError if it has one already."""
    handle = files.open_handle(folder, _LIST, files.SHARE_READ | files.SHARE_DELETE, flags=_FOLDER)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)
