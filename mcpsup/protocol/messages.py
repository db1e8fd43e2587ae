"""JSON-RPC messages: liberal in, strict out.

`params` and `result` are opened by one level. Their members, and an error's `data`, stay raw
unless mcpsup reads them.
"""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any, Final, TypedDict

import msgspec
from msgspec import Raw, Struct

from mcpsup.errors import ServerError
from mcpsup.protocol import codec, methods, revisions
from mcpsup.protocol.codec import Json, as_object, as_scalar, kind_of, open_members
from mcpsup.protocol.framing import EDGE, Oversized

PARSE_ERROR: Final = -32700
INVALID_REQUEST: Final = -32600
METHOD_NOT_FOUND: Final = -32601
INVALID_PARAMS: Final = -32602
INTERNAL_ERROR: Final = -32603

MAX_BATCH: Final = 1000

RequestId = int | str

# What mcpsup reads of a request that it passes on to a server, and of any `_meta` in `params`.
_READ_IN_ROUTED: Final = ("name", "uri", "requestState")
_READ_IN_META: Final = (
    "progressToken",
    revisions.PROTOCOL_VERSION,
    revisions.LOG_LEVEL,
    revisions.SUBSCRIPTION_ID,
    *revisions.TRACE_CONTEXT,
)


class _Message(Struct, kw_only=True):
    # What had to be changed to read it, in words for the log.
    mended: Sequence[str] = ()


class Request(_Message):
    id: RequestId
    method: str
    params: Json


class Notification(_Message):
    method: str
    params: Json


class Response(_Message):
    id: RequestId | None
    result: Any = None
    error: ServerError | None = None


class Malformed(_Message):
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
    if type(value) is int or type(value) is str:
        return value
    number = codec.as_number(value)
    return int(number) if number is not None and number % 1 == 0 else None


class _Envelope(TypedDict, total=False):
    jsonrpc: str
    id: int | str
    method: str
    params: dict[str, Raw]
    result: dict[str, Raw]
    error: Raw


_decode_envelope: Final = msgspec.json.Decoder(_Envelope).decode


def _scan(line: bytes) -> Any:
    """Open a usual message in the pass that checks it. Any other takes a pass for each level."""
    try:
        if "jsonrpc" in (envelope := _decode_envelope(line)):
            return envelope
    except msgspec.ValidationError:
        pass
    return codec.scan(line)


def parse(line: bytes | Oversized, *, from_server: bool = False) -> Message | list[Message]:
    """The message on one line, or the messages of a batch.

    A server's text is mended, since strict clients and model APIs refuse half a surrogate pair.
    """
    if isinstance(line, Oversized):
        reason = f"it is larger than the limit of {line.limit:,} bytes"
        return _from_edges(line.head, line.tail, INVALID_REQUEST, reason)
    try:
        value, mended = codec.read(line, mend_halves=from_server, decoder=_scan)
        if isinstance(value, dict) or kind_of(value) is not list:
            return _classify(value, mended)
        if not 0 < len(batch := codec.as_list(value, MAX_BATCH + 1)) <= MAX_BATCH:
            return Malformed(INVALID_REQUEST, f"a batch must hold 1 to {MAX_BATCH:,} messages")
        return [_classify(member, mended) for member in batch]
    except (ValueError, MemoryError) as error:
        reason = f"it cannot be parsed: {str(error) or codec.TOO_WIDE}"
        return _from_edges(line[:EDGE], line[-EDGE:], PARSE_ERROR, reason)


def salvage(line: bytes) -> list[Message]:
    """The answers on a line that also holds something else, for want of a line break.

    Only answers are taken: a request found this way is more likely a debug print of our own.
    """
    if b'"jsonrpc"' not in line:
        return []
    text = line.decode(errors="replace")
    found: list[Message] = []
    position = text.find('{"')
    # It only finds where each object ends, and keeps none.
    skipper = json.JSONDecoder(strict=False, object_pairs_hook=len, parse_float=len)
    with contextlib.suppress(ValueError, RecursionError, MemoryError):
        while position >= 0 and len(found) < MAX_BATCH:
            _, end = skipper.raw_decode(text, position)
            found.append(_classify(*codec.read(text[position:end].encode(), mend_halves=True)))
            position = text.find('{"', end)
    return [message for message in found if isinstance(message, Response)]


_MEMBERS: Final = frozenset({"id", "method", "params", "result", "error"})
_BAD_ERROR: Final = "an error was given an integer code and a text for its message"


def _classify(value: Any, mended: Sequence[str]) -> Message:
    if not isinstance(value, dict):
        if kind_of(value) is not dict:
            return Malformed(INVALID_REQUEST, "it is not a JSON object")
        value = open_members(value, ("id", "method"))
    if type(id := value.get("id")) is not int:
        id = as_id(id)
    # The version may be left out, but then nothing else may suggest a JSON log record.
    if "jsonrpc" not in value and not (value and value.keys() <= _MEMBERS):
        return Malformed(INVALID_REQUEST, "it is not a JSON-RPC message", id)
    if "result" in value or "error" in value:
        if "error" in value and (given := as_scalar(value["error"])) is not None:
            error, is_sound = as_error(given)
            return Response(id, None, error, mended=mended if is_sound else [*mended, _BAD_ERROR])
        if type(result := value.get("result")) is Raw and kind_of(result) is dict:
            result = open_members(result)
        return Response(id, result, mended=mended)
    if "method" not in value:
        return Malformed(
            INVALID_REQUEST, 'it has no "method", "result" or "error"', id, is_bare=True
        )
    return _as_request(value, id, mended)


def _as_request(value: Json, id: RequestId | None, mended: Sequence[str]) -> Message:
    method, params = value["method"], value.get("params")
    if not isinstance(method, str):
        return Malformed(INVALID_REQUEST, '"method" must be a string', id)
    if id is None:
        if "id" not in value or method.startswith("notifications/"):
            return Notification(method, _open_params(method, params), mended=mended)
        return Malformed(INVALID_REQUEST, '"id" must be a string or an integer')
    if not isinstance(params, dict) and not _stands_for_object(params):
        return Malformed(INVALID_PARAMS, '"params" must be an object', id)
    return Request(id, method, _open_params(method, params), mended=mended)


def _stands_for_object(params: Any) -> bool:
    """Some peers write null or an empty list for no parameters."""
    kind = kind_of(params)
    return kind in (dict, type(None)) or (kind is list and codec.is_empty(params))


def _open_params(method: str, value: Any) -> Json:
    """Of a request that is not routed, and of a notification, every scalar is read."""
    params = open_members(value, _READ_IN_ROUTED)
    if methods.lookup(method).routed_by is None:
        open_members(params, params)
    if "_meta" in params:
        meta = params["_meta"] = open_members(params["_meta"], _READ_IN_META)
        if kind_of(meta.get(revisions.CLIENT_CAPABILITIES)) is dict:
            meta[revisions.CLIENT_CAPABILITIES] = as_object(meta[revisions.CLIENT_CAPABILITIES])
    if method == "completion/complete":
        params["ref"] = as_object(params.get("ref"))
    return params


def as_error(value: Any) -> tuple[ServerError, bool]:
    """The error, and whether it was sound as it came."""
    error = (
        open_members(value, ("code", "message")) if kind_of(value) is dict else {"message": value}
    )
    code, message = as_id(error.get("code")), error.get("message", "an error without a message")
    is_sound = isinstance(code, int) and isinstance(error.get("message"), str)
    if isinstance(code, str) and re.fullmatch(r"-?[0-9]{1,10}", code):
        code = int(code)
    return ServerError(
        code if isinstance(code, int) else INTERNAL_ERROR,
        message if isinstance(message, str) else codec.as_text(message),
        None if kind_of(error.get("data")) is type(None) else error["data"],
    ), is_sound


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
