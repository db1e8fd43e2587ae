"""A request that an actor has taken on, with all that changes until it is answered."""

import math
from collections.abc import Callable

import trio
from msgspec import Struct

from mcpsup.client.server_task import ServerTask
from mcpsup.supervision.reply import Reply, Route
from mcpsup.supervision.request import CallRequest


class Timeout(Struct):
    """A call's deadline. Signs of progress renew it, but never past `limit`."""

    renewal: float
    limit: float
    deadline: float
    holds: int = 0  # open questions, during which only `limit` applies

    @classmethod
    def of(cls, request: CallRequest, timeout: float, max_timeout: float) -> "Timeout":
        """Time has been running since the request was made."""
        renewal = request.timeout or timeout
        limit = request.created + max(max_timeout, request.timeout or 0)
        return cls(renewal, limit, min(request.created + renewal, limit))

    def after(self, progress: float) -> float:
        """The deadline, given that there was progress at that time."""
        return max(self.deadline, min(progress + self.renewal, self.limit))

    def extend(self, progress: float) -> None:
        self.deadline = self.after(progress)

    def renew(self, *, holds: int = 0) -> None:
        """Begin again now, with that many more holds, or fewer."""
        self.holds += holds
        due = math.inf if self.holds else trio.current_time() + self.renewal
        self.deadline = min(due, self.limit)


class Call(Struct, eq=False):
    """A row of a `CallQueue`, which alone changes it."""

    request: CallRequest
    route: Route
    reply: Reply
    timeout: Timeout
    timer: int = 0  # its number in `Deadlines`
    deliveries: int = 0  # how many workers read it and ended without an answer
    not_before: float = -math.inf  # a server may ask for a pause before a replay
    task: ServerTask | None = None  # once the server has made one of it
    # A replay or a new round counts its progress from the start, but the caller must see it rise.
    highest_progress: float = -math.inf
    progress_to_beat: float = -math.inf
    progress_source: tuple[int, int] = (0, 0)  # the attempt and the request that reported last
    on_failure: tuple[Callable[[], None], ...] = ()  # if it ends without a result

    def note_progress(self, amount: float, request_id: int) -> bool:
        """Whether the caller is to hear of it."""
        if (source := (self.reply.attempts, request_id)) != self.progress_source:
            self.progress_source, self.progress_to_beat = source, self.highest_progress
        self.highest_progress = max(self.highest_progress, amount)
        return amount > self.progress_to_beat
