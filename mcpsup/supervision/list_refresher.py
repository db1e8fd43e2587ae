"""Keeping one worker's lists of tools, prompts and resources fresh.

Each kind of list has a task of its own, so that a server's broken prompts cannot cost it its tools.
Whoever wants a fresh list only asks for a refresh, and all who ask before it begins share it.
"""

import math
from collections.abc import Callable
from typing import Final

import trio
from msgspec import Struct, field

from mcpsup.client import listing
from mcpsup.client.connection import Connection
from mcpsup.client.handshake import ServerInfo
from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS, Kind
from mcpsup.text import seconds
from mcpsup.transports.base import Unanswered

GAP: Final = 0.5  # between two listings of one kind
# How long a start waits for the other lists once the tools are in.
_OTHERS_WAIT: Final = 2
_FIRST_RETRY: Final = 1
_LAST_RETRY: Final = 300


class Refresh(Struct, eq=False):
    """One reading of one list. The dispatcher sets `done` when the catalog has it."""

    kind: Kind
    asked: float = field(default_factory=trio.current_time)
    done: trio.Event = field(default_factory=trio.Event)
    items: dict[str, Json] | None = None
    error: str | None = None
    needs_auth: bool = False
    is_announced: bool = False  # the server has said that the list has changed


class _List(Struct):
    wanted: trio.Event = field(default_factory=trio.Event)
    upcoming: Refresh | None = None
    current: Refresh | None = None
    listed: float = -math.inf
    ttl: float = math.inf
    warnings: list[str] = field(default_factory=list)


class ListRefresher:
    """Reads a server's lists again when it announces a change, or when they have expired."""

    def __init__(
        self,
        connection: Connection,
        server_info: ServerInfo,
        timeout: float,
        publish: Callable[[Refresh], object],
    ) -> None:
        self._connection = connection
        self._server_info = server_info
        self._timeout = timeout
        self._publish = publish
        self._lists = {kind: _List() for kind in server_info.kinds}
        self._announced = {
            k for k in self._lists if server_info.feature(k.capability, "listChanged")
        }
        self._listening = True

    async def start(self, nursery: trio.Nursery) -> Refresh | None:
        """Read every list for the first time. Returns the refresh of the tools, if that failed."""
        await nursery.start(self._listen)
        refreshes = {kind: self.request(kind) for kind in self._lists}
        for kind in self._lists:
            nursery.start_soon(self._keep_fresh, kind)
        if (tools := refreshes.get(TOOLS)) and self._server_info.offers("tools"):
            await tools.done.wait()
            if tools.error:
                return tools
        with trio.move_on_after(_OTHERS_WAIT):
            for refresh in refreshes.values():
                await refresh.done.wait()
        return None

    def request(self, kind: Kind) -> Refresh:
        state = self._lists[kind]
        state.upcoming = state.upcoming or Refresh(kind)
        state.wanted.set()
        return state.upcoming

    def request_all(self) -> list[Refresh]:
        return [self.request(kind) for kind in self._lists]

    def on_notification(self, method: str) -> None:
        for kind in self._lists:
            if method == kind.changed:
                self.request(kind).is_announced = True

    def announced(self, kind: Kind) -> Refresh | None:
        state = self._lists.get(kind)
        refreshes = filter(None, (state.upcoming, state.current) if state else ())
        return next((refresh for refresh in refreshes if refresh.is_announced), None)

    def use(self, kind: Kind, *, fresh_for: float = GAP) -> Refresh | None:
        """Note a use of a list. Returns the refresh that will bring it up to date, if any."""
        state = self._lists.get(kind)
        if state is None:
            return None
        if refresh := state.upcoming or state.current:
            return refresh
        announced = kind in self._announced and self._listening
        if not announced and trio.current_time() - state.listed >= max(state.ttl, fresh_for):
            return self.request(kind)
        return None

    def close(self) -> None:
        for state in self._lists.values():
            for refresh in filter(None, (state.current, state.upcoming)):
                refresh.done.set()

    async def _keep_fresh(self, kind: Kind) -> None:
        state, retry = self._lists[kind], math.inf
        while True:
            with trio.move_on_after(retry):
                await state.wanted.wait()
            first = state.listed == -math.inf
            refresh = state.current = self.request(kind)
            state.upcoming, state.wanted = None, trio.Event()
            await self._read(refresh, state)
            self._publish(refresh)
            await refresh.done.wait()
            state.current, state.listed = None, trio.current_time()
            if refresh.error is None or not self._server_info.offers(kind.capability):
                retry = math.inf
            else:
                retry = _FIRST_RETRY if retry == math.inf else min(2 * retry, _LAST_RETRY)
            # Many servers announce a change just after the handshake. That one is not held back.
            await trio.sleep(0 if first else GAP)

    async def _read(self, refresh: Refresh, state: _List) -> None:
        method = refresh.kind.method
        try:
            with trio.fail_after(self._timeout):
                read = await listing.read_listing(self._connection, refresh.kind)
            refresh.items, state.ttl, warnings = read.items, read.ttl, read.warnings
        except (ServerError, Unanswered, trio.TooSlowError) as error:
            refresh.error = (
                f"{method} failed: {str(error) or f'no answer in {seconds(self._timeout)}'}"
            )
            refresh.needs_auth = isinstance(error, Unanswered) and error.kind == "needs_auth"
            warnings = [refresh.error]
        for warning in warnings:
            if warning not in state.warnings:
                self._connection.warn(warning)
        state.warnings = warnings

    async def _listen(self, task_status: trio.TaskStatus[None]) -> None:
        wanted = {kind.filter: True for kind in self._lists if kind in self._announced}
        pause = float(_FIRST_RETRY)
        task_status.started()
        while True:
            began = trio.current_time()
            await listing.listen(self._connection, wanted)
            self._listening = False
            pause = _FIRST_RETRY if trio.current_time() - began > pause else 2 * pause
            await trio.sleep(min(pause, _LAST_RETRY))
            self._listening = True
            self.request_all()  # for what was missed meanwhile
