"""Many timeouts of one length, at far less than the cost of a cancel scope's deadline for each."""

from collections import OrderedDict
from collections.abc import Callable

import trio


class Timeouts:
    """Calls each callback `seconds` after its `start`, unless it has been stopped by then.

    All have the same length, so they are due in the order started, and one task serves them all.
    """

    def __init__(self, seconds: float, nursery: trio.Nursery) -> None:
        self._seconds = seconds
        self._nursery = nursery
        self._due = OrderedDict[Callable[[], None], float]()
        self._is_running = False

    def start(self, callback: Callable[[], None]) -> None:
        self._due[callback] = trio.current_time() + self._seconds
        if not self._is_running:
            self._is_running = True
            self._nursery.start_soon(self._run)

    def stop(self, callback: Callable[[], None]) -> None:
        self._due.pop(callback, None)

    async def _run(self) -> None:
        while self._due:
            callback, due = next(iter(self._due.items()))
            if due > trio.current_time():
                await trio.sleep_until(due)
            else:
                del self._due[callback]
                callback()
        self._is_running = False
