"""The SERVER spans of the requests that a sidecar's clients send."""

import contextlib
import contextvars
import secrets
from collections.abc import Callable, Mapping
from typing import Final, Protocol

import trio
from msgspec import Struct
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, set_span_in_context

from mcpsup.catalog import disclosure
from mcpsup.protocol import methods
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Request
from mcpsup.protocol.revisions import MODERN, RESOURCES, TOOLS
from mcpsup.supervision.caller import Client
from mcpsup.supervision.reply import Reply
from mcpsup.supervision.request import CallRequest
from mcpsup.telemetry import conventions, propagation
from mcpsup.telemetry.call_spans import GatewayCallSpans
from mcpsup.telemetry.conventions import Attributes, Operation, text
from mcpsup.telemetry.recorder import contained
from mcpsup.telemetry.supervisor_spans import SupervisorSpans


class Inbound(Protocol):
    """What is used of the sidecar's `InboundRequest`."""

    request: Request
    revision: str
    meta: Json
    finish: Callable[[Json | None], None]


class _Carrier(Struct, frozen=True):
    """How a request has come."""

    network: Attributes
    address: Attributes
    context: Context  # of the HTTP request


_STDIO: Final = _Carrier(conventions.PIPE, {}, Context())
# Each connection has a task, in which or under which its messages reach their session.
_carrier: Final = contextvars.ContextVar("carrier", default=_STDIO)


class ClientSpans:
    """Gives each session of a sidecar the means to trace its requests."""

    def __init__(self, tracing: SupervisorSpans) -> None:
        self.recorder = tracing.recorder
        self.starts = tracing.starts
        self.sessions: set[SessionSpans] = set()

    def open_session(self, client: Client, server: str | None) -> "SessionSpans":
        """`server` is the one that the client is in front of, if so."""
        return SessionSpans(self, client, server)

    @contained
    def note_http(self, stream: trio.abc.Stream, headers: Mapping[str, str]) -> None:
        """The messages that follow in this task have come with this HTTP request."""
        network: Attributes = {"network.transport": "tcp", "network.protocol.name": "websocket"}
        if headers.get("upgrade", "").lower() != "websocket":
            network |= {"network.protocol.name": "http", "network.protocol.version": "1.1"}
        address: Attributes = {}
        plain = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
        if isinstance(plain, trio.SocketStream):
            with contextlib.suppress(OSError):  # the client has left
                host, port, *_ = plain.socket.getpeername()
                address = {"client.address": host, "client.port": port}
        _carrier.set(_Carrier(network, address, propagation.extract(headers)))

    def close(self) -> None:
        for session in list(self.sessions):
            session.close()


class SessionSpans:
    """Begins the spans of one client's requests, and times its session."""

    def __init__(self, tracer: ClientSpans, client: Client, server: str | None) -> None:
        self.recorder = tracer.recorder
        self.tracer = tracer
        self.client = client
        self.server = server
        # Not the `Mcp-Session-Id`, with which a reader of spans could take the session over.
        self.id = None if client.anonymous else secrets.token_hex(16)
        self._began = trio.current_time()
        self._network = _carrier.get().network
        if not client.anonymous:
            tracer.sessions.add(self)

    @contained
    def begin(self, inbound: Inbound) -> "RequestSpan | None":
        """None for a health probe. The modern era's is a `server/discover` after the first."""
        method, is_known = inbound.request.method, self.client.revision is not None
        if method == "ping" or (method == "server/discover" and is_known):
            return None
        return RequestSpan(self, inbound)

    @contained
    def close(self) -> None:
        if self in self.tracer.sessions:
            self.tracer.sessions.remove(self)
            if (revision := self.client.revision) is not None:
                labels = self._network | {"mcp.protocol.version": revision}
                self.recorder.server_sessions.record(trio.current_time() - self._began, labels)


class RequestSpan:
    """Lasts from a request until its answer, which it sees by standing in for `finish`."""

    def __init__(self, session: SessionSpans, inbound: Inbound) -> None:
        self.recorder = session.recorder
        self._session = session
        self._began = trio.current_time()
        self._reply: Reply | None = None
        request, carrier = inbound.request, _carrier.get()
        self._method, self._network = request.method, carrier.network
        self._kind, subject = methods.subject(request.method, request.params)
        if request.method == "resources/unsubscribe":
            self._kind, subject = RESOURCES, request.params.get("uri")
        self._subject = subject if isinstance(subject, str) else ""
        self._first = self._operation()
        attributes = self._first.attributes | carrier.network | carrier.address
        attributes["jsonrpc.request.id"] = text(str(request.id))
        parent = propagation.extract(inbound.meta, carrier.context)
        links = propagation.links_to(carrier.context)
        self._span = self.recorder.tracer.start_span(
            self._first.name, parent, SpanKind.SERVER, attributes, links
        )
        self._context = set_span_in_context(self._span, parent)
        finish = inbound.finish

        def finish_traced(answer: Json | None) -> None:
            inbound.finish = finish  # or the two would be left in a cycle
            finish(answer)  # first, so that the client does not wait for us
            self._end(answer, inbound.revision)

        inbound.finish = finish_traced

    @contained
    def follow(self, request: CallRequest, reply: Reply) -> None:
        """The request has become this call, which may be of a tool that it only wrapped."""
        self._reply, self._subject = reply, request.target
        starts = self._session.tracer.starts
        GatewayCallSpans(self.recorder, starts, request, reply, self._context, [])

    @contained
    def continue_from(self, earlier: "RequestSpan | None") -> None:
        """The request brings answers to a call that is still in flight, under an earlier span."""
        if earlier is not None:
            self._reply = earlier._reply
            self._span.add_link(earlier._span.get_span_context())

    def _operation(self) -> Operation:
        if self._kind is TOOLS and self._subject in (disclosure.SEARCH, disclosure.CALL):
            return Operation.of(self._method, TOOLS, self._subject, is_listed=True)
        server = self._session.server
        return self.recorder.operation(self._method, self._kind, self._subject, server)

    @contained
    def _end(self, answer: Json | None, revision: str) -> None:
        session, route = self._session, self._reply.route if self._reply else None
        # Its tool may have been listed only while it waited, or have gone since.
        operation = self._operation()
        if route is not None and operation.name == self._method:
            operation = self._first
        self._span.update_name(operation.name)
        is_let_go = answer is None and self._method == "subscriptions/listen"  # its usual end
        error = {} if is_let_go else _error_in(answer)
        labels = operation.labels | self._network | error | {"mcp.protocol.version": revision}
        details = operation.details | {"mcpsup.client": text(session.client.name)}
        server = route.server if route else session.server
        details |= self.recorder.uri(self._kind, self._subject, server)
        if server is not None:
            details["mcpsup.server"] = text(server)
        if session.id is not None and revision != MODERN:
            details["mcp.session.id"] = session.id
        if kind := _result_type(answer):
            details["mcpsup.result_type"] = text(kind)
        elapsed = trio.current_time() - self._began
        self.recorder.server_operations.record(elapsed, labels, self._context)
        conventions.finish(self._span, labels | details)


def _error_in(answer: Json | None) -> Attributes:
    if answer is None:
        return {"error.type": "cancelled"}
    if "error" in answer:
        return conventions.error_code(answer["error"]["code"])
    if "result" not in answer:  # a daemon that is leaving has handed the request back
        return {"error.type": "unavailable"}
    return {"error.type": "tool_error"} if as_object(answer["result"]).get("isError") else {}


def _result_type(answer: Json | None) -> str | None:
    """If the answer is not the call's outcome yet."""
    result = as_object(answer.get("result")) if answer else {}
    kind = result.get("resultType", "task" if "task" in result else None)
    return kind if isinstance(kind, str) and kind != "complete" else None
