"""Noticing that a server has stopped reading its calls, which is the first sign of a hang."""

from collections.abc import Iterator

import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.health.hangs import Work


class UnreadCalls:
    """Watches the calls that a queue sends on one connection.

    It looks once for each `patience` while calls are sent, however many they are, and otherwise
    sleeps. So a call needs no timer of its own.
    """

    def __init__(self, queue: CallQueue, connection: Connection, work: Work) -> None:
        self._queue = queue
        self._connection = connection
        self._work = work
        self._settled = 0  # calls up to this id were read, or have been reported

    async def until_stuck(self, patience: float) -> None:
        """Returns when a call has been unread for that long, and nothing explains it."""
        connection = self._connection
        while True:
            await self._queue.until(self._newest_unsettled)
            newest, heard = self._newest_unsettled(), connection.last_heard
            await trio.sleep(patience)
            if all(connection.was_read(one) for one in self._sent() if one.id <= newest):
                self._settled = newest
            elif connection.last_heard == heard and not (self._work() or connection.is_listing):
                self._settled = newest
                return

    def _newest_unsettled(self) -> int:
        id = next((one.id for one in self._sent()), 0)
        return id if id > self._settled else 0

    def _sent(self) -> Iterator[Exchange]:
        """Newest first. The queue of a standby sends on another connection."""
        sent = self._queue.sent
        is_ours = sent is not None and sent.connection is self._connection
        return reversed(sent.running.values()) if sent and is_ours else iter(())
