"""Opening files with an access control list and a sharing mode, which `open` cannot give."""

import _winapi
import contextlib
import ctypes
import msvcrt
import os
import sys
import time
from collections.abc import Callable
from ctypes import wintypes
from pathlib import Path
from typing import Final, TypeVar

from mcpsup.platform.windows import security

assert sys.platform == "win32"

T = TypeVar("T")

# From winnt.h, fileapi.h and winerror.h.
READ: Final = 0x120089
WRITE: Final = 0x120116
APPEND: Final = 0x120114  # without FILE_WRITE_DATA, each write goes to the end in one step
SHARE_READ: Final = 1
SHARE_WRITE: Final = 2
SHARE_DELETE: Final = 4
SHARE_ALL: Final = 7
CREATE_NEW: Final = 1
OPEN_EXISTING: Final = 3
OPEN_ALWAYS: Final = 4
SHARING_VIOLATION: Final = 32
INVALID_HANDLE: Final = wintypes.HANDLE(-1).value

_BUSY_FOR: Final = 2  # seconds for which a reader, an indexer or a virus scanner may be in the way

_kernel32: Final = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateFileW.restype = wintypes.HANDLE


def open_handle(
    path: Path | str,
    access: int,
    share: int,
    creation: int = OPEN_EXISTING,
    attributes: security.Attributes | None = None,
    flags: int = 0,
) -> int:
    """CreateFile. Raises OSError."""
    if "\0" in (name := os.fspath(path)):
        raise ValueError("embedded null character")
    given = attributes and ctypes.byref(attributes)
    handle: int = _kernel32.CreateFileW(name, access, share, given, creation, flags, None)
    if handle == INVALID_HANDLE:
        raise _last_error(name)
    return handle


def as_descriptor(handle: int) -> int:
    """A binary file descriptor, which owns the handle from now on."""
    try:
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
    except OSError:
        _winapi.CloseHandle(handle)
        raise


def make_private_folder(folder: Path) -> None:
    """Unlike `mkdir(0o700)`, this sets an access list in every release of Python."""
    attributes = security.private_attributes(is_folder=True)
    if not _kernel32.CreateDirectoryW(str(folder), ctypes.byref(attributes)):
        error = _last_error(str(folder))
        if not folder.is_dir():
            raise error


def create(path: Path, *, like: Path | None, is_public: bool) -> int:
    """A new file to write: private, or with the permissions of `like`, or with ordinary ones."""
    with contextlib.ExitStack() as stack:
        attributes = None if is_public else security.private_attributes()
        if like is not None:
            attributes = stack.enter_context(security.attributes_like(like))
        return as_descriptor(open_handle(path, WRITE, SHARE_ALL, CREATE_NEW, attributes))


def open_to_append(path: Path) -> int:
    """Others may append to the file too, and may move or delete it."""
    private = security.private_attributes()
    return as_descriptor(open_handle(path, READ | APPEND, SHARE_ALL, OPEN_ALWAYS, private))


def when_free(action: Callable[[], T]) -> T:
    """A file cannot be replaced while it is open, nor opened while it is being replaced."""
    deadline, pause = time.monotonic() + _BUSY_FOR, 0.001
    while True:
        try:
            return action()
        except PermissionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


def is_in_use(error: OSError) -> bool:
    """Whether a move has failed because its source or its target is open."""
    return isinstance(error, PermissionError)


def _last_error(name: str) -> OSError:
    code = ctypes.get_last_error()
    return OSError(None, ctypes.FormatError(code).rstrip("."), name, code)
