"""A call and the client that makes it. Each refers to the other, so they share a file."""

import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Final, Protocol

import attrs
import trio

from mcpsup.catalog.cache import Read
from mcpsup.errors import CallFailed, Closed, Declined, Error, NotFound, ServerError
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import METHOD_NOT_FOUND
from mcpsup.protocol.revisions import PROMPTS, QUESTIONS, RESOURCES, TOOLS, Kind
from mcpsup.supervision.deadlines import Deadlines

# The methods that go to the server which owns the name or URI in them.
ROUTED: Final = {
    "tools/call": TOOLS,
    "prompts/get": PROMPTS,
    "resources/read": RESOURCES,
    "resources/subscribe": RESOURCES,
    "completion/complete": RESOURCES,
}


def kind_of(method: str, params: Json) -> Kind | None:
    if method == "completion/complete" and as_object(params.get("ref")).get("type") == "ref/prompt":
        return PROMPTS
    return ROUTED.get(method)


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout > 0:
        raise ValueError("timeout must be above zero")


class Withdrawn(Error):
    """The caller cancelled the call."""


@attrs.frozen
class Question:
    """A server's request for input: `elicitation/create` or `sampling/createMessage`."""

    server: str
    method: str
    params: Json


async def _refuse(question: Question, calls: Sequence["Call"]) -> Json:
    raise ServerError(METHOD_NOT_FOUND, "there is no client to ask")


@attrs.define(eq=False)
class Conversation:
    """Whoever must hear once of each restart: a client, or one of the library's toolboxes."""

    outlived: set[str] = attrs.Factory(set)  # the servers that were removed after it used them


@attrs.define(eq=False)
class Client:
    """Whoever makes calls: a host's session, one HTTP request, or the library's `Supervisor`."""

    # Gets a question with this client's calls that may have caused it. Refuses with ServerError.
    ask: Callable[[Question, Sequence["Call"]], Awaitable[Json]] = _refuse
    # Gets the server's name, a notification's method and params, and the calls likewise.
    notify: Callable[[str, str, Json, Sequence["Call"]], None] = lambda *_: None
    capabilities: Json = attrs.Factory(dict)
    introduced: trio.Event = attrs.Factory(trio.Event)
    log_levels: dict[str | None, str] = attrs.Factory(dict)  # by server; None for all
    unasked_log_level: str | None = None  # what it gets of its own calls' logs without asking
    anonymous: bool = False  # it lasts for one request
    revived: bool = False  # it was some other process's client before
    is_gone: bool = False
    is_modern: bool = False  # so it can be asked only during a call
    servers: frozenset[str] | None = None  # the only ones that it may use
    conversation: Conversation = attrs.Factory(Conversation)
    name: str = "unknown"  # as it says itself
    id: int = attrs.Factory(itertools.count(1).__next__)

    def introduce(self, capabilities: Json) -> None:
        self.capabilities = answerable(capabilities)
        self.introduced.set()

    def sees(self, server: str) -> bool:
        return self.servers is None or server in self.servers

    def log_level(self, server: str) -> str | None:
        return self.log_levels.get(server) or self.log_levels.get(None)


def answerable(capabilities: Json) -> Json:
    """The part of a client's capabilities that works through mcpsup."""
    return {
        name: as_object(capabilities[name])
        for name in QUESTIONS.values()
        if capabilities.get(name) not in (None, False)
    }


class CallOwner(Protocol):
    """Whoever has a call now: the router until its server is known, then that server's queue."""

    def last_progress(self, call: "Call") -> float:
        """When its server last got through something that this call was queued behind."""

    def release(self, call: "Call", reason: str) -> CallFailed:
        """Let go of the call, and return what its caller is told if its time is up."""


@attrs.define(eq=False)
class Call:
    """One request on its way to a server, with its deadline and the one slot for its outcome."""

    client: Client
    method: str
    params: Json
    # Given by a caller that uses a server's own names; otherwise found by routing.
    server: str | None = None
    timeout: float | None = None
    on_progress: Callable[[Json], None] | None = None
    # For a modern client: what it can be asked on this request, and that it sends further rounds.
    capabilities: Json | None = None
    log_level: str | None = None
    fresh: bool = False  # a read that must not come from the cache
    conversation: Conversation | None = None  # if its client has several
    approved_hints: Json | None = None  # the tool's annotations, as `approve` was shown them

    # Whoever submits it sets these. `on_end` is called once, by whichever task ends the call.
    on_end: Callable[[], None] | None = attrs.field(default=None, init=False)
    deadlines: Deadlines | None = attrs.field(default=None, init=False)

    direct: bool = attrs.field(init=False)
    kind: Kind | None = attrs.field(init=False)
    target: str = attrs.field(init=False)  # the name or URI, as the caller gave it
    own: str = attrs.field(default="", init=False)  # the same, as its server knows it
    repeatable: bool = attrs.field(default=False, init=False)
    read: Read | None = attrs.field(default=None, init=False)  # if its result may be cached
    undo: Callable[[], None] | None = attrs.field(default=None, init=False)  # if it fails
    attempts: int = attrs.field(default=0, init=False)
    deliveries: int = attrs.field(default=0, init=False)  # to workers that have ended
    not_before: float = attrs.field(default=-math.inf, init=False)  # of a replay
    restarted: bool = attrs.field(default=False, init=False)
    owner: CallOwner | None = attrs.field(default=None, init=False)
    created: float = attrs.field(factory=trio.current_time, init=False)
    deadline: float = attrs.field(default=math.inf, init=False)
    # Of a shadow: until when its server, which may ignore a cancellation, may still ask for it.
    forgotten_at: float = attrs.field(default=math.inf, init=False)
    outcome: Json | Exception | None = attrs.field(default=None, init=False)

    _renewal: float = attrs.field(default=math.inf, init=False)
    _limit: float = attrs.field(default=math.inf, init=False)
    _holds: int = attrs.field(default=0, init=False)
    _on_given_up: list[Callable[[], None]] = attrs.field(factory=list, init=False)
    _progress: float = attrs.field(default=-math.inf, init=False)
    _progress_to_beat: float = attrs.field(default=-math.inf, init=False)
    _timer: int = attrs.field(default=0, init=False)

    def __attrs_post_init__(self) -> None:
        self.direct = self.server is not None
        self.kind = kind_of(self.method, self.params)
        self.target = self._subject[self.kind.key] if self.kind else self.method

    def retarget(self, own: str) -> None:
        """Put in the name or URI that the server knows."""
        if self.kind is not None:
            self.own = own
            subject = {**self._subject, self.kind.key: own}
            is_completion = self.method == "completion/complete"
            self.params = {**self.params, "ref": subject} if is_completion else subject

    @property
    def _subject(self) -> Json:
        return (
            as_object(self.params["ref"]) if self.method == "completion/complete" else self.params
        )

    @property
    def ended(self) -> bool:
        return self.outcome is not None

    @property
    def is_probe(self) -> bool:
        return self.method == "ping"

    @property
    def verdict(self) -> str:
        """The outcome in one word."""
        if isinstance(self.outcome, dict):
            return "tool_error" if self.outcome.get("isError") else "ok"
        if isinstance(self.outcome, CallFailed):
            return self.outcome.kind
        if isinstance(self.outcome, ServerError):
            return "server_error"
        if isinstance(self.outcome, Declined):
            return "declined"
        if isinstance(self.outcome, NotFound):
            return "not_found"
        return "cancelled" if isinstance(self.outcome, Withdrawn | Closed | None) else "error"

    def end(self, outcome: Json | Exception) -> None:
        """The first outcome stands."""
        if self.outcome is None:
            self.outcome = outcome
            if self.deadlines is not None:
                self.deadlines.discard(self._timer)
            if isinstance(outcome, Withdrawn | CallFailed):
                for callback in self._on_given_up:
                    callback()
            on_end, self.on_end, self.on_progress = self.on_end, None, None
            if on_end is not None:
                on_end()

    def cancel(
        self, reason: str = "the caller cancelled it", outcome: type[Error] = Withdrawn
    ) -> None:
        if not self.ended:
            self.end(outcome())
            if self.owner is not None:
                self.owner.release(self, reason)

    def expire(self) -> None:
        try:
            assert self.owner is not None
            if not self.is_in_time():
                self.end(self.owner.release(self, "timed out"))
            else:
                self._set_deadline(self.deadline)
        except Exception as error:  # a bug, which must not stop the timer of all the others
            self.end(error)

    def is_in_time(self) -> bool:
        """Whether its deadline is still ahead, once the progress of its queue is counted."""
        if self.deadline > (now := trio.current_time()):
            return True
        if self.owner is not None:
            self.renew_from(self.owner.last_progress(self))
        return self.deadline > now

    def renew_from(self, time: float) -> None:
        """The timer need not know: it looks again when the old deadline comes."""
        self.deadline = max(self.deadline, min(time + self._renewal, self._limit))

    async def wait(self) -> None:
        """Until it has ended. Cancelling this cancels the call."""
        if not self.ended:
            self.on_end = (done := trio.Event()).set
            try:
                await done.wait()
            finally:
                self.cancel()

    def hand_to(self, owner: CallOwner, *, timeout: float, max_timeout: float) -> None:
        """Set the clock, which has been running since the call was made."""
        self.owner = owner
        self._renewal = self.timeout or timeout
        self._limit = self.created + max(max_timeout, self.timeout or 0)
        self._set_deadline(self.created + self._renewal)

    def begin_attempt(self) -> None:
        self.attempts += 1
        # A replay counts from the start again, but the caller must see progress only rise.
        self._progress_to_beat = self._progress

    def report_progress(self, progress: Json) -> None:
        self._renew()
        if self.on_progress is not None and progress["progress"] > self._progress_to_beat:
            self._progress = max(self._progress, progress["progress"])
            self.on_progress(progress)

    @contextlib.contextmanager
    def asking(self, on_given_up: Callable[[], None], *, hold: bool) -> Iterator[None]:
        """A question renews the timeout. With `hold`, only `maxTimeout` applies meanwhile."""
        self.read = None  # the result will depend on the answer
        self._holds += hold
        self._on_given_up.append(on_given_up)
        self._renew()
        try:
            yield
        finally:
            self._holds -= hold
            self._on_given_up.remove(on_given_up)
            self._renew()

    def shadow(self) -> "Call":
        """What is worth keeping of a call that was given up: no arguments, and no caller."""
        shadow = Call(self.client, "", {})
        shadow._renewal, shadow._limit = self._renewal, self._limit
        shadow.deadline = min(self.deadline, trio.current_time() + self._renewal)
        # One that waits for a question's answer ends with the refusal that it now gets.
        shadow.forgotten_at = trio.current_time() + (0 if self._holds else self._renewal)
        shadow.end(Withdrawn())
        return shadow

    def _renew(self) -> None:
        self._set_deadline(math.inf if self._holds else trio.current_time() + self._renewal)

    def _set_deadline(self, deadline: float) -> None:
        self.deadline = min(deadline, self._limit)
        if self.deadlines is not None and self.outcome is None:
            self.deadlines.discard(self._timer)
            self._timer = self.deadlines.add(self)
