"""`restart.fallback`: running a `uvx` or `npx` server as it was resolved at its last good start.

When the newest release does not start, a search begins. It tries the newest once more, since the
failure may have been chance, and then each time that `good_starts` has. To the lifecycle, the whole
search is one start: calls wait through it, and only its end counts under the restart policy.

The resolution that starts is pinned for all of the server's processes. If none does, no release is
to blame, and the first failure is reported.

Files are read and written in threads, and their modules are imported only for a runner's entry.
"""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Final, TypeVar

import attrs
import trio
from msgspec import Struct

from mcpsup.config.model import ServerConfig
from mcpsup.text import shorten
from mcpsup.transports.base import Failure, LoginNeeded, Receiver, Transport
from mcpsup.transports.local.runners import DATE_VARIABLE, runner_of

_T = TypeVar("_T")
_Launch = Callable[[ServerConfig, Receiver], AbstractAsyncContextManager[Transport]]

_DISK_WAIT: Final = 5
# Someone ended it. A runner whose child is killed exits with 128 and the signal's number.
_KILLED: Final = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM", 129, 130, 137, 143)


class Resolution(Struct, frozen=True):
    """Which releases the runner is to choose. By default it is left to itself."""

    as_of: float | None = None
    has_own_cache: bool = False  # for npx

    @property
    def date(self) -> str | None:
        if self.as_of is None:
            return None
        whole, thousandths = divmod(round(self.as_of * 1000), 1000)
        return time.strftime(f"%Y-%m-%dT%H:%M:%S.{thousandths:03}Z", time.gmtime(whole))


class Pin(Struct, frozen=True):
    """A resolution that has started, after the newest had not."""

    resolution: Resolution
    failure: Failure  # of the newest


class _Entry:
    """What is known of one unchanged entry, since the last command to try the newest."""

    def __init__(self, launch: tuple[object, ...]) -> None:
        self.launch = launch
        self.pin: Pin | None = None
        self.has_reinstalled = False


class ReleaseFallback:
    """One server's, shared by the workers of all its children."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.warn = warn
        self.running: dict[WorkerStart, Pin] = {}  # the processes that serve under a pin
        self._entry: _Entry | None = None
        self._unsaved: tuple[tuple[object, ...], list[float]] = ((), [])  # a launch, and its times

    def try_newest(self) -> None:
        self._entry = None

    def entry(self, config: ServerConfig) -> _Entry | None:
        """None if there is no falling back for it."""
        if not config.restart.fallback or runner_of(config) is None:
            return None
        if self._entry is None or self._entry.launch != config.launch:
            self._entry = _Entry(config.launch)
        return self._entry

    def pin(self, config: ServerConfig, serving: "list[WorkerStart]") -> Pin | None:
        """That of a process that serves, or else the one that the next process will have."""
        for start in serving:
            if start in self.running:
                return self.running[start]
        entry = self._entry if config.restart.fallback else None
        return entry.pin if entry and entry.launch == config.launch else None

    async def good_times(self, config: ServerConfig) -> list[float]:
        """Those that may be tried."""
        return await _in_thread(partial(_load, config, self._unsaved_times(config))) or []

    async def record(self, config: ServerConfig, pid: int | None, launched: float) -> None:
        unsaved = self._unsaved_times(config)
        saving = partial(_save, config, pid, launched, unsaved)
        times, problem = await _in_thread(saving) or (unsaved, None)
        if problem and not unsaved:
            self.warn(f'its good start cannot be saved for "restart.fallback": {problem}')
        self._unsaved = config.launch, times

    def _unsaved_times(self, config: ServerConfig) -> list[float]:
        launch, times = self._unsaved
        return times if launch == config.launch else []


class _Search(Struct):
    entry: _Entry
    failure: Failure  # the first
    untried: list[Resolution]


class ChildStarts:
    """One child's starts. Each child searches by itself, so that none can keep another trying."""

    def __init__(self, server: ReleaseFallback) -> None:
        self.server = server
        self.search: _Search | None = None


class WorkerStart:
    """One worker's start: the resolution that it runs, and what follows from its outcome."""

    def __init__(self, config: ServerConfig, starts: ChildStarts) -> None:
        self._config = config
        self._starts = starts
        self._server = starts.server
        self._entry = entry = starts.server.entry(config)
        self._began, self._launched = trio.current_time(), time.time()
        self._pin = entry.pin if entry else None
        search, starts.search = starts.search, None
        self._search = search if search and search.entry is entry and not self._pin else None
        if self._search is not None:
            self._resolution = self._search.untried.pop(0)
        else:
            self._resolution = self._pin.resolution if self._pin else Resolution()
        self.is_retried = False  # it has failed, and the search goes on
        self.changes_release = False  # with other packages

    def launch(self, launch: _Launch, receiver: Receiver) -> AbstractAsyncContextManager[Transport]:
        if self._resolution == Resolution():
            return launch(self._config, receiver)
        return self._launch_resolved(launch, receiver)

    @contextlib.asynccontextmanager
    async def _launch_resolved(
        self, launch: _Launch, receiver: Receiver
    ) -> AsyncIterator[Transport]:
        from mcpsup.transports.local.runner_settings import has_own_date

        config, runner = self._config, runner_of(self._config)
        assert runner is not None and self._entry is not None
        # The user may have set a date since the search.
        if self._pin is not None and await _in_thread(partial(has_own_date, config)):
            self._entry.pin, self._pin, self._resolution = None, None, Resolution()
        date = self._resolution.date
        env = {**config.env, DATE_VARIABLE[runner]: date} if date else dict(config.env)
        with contextlib.ExitStack() as stack:
            if self._resolution.has_own_cache:
                from mcpsup.transports.local import npm_caches

                # Once is enough: an entry that fails for another reason starts again and again.
                afresh = date is None and not self._entry.has_reinstalled
                self._entry.has_reinstalled |= afresh
                name = _cache_name(config, self._resolution)
                use = partial(npm_caches.use, config, name, afresh=afresh)
                variables, lock = await trio.to_thread.run_sync(use)
                stack.enter_context(lock)
                env |= variables
            async with launch(attrs.evolve(config, env=env), receiver) as transport:
                yield transport

    async def on_ready(self, pid: int | None) -> None:
        """The record is written before any call runs, so that it outlives any end of mcpsup."""
        config, resolution, entry = self._config, self._resolution, self._entry
        if entry is None:
            return
        if resolution.as_of is None:
            await self._server.record(config, pid, self._launched)
        await _in_thread(partial(_tidy, config, resolution))
        if self._search is not None and resolution != Resolution():
            self._pin = Pin(resolution, self._search.failure)
            if entry.pin is None:
                self._server.warn(_announcement(self._pin))
            entry.pin = self._pin
        if self._pin is not None:
            self._server.running[self] = self._pin

    def on_end(self) -> None:
        self._server.running.pop(self, None)

    async def on_failure(self, failure: Failure, *, is_in_server: bool) -> Failure:
        """Returns the failure to report, unless `is_retried` is now set.

        `is_in_server` means that the runner ran, and that the server did not get to list its tools.
        """
        entry, search, server = self._entry, self._search, self._server
        if entry is None or isinstance(failure, LoginNeeded):
            return failure
        may_be_release = is_in_server and (failure.signal or failure.exit_status) not in _KILLED
        is_slow = trio.current_time() - self._began >= self._config.connect_timeout
        if self._pin is not None:
            if may_be_release and entry.pin is self._pin and not server.running:
                entry.pin = None
            return failure
        if search is None:
            if not may_be_release or not (times := await server.good_times(self._config)):
                return failure
            is_npx = runner_of(self._config) == "npx"
            dates: list[float | None] = [*times] if is_slow else [None, *times]
            search = _Search(entry, failure, [Resolution(one, is_npx) for one in dates])
        elif (date := self._resolution.date) is None:
            if not is_in_server:  # the newest has started after all, and this is what is left
                return failure
        elif is_slow or not (may_be_release and search.untried):
            server.warn(f"as resolved at {date} it {failure.cause}, so it does not fall back")
            return search.failure
        if date := search.untried[0].date:
            server.warn(f"it {search.failure.cause}; trying it as resolved at {date}")
        self._starts.search = search
        self.is_retried, self.changes_release = True, date is not None
        return search.failure

    def repeat(self) -> None:
        """It has failed for a reason that the next start avoids, such as the wrong era."""
        if self._search is not None:
            self._search.untried.insert(0, self._resolution)
            self._starts.search = self._search


def _announcement(pin: Pin) -> str:
    errors = [line for line in pin.failure.stderr if "error" in line.lower()]
    said = [f" ({shorten(line.strip(), 300)})" for line in (errors or pin.failure.stderr)[-1:]]
    failure = pin.failure.cause + "".join(said)
    if date := pin.resolution.date:
        return (
            f"its newest release {failure}. As a fallback it runs as resolved at {date}, when it "
            'last worked. The newest is tried again at "mcpsup restart" and at the next launch.'
        )
    return (
        f"from npx's cache it {failure}, so it runs from a new installation. If that happens "
        'again, clear the cache: "npm cache npx rm --force".'
    )


async def _in_thread(function: Callable[[], _T]) -> _T | None:
    """None if the disk is too slow."""
    with trio.move_on_after(_DISK_WAIT):
        alone = trio.CapacityLimiter(1)
        return await trio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=alone)
    return None


def _load(config: ServerConfig, unsaved: list[float]) -> list[float]:
    from mcpsup.supervision.releases import good_starts
    from mcpsup.transports.local.runner_settings import has_own_date

    return [] if has_own_date(config) else unsaved or good_starts.load(config)


def _save(
    config: ServerConfig, pid: int | None, launched: float, unsaved: list[float]
) -> tuple[list[float], str | None]:
    """Returns the times that could not be saved, and why."""
    from mcpsup.supervision.releases import good_starts
    from mcpsup.transports.local.installations import install_times
    from mcpsup.transports.local.runner_settings import has_own_date

    if has_own_date(config):  # then this start says nothing of any other date
        return [], None
    new = (install_times(config, pid) if pid else []) or [launched]
    new = [math.floor(one * 1000) / 1000 for one in new]
    times = good_starts.merge(new, unsaved or good_starts.load(config))
    try:
        good_starts.save(config, times)
    except OSError as error:
        return times, str(error)
    return [], None


def _tidy(config: ServerConfig, started: Resolution) -> None:
    """Keep the record from being pruned, and delete the caches that the entry no longer needs."""
    from mcpsup.supervision.releases import good_starts
    from mcpsup.transports.local import npm_caches

    good_starts.touch(config)
    if runner_of(config) == "npx":
        needed = [started, Resolution()] if started.has_own_cache else []
        keep = [_cache_name(config, one) for one in needed]
        npm_caches.prune(config, good_starts.file_of(config).stem, keep)


def _cache_name(config: ServerConfig, resolution: Resolution) -> str:
    from mcpsup.supervision.releases import good_starts

    return f"{good_starts.file_of(config).stem}-{resolution.as_of or 'newest'}"
