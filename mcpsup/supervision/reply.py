"""The one-shot slot in which a caller gets the outcome of its request."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Final, Protocol

import trio
from msgspec import Struct

from mcpsup.catalog.resource_cache import Read
from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.client.server_task import ServerTask
from mcpsup.errors import CallFailed, Closed, Declined, Error, NotFound, ServerError
from mcpsup.protocol.codec import Json

Outcome = Json | Exception


class Withdrawn(Error):
    """The caller cancelled the call."""


class Route(Struct, frozen=True):
    """Where routing has sent a request."""

    server: str
    name: str  # the tool, prompt or URI, as that server knows it
    params: Json  # the request's, with that name
    read: Read | None = None  # if the result may be cached


class Restored(Struct, frozen=True):
    """The setup tools that a process has run, and those that it should have and has not."""

    tools: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()


_NOTHING_RESTORED: Final = Restored()


class Spans(Protocol):
    """What `telemetry/` is told of a call that it traces. None of these raises."""

    def on_send(self, exchange: Exchange, connection: Connection) -> None:
        """An attempt is about to be sent. This may give the exchange other `params`."""

    def on_cut_off(self, cause: str, *, delivered: bool) -> None:
        """The attempt will get no answer."""

    def on_join(self, running: "Reply") -> None:
        """It waits for the outcome of its idempotency key's call."""

    def asking(self, method: str, params: Json) -> AbstractContextManager[object]:
        """For as long as a question of the server's is open."""

    def on_end(self) -> None: ...


class Reply:
    """A future for one call's outcome. The caller waits or cancels, and the call's holder sets it.

    The first outcome stands. The callbacks run in the task that reports, and must not raise.
    """

    __slots__ = (
        "_on_cancel",
        "_on_done",
        "_on_progress",
        "_on_task",
        "asked",
        "attempts",
        "is_done",
        "outcome",
        "restarted",
        "restored",
        "route",
        "shares_attempt",
        "spans",
    )

    def __init__(self, on_done: Callable[[], None] | None = None) -> None:
        self._on_done = on_done
        self._on_progress: Callable[[Json], None] | None = None
        self._on_task: Callable[[ServerTask], None] | None = None
        self._on_cancel: Callable[[str], object] | None = None
        self.is_done = False
        self.outcome: Outcome | None = None
        self.route: Route | None = None
        self.spans: Spans | None = None  # while it is traced
        self.attempts = 0  # how often it has been sent to a worker
        self.asked = False  # the server asked for input, on which the result may depend
        self.restarted = False  # the caller must be told that the server has restarted
        self.restored = _NOTHING_RESTORED  # and what it is told of the new process
        self.shares_attempt = False  # an earlier request with its idempotency key was sent

    @property
    def has_progress_follower(self) -> bool:
        return self._on_progress is not None

    @property
    def verdict(self) -> str:
        """The outcome in one word."""
        match self.outcome:
            case dict():
                return "tool_error" if self.outcome.get("isError") else "ok"
            case CallFailed():
                return self.outcome.kind
            case ServerError():
                return "server_error"
            case Declined():
                return "declined"
            case NotFound():
                return "not_found"
            case Withdrawn() | Closed() | None:
                return "cancelled"
        return "error"

    # The caller's end.

    def follow_progress(self, on_progress: Callable[[Json], None]) -> None:
        self._on_progress = on_progress

    def follow_task(self, on_task: Callable[[ServerTask], None]) -> None:
        """Hear when the server has made a task of the call, and whenever there is news of it."""
        self._on_task = on_task

    async def wait(self) -> None:
        """Until it is done. Cancelling this cancels the call."""
        if not self.is_done:
            self._on_done = (done := trio.Event()).set
            try:
                await done.wait()
            finally:
                self.cancel()

    def cancel(
        self, reason: str = "the caller cancelled it", outcome: type[Error] = Withdrawn
    ) -> None:
        """End it now. A call that has not been sent yet never will be."""
        if not self.is_done:
            on_cancel = self._on_cancel
            self.set(outcome())
            if on_cancel is not None:
                on_cancel(reason)

    # The holder's end.

    def claim(self, on_cancel: Callable[[str], object]) -> None:
        """Become the holder, to whose mailbox `on_cancel` sends a cancellation."""
        if self.outcome is None:
            self._on_cancel = on_cancel

    def note_route(self, route: Route) -> None:
        self.route = route

    def note_attempt(self) -> None:
        self.attempts += 1

    def note_question(self) -> None:
        self.asked = True

    def note_restored(self, restored: Restored) -> None:
        self.restored = restored

    @property
    def callers(self) -> Sequence["Reply"]:
        """The replies on which callers wait for this call. A keyed call has any number."""
        return (self,)

    @property
    def asker(self) -> Callable[[Any], Awaitable[Json]] | None:
        """What takes a `Question` for this call, if not the client that made it."""
        return None

    def report_overdue(self) -> bool:
        """It has been sent, and its deadline has come. True if it is to go on all the same."""
        return False

    def report_progress(self, progress: Json) -> None:
        if self._on_progress is not None:
            self._on_progress(progress)

    def report_task(self, task: ServerTask) -> None:
        if self._on_task is not None:
            self._on_task(task)

    def set(self, outcome: Outcome, *, restarted: bool = False) -> None:
        if self.outcome is None:
            self.is_done, self.outcome, self.restarted = True, outcome, restarted
            on_done = self._on_done
            self._on_done = self._on_progress = self._on_task = self._on_cancel = None
            if self.spans is not None:
                self.spans.on_end()
            if on_done is not None:
                on_done()
