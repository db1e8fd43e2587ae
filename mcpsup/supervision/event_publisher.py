"""The events by which users see what one child does."""

import itertools
from collections.abc import Callable

from mcpsup.observe.events import Draining, Event, ServerEnded, StateChanged, Warned
from mcpsup.observe.states import State
from mcpsup.supervision.call import Call
from mcpsup.supervision.lifecycle.actions import ReportEnd


class EventPublisher:
    """Emits them under the server's name and the child's role."""

    def __init__(self, server: str, emit: Callable[[Event], None]) -> None:
        self.role: str | None = None  # unless it is the server's only child
        self.shows_states = True  # not before it has taken over, nor after it has been replaced
        self._server = server
        self._emit = emit

    def changed(self, path: list[State], pid: int | None) -> None:
        server, role = self._server, self.role
        for old, new in itertools.pairwise(path if self.shows_states else ()):
            self._emit(StateChanged(server=server, role=role, state=new, previous=old, pid=pid))

    def ended(self, end: ReportEnd) -> None:
        self._emit(
            ServerEnded(
                server=self._server,
                role=self.role,
                failure=end.failure,
                retry_in=end.retry_in,
                gave_up=end.gave_up,
            )
        )

    def is_replaced(self, cause: str) -> None:
        self._emit(Warned(server=self._server, message=f"{cause}; restarting it between calls"))

    def drains(self, running: list[Call]) -> None:
        if calls := tuple(one.request.target for one in running):
            self._emit(Draining(server=self._server, calls=calls))
