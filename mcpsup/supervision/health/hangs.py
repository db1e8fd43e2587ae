"""Telling a hung server from a busy one.

Any message proves life. After `interval` without one, or as soon as it leaves a call unread, the
server is probed, one probe at a time. The last probe is a listing, since some servers ignore
`ping`. If all are missed, the server is hung unless it has read a call that it has not answered:
then it has until that call's deadline. That call may be in another session of the server.
"""

import contextlib
import math
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Final

import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange, ignore
from mcpsup.config.model import HealthConfig
from mcpsup.supervision.health.session_work import Calls

# A wait is cut into slices, and one that takes twice its time shows that we stood still.
_SLICES: Final = 4
_GRID: Final = 15
_UNREAD_PATIENCE: Final = 0.5

# Gives the deadlines of the calls that may be keeping the server busy, by request id.
Work = Callable[[], Mapping[int, float]]


def no_work() -> Mapping[int, float]:
    return {}


def probes(config: HealthConfig, ping: str, listing: str) -> list[str]:
    return [ping] * max(config.failures - 1, 1) + [listing]


def blocking_calls(work: Collection[int], first_probe: int) -> list[int]:
    """The calls that may explain a silence, given their request ids and the first probe's.

    Of the calls that came after it, only the first can count. Otherwise a hung server that still
    reads its input would be spared for as long as calls keep coming.
    """
    return [id for id in work if id < first_probe] or list(work)[:1]


async def is_set_within(event: trio.Event, seconds: float, timeout: float) -> bool:
    """If mcpsup itself stands still meanwhile, the wait is void, and `timeout` starts again."""
    deadline = trio.current_time() + seconds
    while (now := trio.current_time()) < deadline:
        wake = min(deadline, now + timeout / _SLICES)
        with trio.move_on_at(wake):
            await event.wait()
        if event.is_set():
            return True
        if trio.current_time() - wake > timeout / _SLICES:
            deadline = trio.current_time() + timeout
    return False


async def is_set_after(
    event: trio.Event, calls: Calls, elsewhere: Callable[[], Calls], timeout: float
) -> bool:
    """Wait out these calls of other sessions, or else the ones that are at work now.

    If they end in time, there is a whole timeout for the answer. Calls that came meanwhile may have
    overtaken it, and are waited out too, but only once: a stream of calls puts off no verdict.
    """
    for _ in range(2):
        if not (calls := calls or elsewhere()):
            break
        due = max(calls.values())
        while left := [deadline for call, deadline in elsewhere().items() if call in calls]:
            if (wait := (due := max(left)) - trio.current_time()) <= 0:
                break
            if await is_set_within(event, min(wait, timeout), timeout):
                return True
        if due <= trio.current_time():
            break
        if await is_set_within(event, timeout, timeout):
            return True
        calls = {}
    return event.is_set()


class HealthMonitor:
    """Probes one connection whenever it is silent, and returns when the server is hung."""

    def __init__(
        self,
        config: HealthConfig,
        connection: Connection,
        listing: str,
        work: Work,
        elsewhere: Callable[[], Calls],
        call_sits_unread: Callable[[float], Awaitable[None]],
        on_miss: Callable[[str], None],
    ) -> None:
        self._config = config
        self._connection = connection
        self._listing = listing
        self._work = work
        self._elsewhere = elsewhere
        self._call_sits_unread = call_sits_unread
        self._on_miss = on_miss

    async def until_hung(self) -> float:
        """Returns for how long the server has been silent."""
        connection = self._connection
        while True:
            heard = connection.last_heard
            # A little early, on a grid, so that many servers cost few wake-ups.
            due, grid = heard + self._config.interval, self._config.interval / _GRID
            with trio.move_on_at(min(due, math.floor(due / grid + 1e-6) * grid)):
                await self._call_sits_unread(min(_UNREAD_PATIENCE, self._config.timeout / 2))
                heard = connection.last_heard
            if connection.last_heard == heard and not await self._shows_life():
                return trio.current_time() - heard

    async def _shows_life(self) -> bool:
        connection, timeout = self._connection, self._config.timeout
        heard = connection.listen_for_life()
        ids = []
        others: Calls = {}
        with contextlib.ExitStack() as sent:
            for method in probes(self._config, connection.probe_method, self._listing):
                probe = Exchange(method, {}, ignore)
                connection.start(probe)
                ids.append(probe.id)
                sent.callback(connection.abandon, probe)
                if await is_set_within(heard, timeout, timeout):
                    return True
                self._on_miss(method)
                others = others or self._elsewhere()
            calls = blocking_calls(self._work(), ids[0])
            while (left := self._last_deadline(calls) - trio.current_time()) > 0:
                if await is_set_within(heard, min(left, timeout), timeout):
                    return True
            return bool(others) and await is_set_after(heard, others, self._elsewhere, timeout)

    def _last_deadline(self, ids: list[int]) -> float:
        work = self._work()
        return max((work[id] for id in ids if id in work), default=-math.inf)
