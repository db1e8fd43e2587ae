"""What happened in a run. Times are seconds on one clock."""

import math
from collections import Counter, defaultdict

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.observe.events import Event
from mcpsup.transports.base import Failure

ANSWERED = frozenset({"ok", "tool_error", "server_error"})
DID_NOT_RUN = frozenset({"unavailable", "overloaded", "needs_auth", "state_lost", "not_found"})


@attrs.define(kw_only=True)
class CallRecord:
    """One call of the run: when it was made, and how it ended."""

    number: int
    server: str
    began: float
    deadline: float
    is_write: bool  # so it must never be repeated
    tool: str = ""  # as the user named it; or else the method
    marker: str = ""  # what stood for `{id}` in its arguments
    is_read_only: bool = False  # by its tool's own word
    is_control: bool = False  # made alone after healing, to see that `--verify` can show it
    must_succeed: bool = False  # no fault is aimed at its server or its client
    ended: float = math.inf
    outcomes: tuple[str, ...] = ()  # as in `CallEnded`; there must be exactly one
    # If its answer says so: which call that was for, and which process gave it.
    answer_for: int | None = None
    answer_by: int | None = None
    # If it has an idempotency key: the requests with that key, which have the outcomes.
    requests: list["CallRecord"] = attrs.Factory(list)

    def end(self, outcome: str, now: float) -> None:
        self.ended, self.outcomes = min(self.ended, now), (*self.outcomes, outcome)

    @property
    def outcome(self) -> str:
        return self.outcomes[0] if self.outcomes else ""

    @property
    def is_answered(self) -> bool:
        return self.outcome in ANSWERED

    @property
    def succeeded(self) -> bool:
        return self.outcome == "ok"


@attrs.define(kw_only=True)
class ProcessRecord:
    """One process, or one connection."""

    number: int
    server: str
    began: float
    ended: float = math.inf
    stalled: float | None = None  # when a fault made it fall silent
    is_frozen: bool = False  # for good
    had_work: bool = True  # it may have read a call that it never answered
    was_found_hung: bool = False
    fatal_fault: "Fault | None" = None


@attrs.frozen
class Fault:
    """A fault that was injected, or that a script plans."""

    time: float
    server: str
    kind: str


@attrs.define(kw_only=True)
class Readback:
    """What one tool of `--verify` has shown. Markers are given by their calls' numbers."""

    server: str
    tool: str
    failure: str = ""  # of its latest read
    time: float = 0  # of its latest result
    counts: Counter[int] = attrs.Factory(Counter)  # how often that has each marker
    pages: int = 1
    is_partial: bool = False  # it says that there is more
    drops_older: bool = False  # markers went from it as others came
    ever_shown: set[int] = attrs.Factory(set)


@attrs.define(kw_only=True)
class History:
    """The record of a run, which the checker judges."""

    configs: dict[str, ServerConfig]
    slack: float = 0  # how late a timer may be
    began: float = 0
    ended: float = 0
    calls: list[CallRecord] = attrs.Factory(list)
    processes: list[ProcessRecord] = attrs.Factory(list)
    faults: list[Fault] = attrs.Factory(list)
    commands: list[tuple[float, str]] = attrs.Factory(list)  # starts, stops and reloads, by server
    events: list[tuple[float, Event]] = attrs.Factory(list)
    # The processes in which each call took effect.
    effects: dict[int, list[int]] = attrs.Factory(lambda: defaultdict(list))
    verify_began: float | None = None
    readbacks: list[Readback] = attrs.Factory(list)
    down: dict[str, Failure] = attrs.Factory(dict)  # the servers that did not come back
    errors: dict[tuple[str, str], str] = attrs.Factory(dict)  # the first, by server and tool
    # Each is a rule, a server, what was looked at, what it should be, and what it is.
    comparisons: list[tuple[str, str | None, str, object, object]] = attrs.Factory(list)

    def expect(
        self, rule: str, server: str | None, what: str, expected: object, found: object
    ) -> None:
        self.comparisons.append((rule, server, what, expected, found))
