"""The JSON-RPC error that a client gets for each way in which a request can fail."""

from mcpsup.errors import CallFailed, Closed, NotFound, ServerError
from mcpsup.protocol import messages, revisions, translate
from mcpsup.protocol.messages import Request
from mcpsup.supervision.reply import Withdrawn


def as_error(error: Exception, request: Request | None = None) -> ServerError:
    match error:
        case ServerError():
            return error
        case CallFailed():
            return ServerError(translate.CALL_FAILED, str(error), translate.failure_data(error))
        case NotFound() if request is not None and request.method.startswith("resources/"):
            data = {"uri": request.params.get("uri")}
            return ServerError(revisions.RESOURCE_NOT_FOUND, str(error), data)
        case NotFound():
            return ServerError(messages.INVALID_PARAMS, str(error))
        case Withdrawn() | Closed():
            return ServerError(messages.INTERNAL_ERROR, "it was cancelled")
        case _:
            message = f"an error inside mcpsup ({type(error).__name__}). Please report it."
            return ServerError(messages.INTERNAL_ERROR, message)
