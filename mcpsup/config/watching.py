"""Noticing that a config's files have changed."""

import contextlib
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Final

import trio

_POLL: Final = 1
_POLL_BESIDE_INOTIFY: Final = 30  # for network file systems, which tell it nothing
_SETTLE: Final = 0.1  # editors save in several steps
_SETTLE_IF_GONE: Final = 1.5  # and the first may be to move the old file away
# IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE and IN_DELETE.
_EVENTS: Final = 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200


async def follow(
    files: Iterable[Path], on_change: Callable[[], Awaitable[None]], since: float
) -> None:
    """Call `on_change` after each change, also for one between `since` and now."""
    seen = {path: None if _has_changed(path, since) else _stamp(path) for path in files}
    while True:
        with _notifier(seen) as fd:
            if _stamps(seen) == seen:
                with trio.move_on_after(_POLL if fd is None else _POLL_BESIDE_INOTIFY):
                    if fd is None:
                        await trio.sleep_forever()
                    await trio.lowlevel.wait_readable(fd)
        now = _stamps(seen)
        is_gone = any(now[path] is None and seen[path] is not None for path in seen)
        await trio.sleep(_SETTLE_IF_GONE if is_gone else _SETTLE)
        if now != seen and now == _stamps(seen):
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


@contextlib.contextmanager
def _notifier(paths: Iterable[Path]) -> Iterator[int | None]:
    """On Linux, a descriptor that can be read once anything happens in these files' folders."""
    fd = None
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            fd = _inotify({_folder(one) for path in paths for one in _ways_to(path)})
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)


def _inotify(folders: Iterable[Path]) -> int | None:
    import ctypes

    libc = ctypes.CDLL(None)
    if (fd := libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)) < 0:
        return None
    if all(libc.inotify_add_watch(fd, os.fsencode(one), _EVENTS) >= 0 for one in folders):
        return int(fd)
    os.close(fd)
    return None


def _ways_to(path: Path) -> list[Path]:
    """A link to one of its folders may be swapped too."""
    return [path, Path(os.path.realpath(path)), *filter(os.path.islink, path.parents)]


def _folder(path: Path) -> Path:
    return next(folder for folder in path.parents if os.path.isdir(folder))
