"""The limit on output that clients have yet to take, on all connections together."""

from collections.abc import Callable
from typing import Final

MAX_UNSENT_IN_TOTAL: Final = 256 * 2**20
SMALL_BACKLOG: Final = 64 * 1024


class UnsentBudget:
    """Counts each connection's backlog, and drops the one that has been behind the longest.

    A client that reads catches up again and again, so it is the last to go. A small backlog is not
    counted: the limit on connections bounds those.
    """

    def __init__(self) -> None:
        self._held: dict[Callable[[], None], int] = {}  # longest behind first
        self._total = 0

    def hold(self, drop: Callable[[], None], size: int) -> None:
        """The connection that `drop` would close has now `size` bytes unsent."""
        if size <= SMALL_BACKLOG:
            self._total -= self._held.pop(drop, 0)
            return
        self._total += size - self._held.get(drop, 0)
        self._held[drop] = size
        while self._total > MAX_UNSENT_IN_TOTAL and len(self._held) > 1:
            slowest = next(iter(self._held))
            self._total -= self._held.pop(slowest)
            slowest()
