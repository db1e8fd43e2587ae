"""Noticing that a ready server is not needed, or has grown too large."""

from typing import Final

import trio

from mcpsup.supervision.ledger import Ledger
from mcpsup.supervision.standing import Standing
from mcpsup.transports.base import Transport

MEMORY_POLL: Final = 1
_LEAST_UPTIME: Final = 60


async def until_idle(ledger: Ledger, standing: Standing, limit: float) -> None:
    while True:
        await ledger.until(lambda: ledger.is_empty)
        used = ledger.last_used
        await trio.sleep_until(used + limit)
        if ledger.is_empty and ledger.last_used == used:
            # A subscriber is a user too, and a cancelled call may still be at work.
            if not standing.has_subscribers and not ledger.causes():
                return
            await trio.sleep(limit)


async def until_too_large(ledger: Ledger, transport: Transport, limit: int) -> int:
    """Returns its size. One that is too large from the start must not be restarted in a loop."""
    began = trio.current_time()
    while True:
        await trio.sleep(MEMORY_POLL)
        is_due = ledger.served or trio.current_time() - began >= _LEAST_UPTIME
        if is_due and (size := await transport.memory()) > limit:
            return size
