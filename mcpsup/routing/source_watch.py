"""Restarting a server when the files of its `watch` change."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

import trio

from mcpsup import storage
from mcpsup.config.files import user_path
from mcpsup.config.folder_events import FolderEvents
from mcpsup.config.globs import Globs, Scan, Stamp
from mcpsup.config.model import ServerConfig
from mcpsup.observe.events import Event, Warned
from mcpsup.observe.states import COMING_UP, State
from mcpsup.routing.watch_loop_guard import WatchLoopGuard
from mcpsup.supervision.lifecycle import events as lifecycle
from mcpsup.supervision.table import ServerTable
from mcpsup.text import count, printable
from mcpsup.transports.base import internal_failure

_SETTLE: Final = 0.06  # editors save in several steps, and a checkout writes many files
_SETTLE_IF_GONE: Final = 0.2  # a build may first empty its folder
_LONGEST_BURST: Final = 2
_POLL: Final = 0.25
_POLL_PER_ENTRY: Final = 0.001  # which keeps polling to about a hundredth of a core
_FILE_CLOCK_LAG: Final = 0.01


async def problems(config: ServerConfig, project: Path) -> list[str]:
    """What is wrong with a server's globs, for `check`."""
    if not config.watch or config.is_off:
        return []
    globs = _globs_of(config, project)
    found = await trio.to_thread.run_sync(lambda: list(globs.unmatched(globs.scan())))
    return list(map(printable, [*globs.problems, *found]))


def _globs_of(config: ServerConfig, project: Path) -> Globs:
    return Globs(config.watch, str(project / user_path(config.cwd)), str(storage.state_folder()))


def _differing(old: dict[str, Stamp], new: dict[str, Stamp]) -> set[str]:
    return {path for path, _ in old.items() ^ new.items()}


class SourceWatch:
    """Watches one server's files. Events only wake it: two scans tell what has changed."""

    def __init__(self, table: ServerTable, server: str, emit: Callable[[Event], None]) -> None:
        self._table = table
        self._actor = table.actors[server]
        self._emit = emit
        self._globs = _globs_of(table.configs[server], table.folder)
        self._events = FolderEvents(self._matters)
        self._scope = trio.CancelScope()
        self._began = time.time()
        self._links: set[str] = set()
        self._loop_guard = WatchLoopGuard()
        self._put_off: dict[str, float] = {}  # files, each with the time of its restart
        self._restless: set[str] = set()  # the files whose latest change restarted nothing
        self._said: set[str] = set()
        self._was_starting = self._is_starting
        self._start_ended = -math.inf

    def on_server_change(self) -> None:
        if self._was_starting:
            self._start_ended = time.time() - _FILE_CLOCK_LAG
        self._was_starting = self._is_starting

    @property
    def _is_starting(self) -> bool:
        """Also if it is a replacement that starts."""
        return not self._actor.states.isdisjoint(COMING_UP)

    def stop(self) -> None:
        self._scope.cancel()

    async def run(self) -> None:
        with self._scope, contextlib.closing(self._events):
            try:
                await self._follow()
            except Exception as error:  # a bug, which must not reach the servers
                self._warn(
                    f"its files are no longer watched, after {internal_failure(error).cause}"
                )

    async def _follow(self) -> None:
        scan = await self._scan()
        unmatched = await trio.to_thread.run_sync(list, self._globs.unmatched(scan))
        for problem in (*self._globs.problems, *unmatched):
            self._warn(problem)
        # The server may have read a file before a save that came before this first scan.
        known = {
            path: stamp._replace(size=-1) if stamp.changed > self._began else stamp
            for path, stamp in scan.files.items()
        }
        while True:
            if scan.files != known:
                scan = await self._settled(scan, known)
                self._on_changes(known, scan.files)
                known = scan.files
            with trio.move_on_at(min(self._put_off.values(), default=math.inf)):
                await self._events.wait(_POLL + _POLL_PER_ENTRY * scan.entries)
            scan = await self._scan()
            if scan.files == known:
                self._restart_if_quiet()
                await trio.sleep(_SETTLE / 2)  # or other files' events would keep us scanning

    async def _scan(self) -> Scan:
        scan = await trio.to_thread.run_sync(self._globs.scan, abandon_on_cancel=True)
        self._links = scan.links
        if await trio.to_thread.run_sync(self._events.watch, scan.folders):
            self._events.wake()  # to find what changed before its folder was watched
        if problem := self._events.problem:
            advice = " Raise fs.inotify.max_user_watches and max_user_instances."
            advice = advice if "inotify" in problem else ""
            self._warn_once("polling", f"its files are polled, which is slower: {problem}.{advice}")
        return scan

    async def _settled(self, scan: Scan, known: dict[str, Stamp]) -> Scan:
        """Wait for the end of a burst of changes, and for their writers to close the files."""
        deadline = trio.current_time() + _LONGEST_BURST
        while trio.current_time() < deadline:
            await trio.sleep(_SETTLE_IF_GONE if known.keys() - scan.files.keys() else _SETTLE)
            before, scan = scan, await self._scan()
            written = filter(self._events.is_written, _differing(known, scan.files))
            if {*_differing(before.files, scan.files), *written} <= self._restless:
                break
        return scan

    def _on_changes(self, old: dict[str, Stamp], new: dict[str, Stamp]) -> None:
        is_starting = self._is_starting and self._actor.status().pid is not None
        start_ended, causes = math.inf if is_starting else self._start_ended, []
        changed = _differing(old, new)
        # Files that come and go count as one for each folder, since a server may name each anew.
        names = {
            path if path in old and path in new else str(Path(path).with_name("*")): path
            for path in sorted(changed)
        }
        for name, path in names.items():
            when = new[path].changed if path in new else time.time()
            match self._loop_guard.judge(name, when, start_ended):
                case "restart":
                    self._put_off.pop(name, None)
                    causes.append(path)
                case "put off":
                    self._put_off[name] = trio.current_time() + self._loop_guard.pause(name)
                    self._warn_of_own(name, "the restart waits until it is quiet")
                case "ignore":
                    self._warn_of_own(name, "a change soon after a start no longer restarts it")
        self._restless = (self._restless | set(names.values())).intersection(new) - set(causes)
        if causes:
            others = f" and {count(len(changed) - 1, 'other file')}" * (len(changed) > 1)
            self._restart(causes[0] + others)

    def _restart_if_quiet(self) -> None:
        if due := [name for name, when in self._put_off.items() if when <= trio.current_time()]:
            for name in due:
                self._loop_guard.note_late_restart(name)
                del self._put_off[name]
            self._restart(due[0])

    def _restart(self, cause: str) -> None:
        actor = self._actor
        # The table hides a server in the same step in which its actor is told to stop.
        is_unstarted = actor.state is State.STOPPED and not actor.has_started
        if self._scope.cancel_called or is_unstarted or self._table.catalog.is_hidden(actor.name):
            return
        self._warn(f"{cause} changed; restarting it between calls")
        if actor.state is State.IDLE:
            actor.send(lifecycle.Wake(list_only=True))
        if actor.states != {State.IDLE}:
            actor.send(lifecycle.Restart(drain=True))

    def _matters(self, path: str) -> bool:
        return not self._links.isdisjoint(path.split("/")) or self._globs.may_match(path)

    def _warn_of_own(self, name: str, outcome: str) -> None:
        advice = 'If the server writes it, exclude it in "watch", with "!" before its glob.'
        self._warn_once(outcome, f"{name} keeps changing, so {outcome}. {advice}")

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._warn(message)

    def _warn(self, message: str) -> None:
        self._emit(Warned(server=self._actor.name, message=printable(message)))
