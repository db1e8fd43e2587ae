"""Keeping whatever comes after a command behind it, until that command has taken effect."""

from collections import deque
from collections.abc import Callable

from msgspec import Struct


class Pending(Struct, eq=False):
    """A command whose actors have yet to handle their parts, or something that waits behind one."""

    proceed: Callable[[], None]
    actors_left: int = 0


class CommandOrder:
    """Lets its members proceed in order. Any task may `expect`; the dispatcher does the rest."""

    def __init__(self) -> None:
        self._queue: deque[Pending] = deque()
        self.expected = 0  # with those that are still in the dispatcher's inbox

    def expect(self) -> None:
        self.expected += 1

    def join(self, pending: Pending) -> None:
        self._queue.append(pending)
        self._advance()

    def on_actor_done(self, pending: Pending) -> None:
        pending.actors_left -= 1
        self._advance()

    def _advance(self) -> None:
        while self._queue and not self._queue[0].actors_left:
            self.expected -= 1
            self._queue.popleft().proceed()
