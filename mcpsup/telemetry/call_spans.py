"""The spans of one call: its waits, its attempts and the server's questions, side by side."""

import contextlib
import time
from collections.abc import Iterator
from typing import Final

import trio
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, get_current_span

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json, as_object
from mcpsup.supervision.reply import Reply
from mcpsup.supervision.request import CallRequest
from mcpsup.telemetry import conventions, propagation
from mcpsup.telemetry.attempt import Attempt
from mcpsup.telemetry.conventions import Attributes, Operation, finish, text
from mcpsup.telemetry.recorder import Recorder, contained
from mcpsup.telemetry.server_starts import ServerStarts

# Every call crosses a mailbox. Below this many seconds, that is not worth a span.
SHORTEST_WAIT: Final = 0.01


class CallSpans:
    """Hangs on a call's `Reply`, where the core finds it, until the call ends.

    A wait's span is made when the wait is over, since only then is it known to have been one.
    """

    def __init__(
        self,
        recorder: Recorder,
        starts: ServerStarts,
        request: CallRequest,
        reply: Reply,
        parent: Context,
        links: list[Link],
    ) -> None:
        self.recorder = recorder
        self._starts = starts
        self._request = request
        self._reply = reply
        self._parent = parent
        self._links = links
        self._attempt: Attempt | None = None
        self._attempts = 0
        self._resend: Attributes = {}
        self._waiting_since = trio.current_time(), time.time_ns()
        self._running: Reply | None = None  # the call of its key, which makes the attempts
        self._has_joined = False  # and another request began that
        reply.spans = self

    @contained
    def on_send(self, exchange: Exchange, connection: Connection) -> None:
        if (refused := self._attempt) is not None:
            self._end_attempt(refused.error)
        route = self._reply.route
        assert route is not None
        self._end_wait({})
        self._starts.note_sent(route.server)
        self._attempts += 1
        self._attempt = Attempt(
            self.recorder,
            self._parent,
            self._links,
            self._request.kind,
            route,
            exchange,
            connection,
            {"mcpsup.attempt": self._attempts, **self._resend},
        )

    @contained
    def on_cut_off(self, cause: str, *, delivered: bool) -> None:
        self._resend = {"mcpsup.resend.reason": "repeatable" if delivered else "never_read"}
        kind = "outcome_unknown" if delivered else "unavailable"
        self._end_attempt({"error.type": kind}, self.recorder.cause(cause))

    @contained
    def on_join(self, running: Reply) -> None:
        self._running = running
        if isinstance(first := running.spans, CallSpans):
            self._has_joined = True
            self._links = [*self._links, *propagation.links_to(first._latest)]
        else:
            CallSpans(
                self.recorder, self._starts, self._request, running, self._parent, self._links
            )

    @contextlib.contextmanager
    def asking(self, method: str, params: Json) -> Iterator[None]:
        span, error = self._begin_question(method, params), Attributes({"error.type": "cancelled"})
        try:
            yield
            error = {}
        except ServerError as refusal:
            error = conventions.error_code(refusal.code)
            raise
        finally:
            if span is not None:
                self._end_question(span, error)

    @contained
    def on_end(self) -> None:
        reply = self._reply
        reply.spans, error = None, conventions.error_of(reply)
        if self._attempt is not None:
            attempt, self._attempt = self._attempt, None
            attempt.end(error, reply.outcome)
        elif isinstance(reply.outcome, Exception) and self._running is None:
            self._end_wait(error)
        summary: Attributes = {"mcpsup.outcome": reply.verdict, "mcpsup.attempts": reply.attempts}
        if reply.route is not None:
            summary["mcpsup.server"] = text(reply.route.server)
        if source := self._source():
            summary["mcpsup.answered_from"] = source
        self._conclude(summary, error)

    def _conclude(self, summary: Attributes, error: Attributes) -> None:
        """For a subclass to say how the call as a whole has gone."""

    @property
    def _latest(self) -> Context:
        return self._parent if self._attempt is None else self._attempt.context

    def _source(self) -> str | None:
        """Where its outcome comes from, if not from an attempt of its own."""
        reply = self._reply
        if self._has_joined:
            return "running_call"
        if reply.shares_attempt:
            return "stored_outcome"
        is_read = self._request.method == "resources/read" and isinstance(reply.outcome, dict)
        return "cache" if is_read and not reply.attempts else None

    def _end_attempt(self, error: Attributes, cause: str | None = None) -> None:
        attempt, self._attempt = self._attempt, None
        self._waiting_since = trio.current_time(), time.time_ns()
        if attempt is not None:
            attempt.end(error, cause=cause)

    def _end_wait(self, error: Attributes) -> None:
        (since, start_time), route = self._waiting_since, self._reply.route
        is_long = trio.current_time() - since >= SHORTEST_WAIT
        start = self._starts.since(route.server, start_time) if route else None
        if start is not None and start.role is not None and not is_long:
            start = None  # another of the server's processes has taken the call
        if not is_long and (start is None or error):
            return
        # Without a route, it has waited for a server that might list its name.
        reason = start.reason if start else "queue" if route else "start"
        attributes: Attributes = {"mcpsup.wait.reason": reason, **(start.cause if start else {})}
        if route is not None:
            attributes["mcpsup.server"] = text(route.server)
        span = self.recorder.tracer.start_span(
            "wait in queue" if reason == "queue" else f"wait for {reason}",
            self._parent,
            attributes=attributes,
            links=[Link(start.span.get_span_context())] if start else [],
            start_time=start_time,
        )
        finish(span, error)

    @contained
    def _begin_question(self, method: str, params: Json) -> Span:
        operation = Operation.of(method)
        parent = propagation.extract(as_object(params.get("_meta")), self._latest)
        return self.recorder.tracer.start_span(
            operation.name, parent, SpanKind.SERVER, operation.attributes
        )

    @contained
    def _end_question(self, span: Span, error: Attributes) -> None:
        finish(span, error)


class GatewayCallSpans(CallSpans):
    """Of a call that a client has asked for, under the SERVER span of that request."""

    def _conclude(self, summary: Attributes, error: Attributes) -> None:
        # It has ended already if the client has been given a task or a question.
        if (span := get_current_span(self._parent)).is_recording():
            span.set_attributes(summary)
            for link in self._links:
                span.add_link(link.context)
