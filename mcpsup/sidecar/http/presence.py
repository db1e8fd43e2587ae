"""Finding out that a client has gone, when it has not said so."""

import itertools
from collections.abc import Callable
from typing import Final

import trio

from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json

GONE_AFTER: Final = 1800
PING_AFTER: Final = 600

_ping_ids: Final = itertools.count(1)


class Presence:
    """When a client was last heard from.

    An open connection proves little: a proxy or the kernel of a frozen client keeps it up.
    """

    def __init__(self) -> None:
        self.last_heard = trio.current_time()

    def note(self) -> None:
        self.last_heard = trio.current_time()

    async def until_gone(self, is_spared: Callable[[], bool], ping: Callable[[], None]) -> None:
        """Wait for GONE_AFTER of silence, despite pings. Cheaper than a timer that calls move."""
        while True:
            if is_spared():
                self.note()
            now = trio.current_time()
            if now >= self.last_heard + GONE_AFTER:
                return
            if now >= (due := self.last_heard + PING_AFTER):
                ping()
                due = now + PING_AFTER
            await trio.sleep_until(min(due, self.last_heard + GONE_AFTER))


def ping_request() -> Json:
    """For a legacy client. Its session ignores the answer, which only has to arrive."""
    return messages.request(f"mcpsup-ping-{next(_ping_ids)}", "ping", {})
