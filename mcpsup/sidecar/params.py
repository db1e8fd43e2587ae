"""Checking the parameters of a client's request, and preparing them for a server."""

from typing import Final

from mcpsup.errors import ServerError
from mcpsup.protocol import codec, messages, methods, revisions, tasks
from mcpsup.protocol.codec import Json, kind_of

# What is between the client and us, and says nothing to a server.
_OUR_META: Final = {
    "progressToken",
    revisions.PROTOCOL_VERSION,
    revisions.CLIENT_CAPABILITIES,
    revisions.CLIENT_INFO,
    revisions.LOG_LEVEL,
    tasks.RELATED,  # a client knows only our ids, and a server's own could be another client's
}
_USUAL: Final = {"name", "uri", "arguments", "_meta"}


def forwarded(method: str, params: Json) -> Json:
    """The parameters as the server should get them. Raises ServerError if they are invalid."""
    params = params.copy()
    given = params.pop("_meta", None)  # which the parser has opened
    if meta := given and {name: value for name, value in given.items() if name not in _OUR_META}:
        params["_meta"] = meta
    kind, name = methods.subject(method, params)
    if kind is None:
        return params
    if not (isinstance(name, str) and name):
        raise ServerError(
            messages.INVALID_PARAMS, f'"{kind.key}" must be a string that is not empty'
        )
    for key in params.keys() - _USUAL:
        if key.lower() == kind.key:  # which Go's parser would take for it, unseen by any filter
            raise ServerError(messages.INVALID_PARAMS, f'"{key}" must be spelled "{kind.key}"')
    if (arguments := kind_of(params.get("arguments"))) is not dict:
        if arguments is not type(None):
            raise ServerError(messages.INVALID_PARAMS, '"arguments" must be an object')
        params.pop("arguments", None)
    params.pop("task", None)  # which goes only to a server that has this form of tasks
    return params


def is_same_call(one: messages.Request, other: messages.Request) -> bool:
    """Whether two requests ask for the same, however each has spelled its arguments."""
    subjects = [
        (request.method, request.params.get("name"), request.params.get("uri"))
        for request in (one, other)
    ]
    first, second = one.params.get("arguments"), other.params.get("arguments")
    return subjects[0] == subjects[1] and (
        first == second or (codec.plain(first) or {}) == (codec.plain(second) or {})
    )
