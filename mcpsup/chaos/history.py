"""What happened in a run. Times are seconds on one clock."""

import math
from collections import defaultdict

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.observe.events import Event

ANSWERED = frozenset({"ok", "tool_error", "server_error"})


@attrs.define(kw_only=True)
class CallRecord:
    """One call of the run: when it was made, and how it ended."""

    number: int
    server: str
    began: float
    deadline: float
    is_write: bool  # so it must never be repeated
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
    def is_answered(self) -> bool:
        return bool(self.outcomes) and self.outcomes[0] in ANSWERED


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


@attrs.frozen
class Fault:
    """A fault that was injected, or that a script plans."""

    time: float
    server: str
    kind: str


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
    # Each is a rule, a server, what was looked at, what it should be, and what it is.
    comparisons: list[tuple[str, str | None, str, object, object]] = attrs.Factory(list)

    def expect(
        self, rule: str, server: str | None, what: str, expected: object, found: object
    ) -> None:
        self.comparisons.append((rule, server, what, expected, found))
