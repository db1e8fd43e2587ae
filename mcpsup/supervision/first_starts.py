"""Which servers are on their first start, and for how long that is waited for."""

from collections.abc import Callable

import trio

from mcpsup.observe.events import Event, StartupProgress
from mcpsup.supervision.actor import Actor


class Startup:
    """Counts first starts, for a host's progress bar and for those who wait for lists."""

    def __init__(self, wait: float, emit: Callable[[Event], None]) -> None:
        self.began = trio.current_time()
        self.deadline = self.began + wait
        self._emit = emit
        self._pending: dict[Actor, bool] = {}  # whether it is among the `_total`
        self._done = self._total = 0

    @property
    def is_under_way(self) -> bool:
        return bool(self._pending) and trio.current_time() < self.deadline

    def is_pending(self, actor: Actor) -> bool:
        """Until the end of its first start has been announced."""
        return actor.is_first_start or actor in self._pending

    def is_awaited(self, actor: Actor) -> bool:
        """Whether later servers must leave it the names that it may want."""
        return actor.is_first_start and not actor.known and trio.current_time() < self.deadline

    def on_added(self, actor: Actor) -> None:
        if actor.is_first_start:
            if self._done == self._total:
                self._done = self._total = 0
            self._pending[actor] = True
            self._total += 1

    def on_change(self, actor: Actor) -> None:
        if actor.is_first_start:
            self._pending.setdefault(actor, False)
        elif self._pending.pop(actor, False):
            self._done += 1
            self._emit(
                StartupProgress(
                    server=actor.name, state=actor.state, done=self._done, total=self._total
                )
            )
