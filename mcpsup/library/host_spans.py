"""Making spans with the host's own OpenTelemetry provider, from whenever it has one.

Nothing is imported before that. An installed or even imported API is no sign of being wanted,
since the official MCP SDK brings it along.
"""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Final, TypeVar

from mcpsup.observe.events import Event
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.reply import Reply
from mcpsup.supervision.request import CallRequest

if TYPE_CHECKING:
    from mcpsup.telemetry.supervisor_spans import SupervisorSpans

R = TypeVar("R")

_API: Final = "opentelemetry.trace"


class HostSpans:
    """Passes a gateway's calls and events on to `telemetry/`, if the host has a provider."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._provider: object = None  # as last seen
        self._tracing: SupervisorSpans | None = None

    def attach(self) -> None:
        self._gateway.calls.add_spans = self._on_call
        self._gateway.broadcast.listeners.append(self._on_event)
        if _API in sys.modules:
            self._current()  # now, so that the first starts have spans

    def _on_call(self, request: CallRequest, reply: Reply) -> None:
        if _API in sys.modules and (tracing := self._current()):
            tracing.on_call(request, reply)

    def _on_event(self, event: Event) -> None:
        if _API in sys.modules and (tracing := self._current()):
            tracing.on_event(event)

    def _current(self) -> "SupervisorSpans | None":
        api = sys.modules[_API]
        try:
            provider = api.get_tracer_provider()
        except Exception:  # another thread is still importing it, or a variable names no provider
            return None
        if provider is not self._provider:
            self._provider, self._tracing = provider, None
            if not isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider):
                self._tracing = self._begin()
        return self._tracing

    def _begin(self) -> "SupervisorSpans | None":
        try:
            from mcpsup.telemetry.supervisor_spans import SupervisorSpans

            return SupervisorSpans(self._gateway.servers, self._gateway.warn)
        except Exception as error:  # such as a misspelt OTEL_PROPAGATORS
            self._gateway.warn(None, f"OpenTelemetry: mcpsup makes no spans: {error}")
            return None


def in_current_span(function: Callable[[], Awaitable[R]]) -> Callable[[], Awaitable[R]]:
    """For a function that will run as a task of its own on another thread."""
    if sys.modules.get(_API) is None:
        return function
    from opentelemetry import context

    if not (current := context.get_current()):
        return function

    async def attached() -> R:
        token = context.attach(current)
        try:
            return await function()
        finally:
            context.detach(token)

    return attached
