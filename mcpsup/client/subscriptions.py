"""What a connection has asked its server to keep sending: resource updates and log messages.

The rest of mcpsup speaks of these in the legacy way. In the modern era a subscription is a
`subscriptions/listen` request that stays open, whose acknowledgement counts as its answer, and the
log level goes with each request.
"""

from typing import Final

import trio

from mcpsup.client.exchange import Exchange, Sender, ignore
from mcpsup.protocol.revisions import severity

_REOPEN_PAUSE: Final = 1


class ActiveSubscriptions:
    """The subscriptions and the log level that are in force on one connection."""

    def __init__(self, connection: Sender, nursery: trio.Nursery) -> None:
        self._connection = connection
        self._nursery = nursery
        self._listens: dict[str, Exchange] = {}
        self._level: str | None = None
        self.can_log = False

    def keep(self, listen: Exchange) -> None:
        """Hold on to an acknowledged listen, in place of any earlier one for its URI."""
        self.unsubscribe(listen.params["uri"])
        self._listens[listen.params["uri"]] = listen

    def unsubscribe(self, uri: str) -> None:
        if not self._connection.modern:
            self._connection.start(Exchange("resources/unsubscribe", {"uri": uri}, ignore))
        elif listen := self._listens.pop(uri, None):
            self._connection.transport.withdraw(listen.receipt)
            self._connection.notify("notifications/cancelled", {"requestId": listen.id})

    def on_ended(self, id: int) -> None:
        """Open a listen again if the server or the network has ended it."""
        for listen in self._listens.values():
            if listen.id == id:
                self._nursery.start_soon(self._reopen, listen)

    async def _reopen(self, listen: Exchange) -> None:
        def retry(attempt: Exchange) -> None:
            if attempt.error is not None:
                self._nursery.start_soon(self._reopen, listen)

        await trio.sleep(_REOPEN_PAUSE)
        if self._listens.get(listen.params["uri"]) is listen:
            self._connection.start(Exchange(listen.method, listen.params, retry))

    def set_level(self, level: str) -> None:
        if self.can_log and not self._connection.modern and level != self._level:
            self._level = level
            self._connection.start(Exchange("logging/setLevel", {"level": level}, ignore))

    def lower_level(self, level: str) -> None:
        if self._level is None or severity(level) < severity(self._level):
            self.set_level(level)
