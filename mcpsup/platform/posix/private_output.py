"""Opening a file, pipe or device that a user has named, for output that others must not read."""

import errno
import io
import os
import stat
import sys
from pathlib import Path

from mcpsup.platform import forks

assert sys.platform != "win32"


def is_stdout(path: Path) -> bool:
    if str(path) in ("/dev/stdout", "/dev/fd/1"):  # on macOS their `stat` names another device
        return True
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def write_all(fd: int, data: bytes) -> None:
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(fd, unwritten) :]


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o077


def open_output(path: Path) -> io.FileIO:
    """Raises OSError. It does not wait for a named pipe's reader, which may never come."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
    is_given = is_stdout(path)
    try:
        with forks.postponed():
            file = io.FileIO(os.dup(1) if is_given else os.open(path, flags, 0o600), "w")
            forks.withhold(file)
    except OSError as error:
        if error.errno == errno.ENXIO and path.is_fifo():
            raise OSError(error.errno, "it is a pipe that nothing reads") from None
        raise
    try:
        # What counts is what has been opened, since the name may lead elsewhere by now.
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) or (stat.S_ISFIFO(status.st_mode) and not is_given):
            if stat.S_ISFIFO(status.st_mode) and status.st_uid != os.geteuid():
                raise PermissionError(errno.EPERM, "it is another account's pipe")
            # On macOS a pipe without a name has the mode 0660, which cannot be changed.
            is_unnamed = stat.S_ISFIFO(status.st_mode) and not status.st_nlink
            if status.st_mode & 0o077 and not is_unnamed:
                os.fchmod(file.fileno(), 0o600)
        os.set_blocking(file.fileno(), True)
    except OSError:
        file.close()
        raise
    return file
