"""Everything that can be observed. Logs and displays are only consumers of these."""

import re
import time
from collections.abc import Sequence
from typing import Any, Final, Literal

import attrs

from mcpsup.errors import FAILURE_KINDS
from mcpsup.observe.states import State
from mcpsup.text import count, printable, seconds, shorten
from mcpsup.transports.base import CallInFlight, Failure, Stream

Level = Literal["debug", "info", "warning", "error"]
LEVELS: Final[tuple[Level, ...]] = ("debug", "info", "warning", "error")

_CALLS_IN_TEXT: Final = 5
_NAMES_IN_TEXT: Final = 5


def in_flight(calls: Sequence[CallInFlight]) -> str:
    named = [f"{one.tool or one.method} ({seconds(one.age)})" for one in calls[:_CALLS_IN_TEXT]]
    return printable(f"in flight: {', '.join(named)}{' and more' * (len(calls) > len(named))}")


@attrs.frozen(kw_only=True)
class Event:
    """`str(event)` is a sentence that is safe to print."""

    server: str | None
    time: float = attrs.field(factory=time.time, eq=False)

    @property
    def name(self) -> str:
        """The class's name in snake case."""
        return re.sub(r"(?<=.)([A-Z])", r"_\1", type(self).__name__).lower()

    @property
    def level(self) -> Level:
        return "info"

    def _describe(self) -> str:
        return self.name

    def __str__(self) -> str:
        who = "" if self.server is None else f"{printable(self.server)}: "
        return who + self._describe()


@attrs.frozen(kw_only=True)
class _OfProcess(Event):
    role: str | None = None  # such as "replica 2", if the server has more than one process

    def __str__(self) -> str:
        if self.role is None:
            return Event.__str__(self)
        return f"{printable(f'{self.server} ({self.role})')}: {self._describe()}"


@attrs.frozen(kw_only=True)
class StateChanged(_OfProcess):
    state: State
    previous: State
    pid: int | None = None

    def _describe(self) -> str:
        return f"ready (pid {self.pid})" if self.state is State.READY and self.pid else self.state


@attrs.frozen(kw_only=True)
class ServerEnded(_OfProcess):
    """A server crashed, hung, exited or could not start. A planned stop is not one of these."""

    failure: Failure
    retry_in: float | None
    gave_up: bool

    @property
    def level(self) -> Level:
        return "error" if self.gave_up else "warning"

    def _describe(self) -> str:
        if self.retry_in is None:
            plan = "not restarting"
        else:
            plan = f"next start in {seconds(self.retry_in)}" if self.retry_in else "restarting now"
        calls = f"\n  {in_flight(self.failure.calls)}" if self.failure.calls else ""
        return str(attrs.evolve(self.failure, cause=f"{self.failure.cause}; {plan}{calls}"))


@attrs.frozen(kw_only=True)
class StartupProgress(Event):
    """A server's first start is over, for better or worse, and with it `done` of `total`."""

    state: State
    done: int
    total: int

    def _describe(self) -> str:
        return f"{self.state} ({self.done} of {count(self.total, 'server')})"


@attrs.frozen(kw_only=True)
class Draining(Event):
    """A stop or restart waits for the `calls` that are running, which are named by their tool."""

    calls: tuple[str, ...]

    def _describe(self) -> str:
        names = shorten(", ".join(dict.fromkeys(self.calls)), 200)
        return f"waiting for {count(len(self.calls), 'running call')}: {printable(names)}"


@attrs.frozen(kw_only=True)
class ServerHung(Event):
    """The health check has failed. `ServerEnded` follows when the server is gone."""

    silence: float

    @property
    def level(self) -> Level:
        return "warning"

    def _describe(self) -> str:
        return f"silent for {seconds(self.silence)}; ending it"


@attrs.frozen(kw_only=True)
class ProbeMissed(Event):
    """One miss means little: some servers ignore `ping`, and some are busy."""

    method: str

    @property
    def level(self) -> Level:
        return "debug"

    def _describe(self) -> str:
        return f"no answer to {self.method}"


@attrs.frozen(kw_only=True)
class CatalogChanged(Event):
    """Items are given by the server's own names, or by their URIs."""

    kind: str  # tools, prompts or resources
    added: tuple[str, ...] = attrs.field(default=(), eq=False)
    removed: tuple[str, ...] = attrs.field(default=(), eq=False)
    changed: tuple[str, ...] = attrs.field(default=(), eq=False)

    def _describe(self) -> str:
        parts = [
            f"{what} {_some(names)}"
            for what in ("added", "removed", "changed")
            if (names := getattr(self, what))
        ]
        return printable(f"its {self.kind} changed{': ' * bool(parts)}{'; '.join(parts)}")


def _some(names: Sequence[str]) -> str:
    shown, rest = names[:_NAMES_IN_TEXT], len(names) - _NAMES_IN_TEXT
    return ", ".join(shorten(name, 80) for name in shown) + f" and {rest:,} more" * (rest > 0)


@attrs.frozen(kw_only=True)
class ResourceUpdated(Event):
    """A resource that the host subscribed to has changed."""

    uri: str

    def _describe(self) -> str:
        return f"{printable(self.uri)} changed"


@attrs.frozen(kw_only=True)
class LogMessage(Event):
    """A server's log message: for the host, or else one that no client can be given safely."""

    severity: str
    logger: str | None
    data: Any = attrs.field(hash=False)

    def _describe(self) -> str:
        return f"{self.severity}: {printable(shorten(str(self.data), 1000))}"


@attrs.frozen(kw_only=True)
class ConfigReloaded(Event):
    """The servers' names, by what became of them. An entry with a problem is left as it was."""

    server: None = None
    added: tuple[str, ...]
    removed: tuple[str, ...]
    relaunched: tuple[str, ...]
    updated: tuple[str, ...]  # in place
    problems: tuple[str, ...]

    @property
    def level(self) -> Level:
        return "warning" if self.problems else "info"

    def _describe(self) -> str:
        changes = [
            f"{what} {', '.join(names)}"
            for what in ("added", "removed", "relaunched", "updated")
            if (names := getattr(self, what))
        ]
        lines = [f"reloaded: {'; '.join(changes) or 'nothing was left to change'}", *self.problems]
        return "\n  ".join(map(printable, lines))


@attrs.frozen(kw_only=True)
class Listening(Event):
    server: None = None
    url: str

    def _describe(self) -> str:
        return f"listening on {self.url}"


@attrs.frozen(kw_only=True)
class CallStarted(Event):
    """A client has made a call. `server` is None if no server is known to have its name yet."""

    call: int  # its id, which its other events and its trace lines have too
    client: str
    method: str
    target: str

    @property
    def level(self) -> Level:
        return "debug"

    def _describe(self) -> str:
        return f"{printable(self.target)}: started"


@attrs.frozen(kw_only=True)
class CallResent(Event):
    """A call that a crash cut off will go to the next process."""

    method: str
    target: str
    delivered: bool
    call: int | None = attrs.field(default=None, eq=False)

    def _describe(self) -> str:
        why = "it is safe to repeat" if self.delivered else "the server never read it"
        return f"sending {printable(self.target)} again: {why}"


@attrs.frozen(kw_only=True)
class CallEnded(Event):
    """`outcome` is ok, tool_error, server_error, not_found, declined, cancelled, or a `kind`."""

    client: str
    method: str
    target: str
    outcome: str
    duration: float
    attempts: int
    call: int | None = attrs.field(default=None, eq=False)

    @property
    def level(self) -> Level:
        return "warning" if self.outcome in FAILURE_KINDS else "debug"

    def _describe(self) -> str:
        return f"{printable(self.target)}: {self.outcome} after {seconds(self.duration)}"


@attrs.frozen(kw_only=True)
class ServerOutput(Event):
    """A line from a server's stderr, or one from its stdout that was no message."""

    stream: Stream
    line: str

    def _describe(self) -> str:
        return f"{self.stream}: {self.line}"


@attrs.frozen(kw_only=True)
class Warned(Event):
    message: str

    @property
    def level(self) -> Level:
        return "warning"

    def _describe(self) -> str:
        return printable(self.message)


@attrs.frozen(kw_only=True)
class EventsDropped(Event):
    """The reader fell behind, and this many events are missing here."""

    server: None = None
    count: int

    @property
    def level(self) -> Level:
        return "warning"

    def _describe(self) -> str:
        return f"{count(self.count, 'event')} dropped"
