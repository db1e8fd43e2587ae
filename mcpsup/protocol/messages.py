"""JSON-RPC messages: liberal in, strict out."""

import contextlib
import json
import re
from typing import Any, Final

import attrs

from mcpsup.errors import ServerError
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.protocol.framing import EDGE, Oversized

PARSE_ERROR: Final = -32700
INVALID_REQUEST: Final = -32600
METHOD_NOT_FOUND: Final = -32601
INVALID_PARAMS: Final = -32602
INTERNAL_ERROR: Final = -32603

MAX_BATCH: Final = 1000

RequestId = int | str


@attrs.define
class Request:
    id: RequestId
    method: str
    params: Json


@attrs.define
class Notification:
    method: str
    params: Json


@attrs.define
class Response:
    id: RequestId | None
    result: Any = None
    error: ServerError | None = None


@attrs.define
class Malformed:
    """Something that is no usable message, with whatever could be learned from it."""

    code: int
    reason: str
    id: RequestId | None = None
    is_response: bool = False
    is_bare: bool = False  # only an id, as JavaScript writes a result that is undefined


Message = Request | Notification | Response | Malformed


def request(id: RequestId, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method: str, params: Json | None = None) -> Json:
    return {"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})}


def success(id: RequestId, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "result": result}


def refusal(id: RequestId | None, error: ServerError) -> Json:
    body = {"code": error.code, "message": error.message}
    if error.data is not None:
        body["data"] = error.data
    return {"jsonrpc": "2.0", "id": id, "error": body}


def as_id(value: Any) -> RequestId | None:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (int, str) else None


def parse(line: bytes | Oversized, *, from_server: bool = False) -> Message | list[Message]:
    """The message on one line, or the messages of a batch.

    A server's text is mended, since strict clients and model APIs refuse half a surrogate pair.
    """
    if isinstance(line, Oversized):
        reason = f"it is larger than the limit of {line.limit:,} bytes"
        return _from_edges(line.head, line.tail, INVALID_REQUEST, reason)
    try:
        value = codec.decode(line, mend=from_server)
    except ValueError as error:
        return _from_edges(line[:EDGE], line[-EDGE:], PARSE_ERROR, f"it cannot be parsed: {error}")
    if not isinstance(value, list):
        return classify(value)
    if not 0 < len(value) <= MAX_BATCH:
        return Malformed(INVALID_REQUEST, f"a batch must hold 1 to {MAX_BATCH:,} messages")
    return [classify(member) for member in value]


def salvage(line: bytes) -> list[Message]:
    """The answers on a line that also holds something else, for want of a line break.

    Only answers are taken: a request found this way is more likely a debug print of our own.
    """
    if b'"jsonrpc"' not in line:
        return []
    text = line.decode(errors="replace")
    found: list[Message] = []
    position = text.find('{"')
    with contextlib.suppress(ValueError, RecursionError):
        while position >= 0 and len(found) < MAX_BATCH:
            _, end = json.JSONDecoder(strict=False).raw_decode(text, position)
            found.append(classify(codec.decode(text[position:end].encode(), mend=True)))
            position = text.find('{"', end)
    return [message for message in found if isinstance(message, Response)]


_MEMBERS: Final = frozenset({"id", "method", "params", "result", "error"})


def classify(value: Any) -> Message:
    if not isinstance(value, dict):
        return Malformed(INVALID_REQUEST, "it is not a JSON object")
    id = as_id(value.get("id"))
    # The version may be left out, but then nothing else may suggest a JSON log record.
    if "jsonrpc" not in value and not (value and value.keys() <= _MEMBERS):
        return Malformed(INVALID_REQUEST, "it is not a JSON-RPC message", id)
    if "result" in value or "error" in value:
        error = value.get("error")
        return Response(id, value.get("result"), None if error is None else _as_error(error))
    if "method" not in value:
        return Malformed(
            INVALID_REQUEST, 'it has no "method", "result" or "error"', id, is_bare=True
        )
    return _as_request(value, id)


def _as_request(value: Json, id: RequestId | None) -> Message:
    method, params = value["method"], value.get("params")
    if not isinstance(method, str):
        return Malformed(INVALID_REQUEST, '"method" must be a string', id)
    if id is None:
        if "id" not in value or method.startswith("notifications/"):
            return Notification(method, codec.as_object(params))
        return Malformed(INVALID_REQUEST, '"id" must be a string or an integer')
    if not isinstance(params, dict) and params not in (None, []):
        return Malformed(INVALID_PARAMS, '"params" must be an object', id)
    return Request(id, method, params or {})


def _as_error(error: Any) -> ServerError:
    if not isinstance(error, dict):
        return ServerError(INTERNAL_ERROR, str(error))
    code = as_id(error.get("code"))
    if isinstance(code, str) and re.fullmatch(r"-?[0-9]{1,10}", code):
        code = int(code)
    message = str(error.get("message", "an error without a message"))
    return ServerError(
        code if isinstance(code, int) else INTERNAL_ERROR, message, error.get("data")
    )


_MEMBER: Final = rb'"\w+"\s*:\s*(?:"[^"\\]*"|-?\d+|null)'
_LEADING: Final = re.compile(rb'\s*\{\s*((?:%b\s*,\s*)*)(?:"(\w+)")?' % _MEMBER)
_TRAILING: Final = re.compile(rb"((?:,\s*%b\s*)+)\}\s*\Z" % _MEMBER)


def _from_edges(head: bytes, tail: bytes, code: int, reason: str) -> Malformed:
    """Find whose message this was from the simple top-level members at either end of it."""
    members: Json = {}
    if leading := _LEADING.match(head):
        trailing = _TRAILING.search(tail)
        first_large = leading[2] or b""
        with contextlib.suppress(ValueError):
            members = codec.decode(
                b'{%b"%b":null%b}' % (leading[1], first_large, trailing[1] if trailing else b"")
            )
    is_response = "result" in members or "error" in members
    return Malformed(code, reason, as_id(members.get("id")), is_response)
