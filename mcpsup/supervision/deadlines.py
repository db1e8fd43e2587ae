"""One timer for all calls, which costs far less than a task and a cancel scope for each.

mcpsup may itself stand still: it is suspended, or a host blocks its loop. An answer that came
meanwhile is then still unread when its call is due. So the timer wakes once shortly before each
deadline. If it wakes late, then or at the deadline, the readers get a moment first.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any, Final, TypeVar

import trio

T = TypeVar("T")

_LEAST_TO_COMPACT: Final = 1024
_WAKE_EARLY: Final = 0.25  # how long before a deadline the timer wakes
_LATE: Final = 0.05
GRACE: Final = 1
_READERS_TURNS: Final = 3


class Deadlines:
    """Sends each message to its mailbox when its time has come."""

    def __init__(self) -> None:
        # An entry counts only while its number is in `_timers`, so ended calls are not kept alive.
        self._heap: list[tuple[float, int]] = []
        self._timers: dict[int, tuple[Callable[[Any], object], object]] = {}
        self._numbers = itertools.count(1)
        self._sleep = trio.CancelScope()
        self._wake_at = math.inf
        self._is_closed = False

    def add(self, deadline: float, send: Callable[[T], object], message: T) -> int:
        """Returns what `discard` takes."""
        if len(self._heap) > _LEAST_TO_COMPACT + 2 * len(self._timers):
            self._heap = sorted(entry for entry in self._heap if entry[1] in self._timers)
        self._timers[number := next(self._numbers)] = send, message
        heapq.heappush(self._heap, (deadline, number))
        if deadline - _WAKE_EARLY < self._wake_at:
            self._plan(deadline)
        return number

    def discard(self, number: int) -> None:
        self._timers.pop(number, None)

    def close(self) -> None:
        self._is_closed = True
        self._sleep.cancel()

    async def run(self) -> None:
        while not self._is_closed:
            with trio.CancelScope(deadline=self._wake_at) as self._sleep:
                await trio.sleep_forever()
            woke, planned = trio.current_time(), self._wake_at
            if woke - planned > _LATE and self._is_due(woke + _WAKE_EARLY) and not self._is_closed:
                self._wake_at = -math.inf  # so that no new call cuts this short
                with trio.move_on_after(GRACE) as self._sleep:
                    await trio.sleep_forever()
            for _ in range(_READERS_TURNS):
                await trio.lowlevel.checkpoint()
            while self._is_due(trio.current_time()):
                self._send(heapq.heappop(self._heap)[1])
            self._wake_at = math.inf
            if self._heap:
                self._plan(self._heap[0][0])

    def _send(self, number: int) -> None:
        send, message = self._timers.pop(number)
        send(message)

    def _plan(self, deadline: float) -> None:
        now = trio.current_time()
        wake = deadline - _WAKE_EARLY if now < deadline - _WAKE_EARLY else max(now, deadline)
        self._wake_at = self._sleep.deadline = min(wake, self._wake_at)

    def _is_due(self, time: float) -> bool:
        while self._heap and self._heap[0][1] not in self._timers:
            heapq.heappop(self._heap)
        return bool(self._heap) and self._heap[0][0] <= time
