"""Noticing that a file is still being written, as by `fetch-secrets > keys.env`.

Linux grants a read lease only on a file that nobody has open for writing, and makes a new writer
wait while it is held. It grants none on another account's file, and other systems have no leases.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from mcpsup.errors import ConfigError


@contextlib.contextmanager
def writers_kept_out(path: Path) -> Iterator[None]:
    """Raises ConfigError if another process is writing the file, as far as that can be known."""
    with contextlib.ExitStack() as stack:
        if _has_writer(path, stack) and not _is_open_here(path):
            raise ConfigError(f"{path}: another program is still writing it")
        yield


def has_writer(path: Path) -> bool:
    with contextlib.ExitStack() as stack:
        return _has_writer(path, stack)


def knows_writers(path: Path) -> bool:
    """Whether `has_writer` can tell for this file, as long as it is not replaced."""
    try:
        return sys.platform == "linux" and path.stat().st_uid == os.geteuid()
    except OSError:
        return sys.platform == "linux"


def _has_writer(path: Path, stack: contextlib.ExitStack) -> bool:
    """Whether the file has a writer. If not, writers are kept out until `stack` is closed."""
    if sys.platform == "linux" and os.path.isfile(path):  # noqa: PTH113
        import fcntl

        try:
            stack.callback(os.close, fd := os.open(path, os.O_RDONLY))
            # A writer's arrival is signalled. SIGIO would end us, where SIGURG is ignored.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            stack.callback(_release, fd)
        except OSError as error:
            return isinstance(error, BlockingIOError) and not _is_on_network(path)
    return False


def _release(fd: int) -> None:
    """End the lease. Closing is not enough: a child being spawned shares the descriptor."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _is_open_here(path: Path) -> bool:
    """Whether the writer is our own process, which may load a temporary file that it holds."""
    import psutil

    real = os.path.realpath(path)
    return any(
        one.path == real and getattr(one, "mode", "r") != "r"
        for one in psutil.Process().open_files()
    )


def _is_on_network(path: Path) -> bool:
    """Whether the file is on NFS or SMB, which refuse a lease even when nobody is writing."""
    import psutil

    real = Path(os.path.realpath(path))
    mounts = [
        one for one in psutil.disk_partitions(all=True) if real.is_relative_to(one.mountpoint)
    ]
    nearest = max(reversed(mounts), key=lambda one: len(one.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(("nfs", "cifs", "smb"))
