"""Hearing from the system that files may have changed."""

import contextlib
import os
import struct
import sys
from pathlib import Path
from typing import Any, Final

import trio

_POLL: Final = 1
_POLL_BESIDE_INOTIFY: Final = 30  # for network file systems, which tell it nothing
_MODIFY: Final = 0x2
# IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO and IN_DELETE: whoever wrote it is done with that name.
_DONE: Final = 0x8 | 0x40 | 0x80 | 0x200
_OTHERS: Final = 0x4 | 0x100  # IN_ATTRIB and IN_CREATE
_ADD_TO_MASK: Final = 0x20000000
_EVENT: Final = struct.Struct("iIII")


class FileNotifier:
    """Waits for files to change: with inotify on Linux, and elsewhere by polling."""

    _libc: Any

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._fd = -1
        self._is_whole = False  # every folder is watched
        self._files: dict[Path, int] = {}  # each one's watch, which is for its inode
        self._written: set[int] = set()  # the watches that have seen a write, and no close since
        if sys.platform == "linux":
            with contextlib.suppress(ImportError, OSError, AttributeError):
                import ctypes

                self._libc = ctypes.CDLL(None)
                self._fd = self._libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)

    def watch(self) -> None:
        """Watch the files, and the folders that lead to them now."""
        if self._fd >= 0:
            self._read_events()
            folders = {_folder(one) for path in self._paths for one in _ways_to(path)}
            self._is_whole = min(self._add(one, _DONE | _OTHERS) for one in folders) >= 0
            self._files = {path: self._add(path, _MODIFY | _DONE) for path in self._paths}

    async def wait(self) -> None:
        """Until something may have changed."""
        with trio.move_on_after(_POLL_BESIDE_INOTIFY if self._is_whole else _POLL):
            if self._fd < 0:
                await trio.sleep_forever()
            await trio.lowlevel.wait_readable(self._fd)

    def is_written(self, path: Path) -> bool:
        """Whether it has been modified, and not closed since."""
        self._read_events()
        return self._files.get(path) in self._written

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)

    def _add(self, path: Path, events: int) -> int:
        return int(self._libc.inotify_add_watch(self._fd, os.fsencode(path), events | _ADD_TO_MASK))

    def _read_events(self) -> None:
        with contextlib.suppress(OSError):  # there are no more
            while data := os.read(self._fd, 64 * 1024):
                position = 0
                while position < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, position)
                    position += _EVENT.size + length
                    if watch < 0:  # some were lost
                        self._written.clear()
                    elif mask & (_MODIFY | _DONE):
                        (self._written.add if mask & _MODIFY else self._written.discard)(watch)


def _ways_to(path: Path) -> list[Path]:
    """The paths whose change affects this file: itself, its target and links among its folders."""
    return [path, Path(os.path.realpath(path)), *filter(os.path.islink, path.parents)]


def _folder(path: Path) -> Path:
    return next(folder for folder in path.parents if os.path.isdir(folder))
