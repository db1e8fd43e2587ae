"""The spans of one supervisor's starts, and of the calls that are made on it from Python."""

import time

import trio
from opentelemetry import context, metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, get_current_span, set_span_in_context

from mcpsup.errors import CallFailed
from mcpsup.observe.events import Event
from mcpsup.protocol.codec import as_object
from mcpsup.supervision.reply import Reply
from mcpsup.supervision.request import CallRequest
from mcpsup.supervision.table import ServerTable
from mcpsup.telemetry import propagation
from mcpsup.telemetry.call_spans import CallSpans
from mcpsup.telemetry.conventions import Attributes, finish
from mcpsup.telemetry.recorder import Recorder, Warn, contained
from mcpsup.telemetry.server_starts import ServerStarts


class SupervisorSpans:
    """Takes a gateway's events and direct calls. Without providers, it uses the global ones."""

    def __init__(
        self,
        servers: ServerTable,
        warn: Warn,
        tracers: trace.TracerProvider | None = None,
        meters: metrics.MeterProvider | None = None,
    ) -> None:
        self.recorder = Recorder(servers, warn, tracers, meters)
        self.starts = ServerStarts(self.recorder)

    @contained
    def on_event(self, event: Event) -> None:
        self.starts.on_event(event)

    @contained
    def on_call(self, request: CallRequest, reply: Reply) -> None:
        if not request.is_probe:
            _DirectCallSpans(self, request, reply)


class _DirectCallSpans(CallSpans):
    """Of a call from Python. They are children of the current span, or of the one in `meta`."""

    def __init__(self, tracing: SupervisorSpans, request: CallRequest, reply: Reply) -> None:
        # One of the toolbox's own tools is announced only when it has run.
        self._began = time.time_ns() - int((trio.current_time() - request.created) * 1e9)
        current = context.get_current()
        parent = propagation.extract(as_object(request.params.get("_meta")), current)
        is_elsewhere = get_current_span(parent) is not get_current_span(current)
        self._root: Span | None = None
        if not _has_span(parent):  # or each wait and attempt would be a trace of its own
            tracer = tracing.recorder.tracer
            self._root = tracer.start_span("mcpsup call", parent, start_time=self._began)
            parent = set_span_in_context(self._root, parent)
        links = propagation.links_to(current) if is_elsewhere else []
        super().__init__(tracing.recorder, tracing.starts, request, reply, parent, links)

    def _conclude(self, summary: Attributes, error: Attributes) -> None:
        has_left_its_call = self._running is not None and not self._running.is_done
        if not self._reply.attempts or has_left_its_call:
            self._stand_in(summary, error)
        if self._root is not None:
            finish(self._root, summary | error)

    def _stand_in(self, summary: Attributes, error: Attributes) -> None:
        """A span for an outcome that no attempt's span shows."""
        request, route, recorder = self._request, self._reply.route, self.recorder
        subject, server = (route.name, route.server) if route else (request.target, request.server)
        operation = recorder.operation(request.method, request.kind, subject, server)
        if route is None and operation.name == request.method:  # a toolbox gives exposed names
            operation = recorder.operation(request.method, request.kind, subject, None)
        attributes = operation.attributes | recorder.uri(request.kind, subject, server)
        # A server that is down must count in the error rate of calls to it.
        is_failure = isinstance(self._reply.outcome, CallFailed) and self._running is None
        if is_failure and route is not None:
            labels = operation.labels | error | {"mcpsup.server": summary["mcpsup.server"]}
            elapsed = trio.current_time() - request.created
            recorder.client_operations.record(elapsed, labels, self._parent)
        kind = SpanKind.CLIENT if is_failure else SpanKind.INTERNAL
        span = recorder.tracer.start_span(
            operation.name, self._parent, kind, attributes, self._links, self._began
        )
        finish(span, summary | error)


def _has_span(parent: Context) -> bool:
    return get_current_span(parent).get_span_context().is_valid
