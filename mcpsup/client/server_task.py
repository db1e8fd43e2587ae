"""A task that a server runs for one call."""

from collections import deque
from typing import Final

import trio
from msgspec import Struct, field

from mcpsup.errors import ServerError
from mcpsup.protocol import tasks
from mcpsup.protocol.codec import Json

MAX_PUSHED: Final = 64


class ServerTask(Struct, eq=False):
    """What is known of it. The connection that follows it writes this, and the caller reads it.

    It outlives a connection, since a server may keep its tasks through a restart.
    """

    id: str
    state: Json  # as `tasks.state_of` gives it
    extras: Json  # the other members of the result that announced it
    is_modern: bool  # of the extension
    is_followed: bool = False
    polls: int = 0  # that have been answered
    # The states that a legacy server has reported unasked, until the caller takes them.
    pushed: deque[Json] = field(default_factory=lambda: deque(maxlen=MAX_PUSHED))
    questions: int = 0  # that are open
    poll_wanted: trio.Event = field(default_factory=trio.Event)
    cancel_wanted: bool = False
    cancel_answered: bool = False
    cancel_refusal: ServerError | None = None

    @property
    def has_ended(self) -> bool:
        return self.state.get("status") in tasks.FINAL

    @property
    def is_cancel_accepted(self) -> bool:
        return self.cancel_answered and self.cancel_refusal is None

    def poll_soon(self) -> None:
        self.poll_wanted.set()

    def cancel_soon(self) -> None:
        self.cancel_wanted, self.cancel_answered, self.cancel_refusal = True, False, None
        self.poll_soon()
