"""Whom a shared process may be talking to, when it does not say which call it means."""

from collections.abc import Iterable

import trio

from mcpsup.supervision.caller import Client


class RecentCallers:
    """The clients whose calls to one process have ended within their timeout.

    A server may ask or log about a call after its answer. Until that is unlikely, nothing that it
    says may be taken for another client's.
    """

    def __init__(self) -> None:
        self._until: dict[Client, float] = {}  # least recently ended first

    def note_end(self, client: Client, now: float, timeout: float) -> None:
        if not client.anonymous:  # which is gone with its answer
            self._until[client] = max(self._until.pop(client, now), now + timeout)
            if len(self._until) > 1 and not self._counts(oldest := next(iter(self._until)), now):
                del self._until[oldest]

    def candidates(self, waiting: Iterable[Client]) -> set[Client]:
        """These and the recent callers. If there are several, it may not be all."""
        now, found, prior = trio.current_time(), set(waiting), []
        for client in self._until:
            if len(found) > 1:
                break
            found.add(client) if self._counts(client, now) else prior.append(client)
        for client in prior:
            del self._until[client]
        return found

    def _counts(self, client: Client, now: float) -> bool:
        return not client.is_gone and self._until[client] > now
