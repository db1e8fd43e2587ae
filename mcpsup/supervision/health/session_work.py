"""What all sessions of one server have at work. A call in one can silence the others."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import trio

from mcpsup.client.connection import Connection

# The deadlines of calls, by their session and request id.
Calls = dict[tuple[int, int], float]


class SessionWork:
    """Lets each worker of a server with a URL read the calls that the others have sent."""

    def __init__(self) -> None:
        self._sessions: dict[Connection, Callable[[], Mapping[int, float]]] = {}
        self._left_behind: Calls = {}

    @contextmanager
    def showing(
        self, connection: Connection, work: Callable[[], Mapping[int, float]]
    ) -> Iterator[None]:
        self._sessions[connection] = work
        try:
            yield
        finally:
            del self._sessions[connection]

    def note_leaving(self, connection: Connection) -> None:
        """The server may stay blocked in a call whose client has gone."""
        if connection in self._sessions:
            self._left_behind = self._still_due() | self._calls_of(connection)

    def beside(self, connection: Connection) -> Calls:
        calls = self._still_due()
        for other in self._sessions:
            if other is not connection:
                calls |= self._calls_of(other)
        return calls

    def _calls_of(self, connection: Connection) -> Calls:
        work = self._sessions[connection]()
        return {(id(connection), number): due for number, due in work.items()}

    def _still_due(self) -> Calls:
        now = trio.current_time()
        return {call: due for call, due in self._left_behind.items() if due > now}
