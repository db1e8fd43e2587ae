"""Noticing that a config's files have changed, and that their writers have finished."""

import contextlib
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Final

import trio

from mcpsup.config.files import read_document
from mcpsup.config.folder_events import FolderEvents
from mcpsup.errors import ConfigError
from mcpsup.platform.file_times import changed_at
from mcpsup.platform.open_writers import has_writer, knows_writers

_POLL: Final = 1
_SETTLE: Final = 0.1  # editors save in several steps
_SETTLE_IF_GONE: Final = 1.5  # and the first may be to move the old file away
_WRITE: Final = 300  # the longest pause of a writer that only inotify knows of


async def follow(
    files: Iterable[Path],
    on_change: Callable[[], Awaitable[None]],
    since: float,
    begin: float = -math.inf,
) -> None:
    """Call `on_change` after each change, also for one between `since` and now.

    Until `begin`, on trio's clock, this does no more than note how the files are.
    """
    seen = {
        path: None
        if _has_changed(path, since) or (has_writer(path) and not _is_whole_json(path))
        else _stamp(path)
        for path in files
    }
    await trio.sleep_until(begin)
    names: set[str] = set()
    with contextlib.closing(FolderEvents(lambda path: Path(path).name in names)) as events:
        while True:
            ways = [one for path in seen for one in _ways_to(path)]
            names = {name for one in ways for name in (*one.parts, *_link_parts(one))}
            # An audit log beside the config would otherwise add an event to each call.
            writes = not (events.is_noisy and all(map(knows_writers, seen)))
            events.watch(dict.fromkeys(map(_folder, ways), False), writes=writes)
            if _stamps(seen) == seen:
                await events.wait(_POLL, must_poll=not writes or any(map(_is_also_elsewhere, seen)))
            now = _stamps(seen)
            is_gone = any(now[path] is None and seen[path] is not None for path in seen)
            await trio.sleep(_SETTLE_IF_GONE if is_gone else _SETTLE)
            changed = [path for path in seen if now[path] != seen[path]]
            is_whole = not any(_is_unfinished(path, events) for path in changed)
            if changed and is_whole and now == _stamps(seen):
                seen = now
                await on_change()


def _ways_to(path: Path) -> list[Path]:
    """The paths whose change affects this file: itself, its target and links among its folders."""
    path = path.absolute()
    return [path, Path(os.path.realpath(path)), *filter(os.path.islink, path.parents)]


def _link_parts(path: Path) -> tuple[str, ...]:
    """A link may lead through another, as Kubernetes' do through `..data`."""
    try:
        return path.readlink().parts
    except OSError:
        return ()


def _folder(path: Path) -> str:
    return os.path.realpath(next(folder for folder in path.parents if os.path.isdir(folder)))


def _is_also_elsewhere(path: Path) -> bool:
    """Whether it is a hard link or mounted on its own. Its folder then hears nothing of a write."""
    try:
        real = Path(os.path.realpath(path))
        return real.stat().st_nlink > 1 or real.stat().st_dev != real.parent.stat().st_dev
    except OSError:
        return False


def _is_unfinished(path: Path, events: FolderEvents) -> bool:
    """Whether a file is being written. A lease tells for ours, the events for other users'."""
    # A file's times can be set without opening it, which looks like a write with no end.
    is_recent = _has_changed(path, time.time() - _WRITE)
    is_written = is_recent and events.is_written(os.path.realpath(path))
    return (is_written or has_writer(path)) and not _is_whole_json(path)


def _has_changed(path: Path, since: float) -> bool:
    try:
        return changed_at(path.stat()) > since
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
