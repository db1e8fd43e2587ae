"""Hearing from watchdog that something has changed in some folders, or else polling."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import trio

from mcpsup.platform import folder_watches

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent
    from watchdog.observers.api import BaseObserver, ObservedWatch

_SLOW_POLL: Final = 30  # for network file systems, which send no events
_NOISE: Final = 100
_MAX_WATCHES: Final = 128  # each has a thread


class FolderEvents:
    """Wakes one task after changes to folders, and to the files of which `matters` is true.

    An event is only a hint: the task must look at the files. watchdog calls `matters` and
    `dispatch` in a thread of its own. It is imported and started by the first `watch`.
    """

    def __init__(self, matters: Callable[[str], bool]) -> None:
        self.problem: str | None = None  # why some folder is not watched
        self._matters = matters
        self._token = trio.lowlevel.current_trio_token()
        self._woken = trio.Event()
        self._is_waking = False
        self._polls_shallow = False
        self._observer: BaseObserver | None = None
        self._watches: dict[str, tuple[object, ObservedWatch]] = {}
        self._stale: set[str] = set()  # folders whose watch must be made again
        self._written: set[str] = set()
        self._other_writes = 0

    @property
    def is_noisy(self) -> bool:
        """Whether files that do not matter are written often. Each write costs us some time."""
        return self._other_writes >= _NOISE

    def watch(self, folders: Mapping[str, bool], *, writes: bool = True) -> bool:
        """Watch just these, each with all below it if True. Says whether any watch is new.

        Without `writes`, a write is heard of only when its file is closed.
        """
        wanted = {
            path: (is_deep, writes, _inode(path))
            for path, is_deep in folders.items()
            if is_deep or folder_watches.CAN_BE_SHALLOW
        }
        self._polls_shallow = len(wanted) < len(folders)
        self.problem, is_new = None, False
        for path, (was, watch) in list(self._watches.items()):
            if self._observer and (wanted.get(path) != was or path in self._stale):
                del self._watches[path]
                self._stale.discard(path)
                with contextlib.suppress(OSError):
                    self._observer.unschedule(watch)
                # Their closing may now go unheard.
                self._written -= {one for one in list(self._written) if one.startswith(f"{path}/")}
        for path in [path for path in wanted if path not in self._watches]:
            if len(self._watches) >= _MAX_WATCHES:
                self.problem = "there are too many folders"
                break
            try:
                os.scandir(path).close()  # watchdog is silent about a folder that it may not read
                watch = self._schedule(path, is_deep=folders[path], writes=writes)
                self._watches[path] = wanted[path], watch
                is_new = True
            except (FileNotFoundError, NotADirectoryError):  # it has just gone
                self.wake()
            except (OSError, RuntimeError) as error:  # no more watches, instances or threads
                self.problem = getattr(error, "strerror", None) or str(error)
        return is_new

    async def wait(self, poll: float, *, must_poll: bool = False) -> None:
        """Until something may have changed. That is after `poll` if events cannot be relied on."""
        polls = must_poll or self.problem or self._polls_shallow
        with trio.move_on_after(poll if polls else max(poll, _SLOW_POLL)):
            await self._woken.wait()
        self._woken, self._is_waking = trio.Event(), False

    def is_written(self, path: str) -> bool:
        """Whether it has been modified and not closed since. Only inotify tells of that."""
        return path in self._written

    def close(self) -> None:
        if self._observer is not None:
            with contextlib.suppress(OSError):
                self._observer.stop()
            self._observer.join()

    def dispatch(self, event: "FileSystemEvent") -> None:
        """What watchdog calls."""
        source, kind = os.fsdecode(event.src_path), event.event_type
        if kind in ("deleted", "moved") and source in self._watches:
            self._stale.add(source)  # its successor may get the same inode
        paths = [one for one in (source, os.fsdecode(event.dest_path)) if one]
        if event.is_directory:
            if kind not in ("created", "deleted", "moved"):  # some events were lost
                self._written.clear()
            elif kind != "deleted":  # only a new watch tells if the system has none left for it
                self._stale.update(
                    folder
                    for folder, (_, watch) in list(self._watches.items())
                    if watch.is_recursive and paths[-1].startswith(f"{folder}/")
                )
        elif not (paths := list(filter(self._matters, paths))):
            self._other_writes += kind == "modified"
            if kind != "modified" or self._other_writes != _NOISE:
                return
        elif kind == "modified" and type(self._observer).__name__ == "InotifyObserver":
            self._written.add(source)
        elif kind in ("closed", "moved", "deleted", "created"):
            self._written.difference_update(paths)
        self.wake()

    def wake(self) -> None:
        """End the current or the next `wait`. Any thread may call this."""
        if not self._is_waking:  # so that a burst of events is one call
            self._is_waking = True
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(lambda: self._woken.set())

    def _schedule(self, path: str, *, is_deep: bool, writes: bool) -> "ObservedWatch":
        from watchdog import events
        from watchdog.observers import Observer

        if self._observer is None:
            observer = Observer()
            observer.start()
            self._observer = observer
        # Not opening and reading, which a server's imports and our own looks would set off.
        kinds: list[type[FileSystemEvent]] = [
            *(events.FileCreatedEvent, events.FileDeletedEvent, events.FileMovedEvent),
            *(events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent),
            *(events.FileClosedEvent, events.EventsLostEvent),
            *((events.FileModifiedEvent, events.FileAttribEvent) if writes else ()),
        ]
        handler: Any = self
        return self._observer.schedule(handler, path, recursive=is_deep, event_filter=kinds)


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
