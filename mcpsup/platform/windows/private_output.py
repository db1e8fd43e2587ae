"""Opening a file, pipe or device that a user has named, for output that others must not read."""

import errno
import io
import msvcrt
import os
import stat
import sys
from pathlib import Path
from typing import Final

from mcpsup.platform.windows import files, security

assert sys.platform == "win32"

_WRITE_DAC: Final = 0x40000


def is_stdout(path: Path) -> bool:
    """Only a file can be recognized: pipes and devices all have the same number."""
    try:
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def is_private(path: Path) -> bool:
    return security.is_private(path)


def open_output(path: Path) -> io.FileIO:
    """Raises OSError."""
    if is_stdout(path):
        msvcrt.setmode(fd := os.dup(1), os.O_BINARY)
        return io.FileIO(fd, "w")
    is_device = os.path.abspath(path).startswith("\\\\.\\")  # noqa: PTH100 - it maps NUL there
    if is_device:
        handle = files.open_handle(path, files.WRITE, files.SHARE_ALL, flags=security.ANONYMOUS)
    else:
        access, private = files.APPEND | _WRITE_DAC, security.private_attributes()
        handle = files.open_handle(path, access, files.SHARE_ALL, files.OPEN_ALWAYS, private)
    file = io.FileIO(files.as_descriptor(handle), "w")
    try:
        if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
            if security.owner_of(handle) not in (security.own_account(), security.ADMINISTRATORS):
                raise PermissionError(errno.EPERM, "it is another account's pipe")
        elif not is_device and not is_private(path):
            security.make_private(handle)
    except OSError:
        file.close()
        raise
    return file
