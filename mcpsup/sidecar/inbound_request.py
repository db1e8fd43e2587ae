"""One request from a client, open until it is answered or cancelled."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs

from mcpsup.catalog.apps import Audience
from mcpsup.errors import CallFailed, Closed, ServerError
from mcpsup.protocol import messages, revisions, translate
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Request
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.failures import as_error

if TYPE_CHECKING:
    from mcpsup.telemetry.client_requests import RequestSpan


@attrs.define(eq=False)
class InboundRequest:
    """A client's request, with the means to answer it once, in that client's revision."""

    request: Request
    revision: str
    view: View
    send: Callable[[Json], None]  # for what belongs to this request and comes before its answer
    finish: Callable[[Json | None], None]  # called once: with the answer, or None if cancelled
    on_cancel: Callable[[str], None] | None = None
    on_end: Callable[[], None] | None = None
    open: bool = True
    audience: Audience | None = None  # as in `CallRequest`
    span: "RequestSpan | None" = None  # if it is traced
    meta: Json = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        params = self.request.params
        self.meta = as_object(params["_meta"]) if "_meta" in params else {}

    @property
    def modern(self) -> bool:
        return self.revision >= revisions.MODERN

    @property
    def capabilities(self) -> Json:
        """Those that a modern request states."""
        return as_object(self.meta.get(revisions.CLIENT_CAPABILITIES))

    def succeed(self, result: Json) -> None:
        identity = self.view.identity(self.revision) if self.modern else revisions.IDENTITY
        self.answer(translate.result(self.request.method, result, self.revision, identity))

    def answer(self, fitted: Json) -> None:
        """With a result that is in the client's revision already."""
        self._end(messages.success(self.request.id, fitted))

    def fail(self, error: Exception) -> None:
        if isinstance(error, CallFailed) and self.request.method == "tools/call":
            self.succeed(translate.failed_result(error))
        elif isinstance(error, Closed):
            self._end(self.view.refuse_unsent(self.request.id, self.revision))
        else:
            self._end(
                translate.error(self.request.id, as_error(error, self.request), self.revision)
            )

    def cancel(self, reason: str) -> None:
        if self.open:
            self._end(None)
            if self.on_cancel is not None:
                self.on_cancel(reason)

    def _end(self, answer: Json | None) -> None:
        if self.open:
            self.open = False
            self.finish(answer)
            if self.on_end is not None:
                self.on_end()


def check_envelope(meta: Json) -> None:
    """Raise the error that a modern request with this `_meta` must get, if any."""
    stated = meta.get(revisions.PROTOCOL_VERSION)
    if isinstance(stated, str) and stated != revisions.MODERN:
        data = {"supported": list(revisions.SUPPORTED), "requested": stated}
        raise ServerError(revisions.UNSUPPORTED_VERSION, "Unsupported protocol version", data)
    if stated != revisions.MODERN or not isinstance(meta.get(revisions.CLIENT_CAPABILITIES), dict):
        needed = f"{revisions.PROTOCOL_VERSION} and {revisions.CLIENT_CAPABILITIES}"
        raise ServerError(messages.INVALID_PARAMS, f"_meta must hold {needed}")


def log_level(value: Any) -> str:
    if value not in revisions.LOG_LEVELS:
        levels = ", ".join(revisions.LOG_LEVELS)
        raise ServerError(messages.INVALID_PARAMS, f"a log level must be one of {levels}")
    return str(value)
