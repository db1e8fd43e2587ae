"""One timer for all calls, which costs far less than a task and a cancel scope for each."""

import heapq
import itertools
import math
from typing import TYPE_CHECKING, Final

import trio

if TYPE_CHECKING:
    from mcpsup.supervision.call import Call

_LEAST_TO_COMPACT: Final = 1024


class Deadlines:
    def __init__(self) -> None:
        # An entry counts only while its number is in `_calls`, so ended calls are not kept alive.
        self._heap: list[tuple[float, int]] = []
        self._calls: dict[int, Call] = {}
        self._numbers = itertools.count(1)
        self._sleep = trio.CancelScope()
        self._wake_at = math.inf
        self._is_closed = False

    def add(self, call: "Call") -> int:
        """Returns what `discard` takes."""
        if len(self._heap) > _LEAST_TO_COMPACT + 2 * len(self._calls):
            self._heap = sorted(entry for entry in self._heap if entry[1] in self._calls)
        self._calls[number := next(self._numbers)] = call
        heapq.heappush(self._heap, (call.deadline, number))
        if call.deadline < self._wake_at:
            self._wake_at = self._sleep.deadline = call.deadline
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
            self._expire(trio.current_time())

    def _expire(self, now: float) -> None:
        while self._heap and (self._heap[0][0] <= now or self._heap[0][1] not in self._calls):
            if call := self._calls.pop(heapq.heappop(self._heap)[1], None):
                call.expire()
        self._wake_at = self._heap[0][0] if self._heap else math.inf
