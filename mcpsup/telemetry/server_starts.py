"""Spans for servers' starts and restarts. Each is a trace of its own, to which waits link."""

import math
import time

import trio
from msgspec import Struct
from opentelemetry.context import Context
from opentelemetry.trace import Span

from mcpsup.observe.events import Event, ServerEnded, StateChanged
from mcpsup.observe.states import COMING_UP, State
from mcpsup.telemetry.conventions import Attributes, finish, network_of, text
from mcpsup.telemetry.recorder import Recorder
from mcpsup.transports.base import Failure

_Process = tuple[str, str | None]  # a server's name, and a role if it has several processes


class Start(Struct):
    """The time from a server's crash, or from its being asked to start, until it is ready."""

    reason: str  # "start" or "restart"
    span: Span
    cause: Attributes
    role: str | None
    ended: float = math.inf  # in nanoseconds, as spans have it
    failure: Failure | None = None  # of its latest try


class ServerStarts:
    """Follows the servers' events, and can say which start a call has waited for."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._open: dict[_Process, Start] = {}
        self._latest: dict[str, Start] = {}
        self._crashes: dict[_Process, Failure] = {}  # whose restart is about to be announced
        self._failures: dict[str, Failure | None] = {}  # each server's last, as of its last event
        self._ready_since: dict[_Process, tuple[float, Attributes]] = {}
        for name, actor in recorder.servers.actors.items():
            self._failures[name] = actor.last_failure
            for role, state in actor.states_by_role.items():
                if state in COMING_UP:
                    self._begin((name, role), state, actor.last_failure)

    def since(self, server: str, moment: float) -> Start | None:
        """The server's latest start, unless that was over by then."""
        start = self._latest.get(server)
        return start if start is not None and start.ended > moment else None

    def note_sent(self, server: str) -> None:
        """Its first call is sent before it is announced as ready. Later ones have not waited."""
        if (start := self._latest.get(server)) and start.role is None and start.ended == math.inf:
            start.ended = time.time_ns()

    def on_event(self, event: Event) -> None:
        if not isinstance(event, ServerEnded | StateChanged) or event.server is None:
            return
        process = event.server, event.role
        was_starting = isinstance(event, StateChanged) and event.previous in COMING_UP
        if was_starting and process not in self._open and (event.server, None) in self._open:
            # An only process gets a role when a replica joins it.
            self._open[process] = self._open.pop((event.server, None))
        if isinstance(event, ServerEnded):
            self._on_ended(process, event)
        else:
            self._on_state(process, event)

    def _on_ended(self, process: _Process, event: ServerEnded) -> None:
        cause = self._cause_of(event.failure)
        self._end_session(process, {"error.type": "server_ended"})
        if (start := self._open.get(process)) is not None:
            start.failure = event.failure
            start.span.add_event("mcpsup.start.failed", cause)
        elif event.retry_in is not None:
            self._crashes[process] = event.failure
        else:
            error: Attributes = {"error.type": "server_ended"} if event.gave_up else {}
            finish(self._span("exit", process, cause), error, self._words(event.failure))

    def _on_state(self, process: _Process, event: StateChanged) -> None:
        self._end_session(process, {})
        server, crash = process[0], self._crashes.pop(process, None)
        news = self._new_failure(server)  # as when it has grown too large, which is no crash
        if event.state in COMING_UP:
            if process not in self._open:
                self._begin(process, event.state, crash or news)
            return
        if (start := self._open.pop(process, None)) is not None:
            self._end(start, event)
        elif crash is not None:  # it is tried again only after a cooldown
            span = self._span("exit", process, self._cause_of(crash))
            finish(span, {"error.type": "server_ended"}, self._words(crash))
        if event.state is State.READY and (config := self._recorder.servers.configs.get(server)):
            labels = network_of(config) | {"mcpsup.server": text(server)}
            self._ready_since[process] = trio.current_time(), labels
        elif event.state is State.STOPPED:  # it may be leaving for good
            self._latest.pop(server, None)
            self._failures.pop(server, None)

    def _new_failure(self, server: str) -> Failure | None:
        actor = self._recorder.servers.actors.get(server)
        failure = actor.last_failure if actor else None
        known, self._failures[server] = self._failures.get(server, failure), failure
        return None if failure is known else failure

    def _begin(self, process: _Process, state: State, crash: Failure | None) -> None:
        reason = "restart" if state is State.RESTARTING else "start"
        cause: Attributes = {"mcpsup.cause": "planned"} if reason == "restart" else {}
        cause = cause if crash is None else self._cause_of(crash)
        start = Start(reason, self._span(reason, process, cause), cause, process[1])
        self._open[process] = self._latest[process[0]] = start

    def _end(self, start: Start, event: StateChanged) -> None:
        start.ended = time.time_ns()
        outcome: Attributes = {"mcpsup.state": event.state.value}
        if event.state in (State.FAILED, State.NEEDS_AUTH):
            outcome["error.type"] = event.state.value
        elif event.state is State.READY and event.pid:
            outcome["process.pid"] = event.pid
        finish(start.span, outcome, self._words(start.failure) if start.failure else None)

    def _end_session(self, process: _Process, error: Attributes) -> None:
        if (session := self._ready_since.pop(process, None)) is not None:
            began, labels = session
            self._recorder.client_sessions.record(trio.current_time() - began, labels | error)

    def _span(self, what: str, process: _Process, cause: Attributes) -> Span:
        server, role = text(process[0]), process[1]
        attributes = cause | {"mcpsup.server": server}
        if role is not None:
            attributes["mcpsup.role"] = text(role)
        return self._recorder.tracer.start_span(
            f"{what} {server}", Context(), attributes=attributes
        )

    def _cause_of(self, failure: Failure) -> Attributes:
        cause: Attributes = {"mcpsup.cause": self._words(failure)}
        if failure.exit_status is not None:
            cause["process.exit.code"] = failure.exit_status
        return cause

    def _words(self, failure: Failure) -> str:
        """Without its stderr, which may hold anything."""
        return self._recorder.cause(failure.cause)
