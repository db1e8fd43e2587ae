"""Hearing at once, from Linux's inotify, that a file's name has come, gone or got another file.

Unlike watchdog, it needs no thread, and one descriptor for any number of folders.
"""

import contextlib
import ctypes
import io
import os
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from pathlib import Path
from typing import Final

import trio

from mcpsup.platform import forks

_CHANGES: Final = 0x40 | 0x80 | 0x100 | 0x200  # IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE


@contextlib.contextmanager
def watching(paths: Collection[Path]) -> Iterator[Callable[[], Awaitable[None]]]:
    """Gives a function that waits until one of them may have changed since its last return.

    That is only a hint, so look now and then too: the system may have no watch left, a network
    file system tells nothing, and nor does the renaming of a folder further up.
    """
    try:
        events = _open_inotify()
    except OSError:
        yield trio.sleep_forever
        return
    names = {os.fsencode(one.name) + b"\0" for one in paths}

    async def changed() -> None:
        while True:
            await trio.lowlevel.wait_readable(events)
            batch = events.read(64 * 1024) or b""
            if any(name in batch for name in names):
                return

    with events:
        add_watch = ctypes.CDLL(None).inotify_add_watch
        for folder in {one.parent for one in paths}:
            add_watch(events.fileno(), os.fsencode(folder), _CHANGES)
        yield changed


def _open_inotify() -> io.FileIO:
    if sys.platform != "linux":
        raise OSError("only Linux can")
    with forks.postponed():
        fd = ctypes.CDLL(None).inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if fd < 0:
            raise OSError("there is no inotify instance left")
        return forks.withhold(io.FileIO(fd))
