"""Noticing that a config's files have changed, and that their writers have finished."""

import contextlib
import os
import struct
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, Final

import trio

from mcpsup.config.files import read_document
from mcpsup.config.open_writers import has_writer
from mcpsup.errors import ConfigError

_POLL: Final = 1
_POLL_BESIDE_INOTIFY: Final = 30  # for network file systems, which tell it nothing
_SETTLE: Final = 0.1  # editors save in several steps
_SETTLE_IF_GONE: Final = 1.5  # and the first may be to move the old file away
_WRITE: Final = 300  # the longest pause of a writer that only inotify knows of
_MODIFY: Final = 0x2
# IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO and IN_DELETE: whoever wrote it is done with that name.
_DONE: Final = 0x8 | 0x40 | 0x80 | 0x200
_OTHERS: Final = 0x4 | 0x100  # IN_ATTRIB and IN_CREATE
_ADD_TO_MASK: Final = 0x20000000
_EVENT: Final = struct.Struct("iIII")


async def follow(
    files: Iterable[Path], on_change: Callable[[], Awaitable[None]], since: float
) -> None:
    """Call `on_change` after each change, also for one between `since` and now."""
    seen = {
        path: None
        if _has_changed(path, since) or (has_writer(path) and not _is_whole_json(path))
        else _stamp(path)
        for path in files
    }
    with contextlib.closing(_Notifier(list(seen))) as notifier:
        while True:
            notifier.watch()
            if _stamps(seen) == seen:
                await notifier.wait()
            now = _stamps(seen)
            is_gone = any(now[path] is None and seen[path] is not None for path in seen)
            await trio.sleep(_SETTLE_IF_GONE if is_gone else _SETTLE)
            changed = [path for path in seen if now[path] != seen[path]]
            if changed and now == _stamps(seen) and not notifier.has_writer(changed):
                seen = now
                await on_change()


def _has_changed(path: Path, since: float) -> bool:
    try:
        return path.stat().st_ctime > since
    except OSError:
        return False


def _stamps(paths: Iterable[Path]) -> dict[Path, object]:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Notifier:
    """inotify on Linux, and elsewhere a pause between two looks."""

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
        """The files, and the folders that lead to them now."""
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

    def has_writer(self, paths: list[Path]) -> bool:
        """A lease tells for our own files, and the events tell for those of other accounts."""
        self._read_events()
        return any(
            (has_writer(path) or self._is_written(path)) and not _is_whole_json(path)
            for path in paths
        )

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)

    def _is_written(self, path: Path) -> bool:
        """A file's times can be set without opening it, which looks like a write with no end."""
        return self._files.get(path) in self._written and _has_changed(path, time.time() - _WRITE)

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


def _is_whole_json(path: Path) -> bool:
    with contextlib.suppress(ConfigError):
        return path.suffix.lower().startswith(".json") and bool(read_document(path).data)
    return False


def _ways_to(path: Path) -> list[Path]:
    """A link to one of its folders may be swapped too."""
    return [path, Path(os.path.realpath(path)), *filter(os.path.islink, path.parents)]


def _folder(path: Path) -> Path:
    return next(folder for folder in path.parents if os.path.isdir(folder))
