"""`maxConcurrency` for a server with a URL whose clients each have a session of their own."""

from collections.abc import Callable

from mcpsup.supervision.backlog_timestamps import BacklogTimestamps
from mcpsup.supervision.call_queue import CallQueue


class ConcurrencyLimit:
    """Counts the running calls of several queues together. At the limit, the queues take turns."""

    def __init__(self) -> None:
        self._loads: dict[CallQueue, int] = {}
        self._total = 0
        # An answer in one session renews the calls behind it in all.
        self.progress = BacklogTimestamps()
        self._line: dict[CallQueue, Callable[[], None]] = {}
        self._turn: CallQueue | None = None

    def admits(self, queue: CallQueue, limit: int, resume: Callable[[], None]) -> bool:
        """Whether it may send one more call. If not, `resume` is called when it may."""
        self._count(queue)
        is_its_turn, self._turn = not self._line or self._turn is queue, None
        if is_its_turn and self._total < limit:
            return True
        self._line.setdefault(queue, resume)
        return False

    def update(self, queue: CallQueue, limit: int) -> None:
        """Some of its calls may have ended."""
        self._count(queue)
        while self._line and self._total < limit:
            resume = self._line.pop(first := next(iter(self._line)))
            self._turn, before = first, self._total
            resume()
            self._turn = None
            self._count(first)
            if self._total == before:  # it cannot send, and asks again when it can
                self._line.pop(first, None)

    def _count(self, queue: CallQueue) -> None:
        load = queue.sent.load if queue.sent else 0
        self._total += load - self._loads.pop(queue, 0)
        if load:
            self._loads[queue] = load
