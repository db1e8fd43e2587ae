"""The CLIENT span of one attempt at a server."""

import trio
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanKind, get_current_span, set_span_in_context

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.errors import CallFailed, ServerError
from mcpsup.protocol.revisions import MODERN, Kind
from mcpsup.supervision.reply import Outcome, Route
from mcpsup.telemetry import conventions, propagation
from mcpsup.telemetry.conventions import Attributes, text
from mcpsup.telemetry.recorder import Recorder


class Attempt:
    """Begins as a request is sent, whose trace context it replaces with its own.

    It lasts through the server's questions and through a task, as the `Exchange` does.
    """

    def __init__(
        self,
        recorder: Recorder,
        parent: Context,
        links: list[Link],
        kind: Kind | None,
        route: Route,
        exchange: Exchange,
        connection: Connection,
        details: Attributes,
    ) -> None:
        self._recorder = recorder
        self._exchange = exchange
        self._began = trio.current_time()
        config = recorder.servers.configs.get(route.server)
        operation = recorder.operation(exchange.method, kind, route.name, route.server)
        self._labels = operation.labels | {"mcpsup.server": text(route.server)}
        self._labels |= conventions.network_of(config) if config else {}
        if connection.modern:
            self._labels["mcp.protocol.version"] = MODERN
        elif config and (info := recorder.servers.server_info(route.server, "legacy")):
            self._labels["mcp.protocol.version"] = text(info.revision)
        details = operation.details | details | recorder.uri(kind, route.name, route.server)
        self._span = recorder.tracer.start_span(
            operation.name, parent, SpanKind.CLIENT, self._labels | details, links
        )
        self.context = set_span_in_context(self._span, parent)
        ours, theirs = self._span.get_span_context(), get_current_span(parent).get_span_context()
        if ours.is_valid and ours.span_id != theirs.span_id:  # or else nothing makes spans
            exchange.params = propagation.inject(exchange.params, self.context)
        # The arguments of `restoreTools` are often passwords, which later results may repeat.
        may_capture = recorder.captures_content and config and not config.restore_tools
        is_captured = may_capture and self._span.is_recording()
        self._redact = connection.transport.redact if is_captured else None

    @property
    def error(self) -> Attributes:
        """The server's refusal, if that is why the call goes to another process."""
        error = self._exchange.error
        return conventions.error_code(error.code) if isinstance(error, ServerError) else {}

    def end(
        self, error: Attributes, outcome: Outcome | None = None, cause: str | None = None
    ) -> None:
        exchange, details = self._exchange, dict(error)
        if exchange.id:
            details["jsonrpc.request.id"] = str(exchange.id)
        if exchange.rounds:
            details["mcpsup.rounds"] = exchange.rounds
        if exchange.task is not None:
            details["mcpsup.task"] = True
        if cause is not None:
            details["mcpsup.cause"] = cause
        if isinstance(outcome, dict) and isinstance(kind := outcome.get("resultType"), str):
            details["mcpsup.result_type"] = text(kind)
        if (redact := self._redact) is not None:
            if exchange.method == "tools/call":
                arguments = exchange.params.get("arguments", {})
                details["gen_ai.tool.call.arguments"] = conventions.content(arguments, redact)
                if isinstance(outcome, dict):
                    details["gen_ai.tool.call.result"] = conventions.content(outcome, redact)
            if isinstance(outcome, ServerError | CallFailed):
                cause = conventions.content(outcome.message, redact)
        elapsed = trio.current_time() - self._began
        self._recorder.client_operations.record(elapsed, self._labels | error, self.context)
        conventions.finish(self._span, details, cause)
