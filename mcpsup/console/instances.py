"""Following this account's instances as they come and go, each in a task of its own."""

import contextlib
import math
import time
from pathlib import Path
from typing import Final

import trio

from mcpsup.console import series
from mcpsup.console.series import Series
from mcpsup.control import client
from mcpsup.control.client import Gone, InstanceClient
from mcpsup.errors import Error
from mcpsup.platform import local_sockets
from mcpsup.protocol.codec import Json

MAX_SERIES_BYTES: Final = 32 * 2**20

_WATCHED_EVERY: Final = 1  # seconds between samples while a page is open
_WATCHED_FOR: Final = 4  # after a page has last asked
_SILENT_AFTER: Final = 3
_FIRST_WAIT: Final = 0.4  # for fresh samples, when a page opens


class Silent(Error):
    """An instance does not answer."""

    def __init__(self, pid: int) -> None:
        super().__init__(f"the mcpsup with pid {pid} does not answer. It may be suspended.")


class WatchedInstance:
    """The latest that one instance has said of itself, and its servers' series."""

    def __init__(self, path: Path) -> None:
        self.client = InstanceClient(path)
        self.about: Json = {"pid": self.client.pid}
        self.servers: dict[str, Json] = {}
        self.series: dict[str, Series] = {}
        self.problem: str | None = None  # why it gives no samples, though it answers
        self.sampled = 0.0  # when it was asked for the latest, on the wall clock
        self._asked = math.inf  # for the sample that is awaited

    @property
    def is_silent(self) -> bool:
        return trio.current_time() > self._asked + _SILENT_AFTER

    async def read(self, command: str, items: list[Json] | None = None, **fields: object) -> Json:
        """Give a command that should take no time. Raises Silent if it does."""
        items = [] if items is None else items
        if not self.is_silent:
            with trio.move_on_after(client.PATIENCE):
                return await self.client.ask(command, items.append, **fields)
        raise Silent(self.client.pid)

    async def sample(self, room: int) -> None:
        """There is no timeout, so a frozen instance has one request waiting, and no more.

        At most `room` further servers get a series.
        """
        self._asked, began = trio.current_time(), time.time()
        try:
            report = await self.client.ask("vitals")
            self.problem = None
        except Gone:
            raise
        except Error as error:  # such as from an older version
            report = {"instance": await self.client.ask("about"), "servers": []}
            self.problem = str(error)
        finally:
            self._asked = math.inf
        self.about, self.sampled = report["instance"], began
        self.servers = {one["name"]: one for one in report["servers"]}
        self.series = {name: one for name, one in self.series.items() if name in self.servers}
        for name in [name for name in self.servers if name not in self.series][: max(0, room)]:
            self.series[name] = Series()
        for name, one in self.series.items():
            one.add(time.time(), self.servers[name])

    def describe(self, span: int, points: int, only: str | None = None) -> Json:
        now = time.time()
        return {
            **{key: value for key, value in self.about.items() if key != "servers"},
            "id": self.client.id,
            "is_silent": self.is_silent,
            "is_loading": not self.sampled,
            "problem": self.problem,
            "servers": [
                {
                    **one,
                    "series": name in self.series and self.series[name].points(now, span, points),
                }
                for name, one in self.servers.items()
                if only in (None, name)
            ],
        }


class Instances:
    """Samples each instance every second while a page is open, and else once in a series' step."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._by_id: dict[str, WatchedInstance] = {}
        self._watched_until = -math.inf
        self._page_opened = trio.Event()
        self._sampled = trio.Event()
        nursery.start_soon(self._keep_discovering)

    def get(self, id: str) -> WatchedInstance:
        if id not in self._by_id:
            raise Gone("this mcpsup has ended")
        return self._by_id[id]

    def all(self) -> list[WatchedInstance]:
        return sorted(self._by_id.values(), key=lambda one: one.about.get("started", math.inf))

    async def note_page(self) -> None:
        """A page is looking. If none was, this waits a moment for fresh samples."""
        was_watched, began = self._is_watched, time.time()
        self._watched_until = trio.current_time() + _WATCHED_FOR
        if was_watched:
            return
        self._page_opened.set()
        self._page_opened = trio.Event()
        self._discover()
        with trio.move_on_after(_FIRST_WAIT):
            while any(one.sampled < began and not one.is_silent for one in self._by_id.values()):
                await self._sampled.wait()

    @property
    def _is_watched(self) -> bool:
        return trio.current_time() < self._watched_until

    async def _pause(self) -> None:
        """Unwatched, it lasts until the middle of the next step, so that none lacks a sample."""
        to_next_step = series.STEP * 1.5 - time.time() % series.STEP
        with trio.move_on_after(_WATCHED_EVERY if self._is_watched else to_next_step):
            await self._page_opened.wait()

    async def _keep_discovering(self) -> None:
        while True:
            self._discover()
            await self._pause()

    def _discover(self) -> None:
        for path in client.socket_paths():
            if (id := InstanceClient(path).id) not in self._by_id:
                with contextlib.suppress(ValueError):  # a file that only looks like a socket's
                    self._by_id[id] = found = WatchedInstance(path)
                    self._nursery.start_soon(self._follow, found)

    async def _follow(self, instance: WatchedInstance) -> None:
        with contextlib.suppress(Error):
            while True:
                kept = sum(len(one.series) for one in self._by_id.values())
                await instance.sample(MAX_SERIES_BYTES // series.BYTES - kept)
                self._announce()
                await self._pause()
        await local_sockets.sweep([instance.client.path])
        del self._by_id[instance.client.id]
        self._announce()

    def _announce(self) -> None:
        self._sampled.set()
        self._sampled = trio.Event()
