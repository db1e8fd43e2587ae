"""Noticing that a config's files have changed, and that their writers have finished."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Final

import trio

from mcpsup.config.files import read_document
from mcpsup.errors import ConfigError
from mcpsup.platform.file_notifier import FileNotifier
from mcpsup.platform.open_writers import has_writer

_SETTLE: Final = 0.1  # editors save in several steps
_SETTLE_IF_GONE: Final = 1.5  # and the first may be to move the old file away
_WRITE: Final = 300  # the longest pause of a writer that only inotify knows of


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
    with contextlib.closing(FileNotifier(list(seen))) as notifier:
        while True:
            notifier.watch()
            if _stamps(seen) == seen:
                await notifier.wait()
            now = _stamps(seen)
            is_gone = any(now[path] is None and seen[path] is not None for path in seen)
            await trio.sleep(_SETTLE_IF_GONE if is_gone else _SETTLE)
            changed = [path for path in seen if now[path] != seen[path]]
            is_whole = not any(_is_unfinished(path, notifier) for path in changed)
            if changed and is_whole and now == _stamps(seen):
                seen = now
                await on_change()


def _is_unfinished(path: Path, notifier: FileNotifier) -> bool:
    """Whether a file is being written. A lease tells for ours, the notifier for other users'."""
    # A file's times can be set without opening it, which looks like a write with no end.
    is_written = notifier.is_written(path) and _has_changed(path, time.time() - _WRITE)
    return (is_written or has_writer(path)) and not _is_whole_json(path)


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


def _is_whole_json(path: Path) -> bool:
    # A stranger's file may be a link to a pipe or a terminal, where a read would block.
    if path.suffix.lower().startswith(".json") and os.path.isfile(path):  # noqa: PTH113
        with contextlib.suppress(ConfigError):
            return bool(read_document(path).data)
    return False
