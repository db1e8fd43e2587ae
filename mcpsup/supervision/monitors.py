"""Noticing that a ready server is not needed, or has grown too large."""

from typing import Final

import trio

from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.transports.base import Transport

MEMORY_POLL: Final = 1
_LEAST_UPTIME: Final = 60


async def until_idle(queue: CallQueue, subscriptions: Subscriptions, limit: float) -> None:
    while True:
        await queue.until(lambda: queue.is_empty)
        used = queue.last_used
        await trio.sleep_until(used + limit)
        if queue.is_empty and queue.last_used == used:
            # A subscriber is a user too, and a cancelled call may still be at work.
            if not subscriptions.has_subscribers and not queue.causes():
                return
            await trio.sleep(limit)


async def until_too_large(queue: CallQueue, transport: Transport, limit: int) -> int:
    """Returns its size. One that is too large from the start must not be restarted in a loop."""
    began = trio.current_time()
    while True:
        await trio.sleep(MEMORY_POLL)
        is_due = queue.served or trio.current_time() - began >= _LEAST_UPTIME
        if is_due and (size := await transport.memory()) > limit:
            return size
