"""The process that mcpsup itself runs in: its system, its limits and its standard streams."""

import contextlib
import math
import os
import select
import signal
import sys
from collections.abc import Iterator
from typing import Final

from mcpsup.platform import open_files

assert sys.platform != "win32"

_DETACHED: Final = "MCPSUP_DETACHED"


def prepare() -> None:
    """Set the process up for a command. The library does not do this to its host."""

    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each large
    # message gets fresh pages from the kernel, which costs more than handling it.
    bytes(4 * 2**20)
    # A host that ignores SIGCHLD passes that on, and exit statuses would be lost.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    open_files.raise_limit()


def descriptor_limit() -> float:
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return math.inf if limit < 0 else limit


def open_descriptors() -> int:
    import psutil

    return psutil.Process().num_fds()


def detach() -> None:
    """Go on in a process that is nobody's child.

    Call it first of all: no thread may have started, and what came before may be run again.
    """
    if sys.platform == "darwin":
        # Its libraries may crash in a fork that has not exec'd, as when asked for the proxies.
        if os.environ.pop(_DETACHED, None) is None:
            command = [sys.executable, *sys.orig_argv[1:]]
            os.posix_spawn(sys.executable, command, {**os.environ, _DETACHED: "1"})
            os._exit(0)
    elif os.fork():
        os._exit(0)


@contextlib.contextmanager
def nonblocking_stdio() -> Iterator[None]:
    """Make stdin and stdout non-blocking, and restore their modes afterwards.

    The mode is shared with whoever else has these streams, such as a shell.
    """
    modes = {fd: os.get_blocking(fd) for fd in (0, 1)}
    try:
        for fd in modes:
            os.set_blocking(fd, False)
        yield
    finally:
        for fd, blocking in modes.items():
            os.set_blocking(fd, blocking)


def write_stderr(data: bytes) -> None:
    """Write all of `data`, however long that takes, unless stderr has been closed."""
    while data:
        try:
            data = data[os.write(2, data) :]
        except BlockingIOError:  # it shares a terminal with our non-blocking stdout
            select.select([], [2], [])
        except OSError:
            return
