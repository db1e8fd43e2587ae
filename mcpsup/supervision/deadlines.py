"""One timer for all calls, which costs far less than a task and a cancel scope for each.

mcpsup may itself stand still: it is suspended, or a host blocks its loop. An answer that came
meanwhile is then still unread when its call is due. So the timer wakes once shortly before each
deadline. If it wakes late, then or at the deadline, the readers get a moment first.
"""

import heapq
import itertools
import math
from typing import Final, Protocol

import trio

_LEAST_TO_COMPACT: Final = 1024
_LOOKOUT: Final = 0.25  # how long before a deadline the timer wakes
_LATE: Final = 0.05
GRACE: Final = 1
_READERS_TURNS: Final = 3


class Timed(Protocol):
    """What the timer needs of a call."""

    deadline: float

    def expire(self) -> None: ...


class Deadlines:
    """Ends the calls that are overdue."""

    def __init__(self) -> None:
        # An entry counts only while its number is in `_calls`, so ended calls are not kept alive.
        self._heap: list[tuple[float, int]] = []
        self._calls: dict[int, Timed] = {}
        self._numbers = itertools.count(1)
        self._sleep = trio.CancelScope()
        self._wake_at = math.inf
        self._is_closed = False

    def add(self, call: Timed) -> int:
        """Returns what `discard` takes."""
        if len(self._heap) > _LEAST_TO_COMPACT + 2 * len(self._calls):
            self._heap = sorted(entry for entry in self._heap if entry[1] in self._calls)
        self._calls[number := next(self._numbers)] = call
        heapq.heappush(self._heap, (call.deadline, number))
        if call.deadline - _LOOKOUT < self._wake_at:
            self._plan(call.deadline)
        return number

    def discard(self, number: int) -> None:
        self._calls.pop(number, None)

    def close(self) -> None:
        self._is_closed = True
        self._sleep.cancel()

    async def run(self) -> None:
        while not self._is_closed:
            with trio.CancelScope(deadline=self._wake_at) as self._sleep:
                await trio.sleep_forever()
            woke, planned = trio.current_time(), self._wake_at
            if woke - planned > _LATE and self._is_due(woke + _LOOKOUT) and not self._is_closed:
                self._wake_at = -math.inf  # so that no new call cuts this short
                with trio.move_on_after(GRACE) as self._sleep:
                    await trio.sleep_forever()
            for _ in range(_READERS_TURNS):
                await trio.lowlevel.checkpoint()
            while self._is_due(trio.current_time()):
                self._calls.pop(heapq.heappop(self._heap)[1]).expire()
            self._wake_at = math.inf
            if self._heap:
                self._plan(self._heap[0][0])

    def _plan(self, deadline: float) -> None:
        now = trio.current_time()
        wake = deadline - _LOOKOUT if now < deadline - _LOOKOUT else max(now, deadline)
        self._wake_at = self._sleep.deadline = min(wake, self._wake_at)

    def _is_due(self, time: float) -> bool:
        while self._heap and self._heap[0][1] not in self._calls:
            heapq.heappop(self._heap)
        return bool(self._heap) and self._heap[0][0] <= time
