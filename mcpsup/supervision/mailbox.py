"""The memory channel on which a task takes its messages."""

import math
from collections.abc import Callable
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Messages for one task, which awaits nothing else.

    Sending never waits and never finds the channel full. It stays short all the same: its task
    empties it on each turn of the scheduler, and no sender gets far between two turns.
    """

    def __init__(self) -> None:
        self._sender, self._receiver = trio.open_memory_channel[T](math.inf)
        self.unhandled = 0  # with the message that is being handled
        self._is_closed = False

    def send(self, message: T) -> bool:
        """False if the task has ended, and so will never handle it."""
        if not self._is_closed:
            self.unhandled += 1
            self._sender.send_nowait(message)
        return not self._is_closed

    async def deliver(self, handle: Callable[[T], None]) -> None:
        """Wait for a message, and then handle all that there are, in the order sent."""
        message = await self._receiver.receive()
        while True:
            handle(message)
            self.unhandled -= 1
            if not self.unhandled:
                return
            message = self._receiver.receive_nowait()

    def close(self) -> None:
        self._is_closed = True
