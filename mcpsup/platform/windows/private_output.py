"""Opening a file, pipe or device that a user has named, for output that others must not read."""

import errno
import io
import msvcrt
import os
import stat
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Final

from mcpsup.platform.windows import files, security

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

assert sys.platform == "win32"

_WRITE_DAC: Final = 0x40000


def is_stdout(path: Path) -> bool:
    """Only a file can be recognized: pipes and devices all have the same number."""
    try:
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


class _PipeEnd(io.FileIO):
    """Reports that its reader has gone as POSIX does. The C runtime says "Invalid argument"."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None


def writer(fd: int) -> io.BufferedWriter:
    """Unlike `os.write`, it gives UTF-8 to a console as characters. The descriptor stays open."""
    if stat.S_ISFIFO(os.fstat(fd).st_mode):
        return io.BufferedWriter(_PipeEnd(fd, "w", closefd=False))
    return open(fd, "wb", closefd=False)


def write_all(fd: int, data: bytes) -> None:
    with writer(fd) as file:
        file.write(data)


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
