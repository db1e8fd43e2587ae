"""One request from a client, open until it is answered or cancelled."""

from collections.abc import Callable

import attrs

from mcpsup.errors import CallFailed, Closed, NotFound, ServerError
from mcpsup.protocol import messages, outbound, revisions
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Request
from mcpsup.sidecar.view import View


@attrs.define(eq=False)
class Turn:
    request: Request
    revision: str
    view: View
    send: Callable[[Json], None]  # for what belongs to this request and comes before its answer
    finish: Callable[[Json | None], None]  # called once: with the answer, or None if cancelled
    on_cancel: Callable[[str], None] | None = None
    open: bool = True

    @property
    def modern(self) -> bool:
        return self.revision >= revisions.MODERN

    @property
    def meta(self) -> Json:
        return as_object(self.request.params.get("_meta"))

    def succeed(self, result: Json) -> None:
        fitted = outbound.result(self.request.method, result, self.revision, self.view.identity)
        self._end(messages.success(self.request.id, fitted))

    def fail(self, error: Exception) -> None:
        if isinstance(error, CallFailed) and self.request.method == "tools/call":
            self.succeed(outbound.failed_result(error))
        else:
            self._end(outbound.error(self.request.id, self._as_error(error), self.revision))

    def cancel(self, reason: str) -> None:
        if self.open:
            self._end(None)
            if self.on_cancel is not None:
                self.on_cancel(reason)

    def _end(self, answer: Json | None) -> None:
        if self.open:
            self.open = False
            self.finish(answer)

    def _as_error(self, error: Exception) -> ServerError:
        match error:
            case ServerError():
                return error
            case CallFailed():
                return ServerError(outbound.CALL_FAILED, str(error), outbound.failure_data(error))
            case NotFound() if "uri" in self.request.params:
                data = {"uri": self.request.params["uri"]}
                return ServerError(revisions.RESOURCE_NOT_FOUND, str(error), data)
            case NotFound():
                return ServerError(messages.INVALID_PARAMS, str(error))
            case Closed():
                return ServerError(outbound.CALL_FAILED, "mcpsup is shutting down; nothing was run")
            case _:
                message = f"an error inside mcpsup ({type(error).__name__}). Please report it."
                return ServerError(messages.INTERNAL_ERROR, message)
