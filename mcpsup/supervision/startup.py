"""Counting first starts, for a host's progress bar."""

from mcpsup.observe.events import StartupProgress
from mcpsup.supervision.actor import Actor


class Startup:
    def __init__(self) -> None:
        self._pending: dict[Actor, None] = {}
        self._total = 0

    def expect(self, actor: Actor) -> None:
        self._total = self._total + 1 if self._pending else 1
        self._pending[actor] = None

    def progress(self) -> list[StartupProgress]:
        """An event for each first start that has ended since this was last asked."""
        events = []
        for actor in [one for one in self._pending if not one.first_start]:
            del self._pending[actor]
            name, done = actor.config.name, self._total - len(self._pending)
            events.append(
                StartupProgress(server=name, state=actor.state, done=done, total=self._total)
            )
        return events
