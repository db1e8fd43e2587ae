"""Reading a recording's file into trace lines, or saying which line is wrong and why."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from msgspec import Struct

from mcpsup.errors import ConfigError
from mcpsup.observe.trace.recording import VERSION
from mcpsup.protocol import codec, messages
from mcpsup.protocol.codec import Json, kind_of
from mcpsup.protocol.messages import Malformed, Notification, Request, Response

MAX_SIZE: Final = 256 * 2**20

HOW_TO_RECORD: Final = "Record with `mcpsup trace -o FILE`."
_REPAIR: Final = "Mend or delete that line, or record again."
_COUNTS: Final = ("version", "connection", "call", "size", "dropped")


class Line(Struct, frozen=True):
    """One message between mcpsup and a server."""

    number: int
    server: str
    is_sent: bool
    message: Request | Notification | Response | None  # None if it only reports a gap
    connection: int | None = None
    call: int | None = None
    is_cut: bool = False  # only its envelope is left
    dropped: int = 0  # lines that were lost before it
    is_first: bool = False  # of a recording, which may have been appended to another


class _BadLine(Exception):
    """Its text is a sentence about the line."""


def read_lines(path: Path) -> Iterator[Line]:
    """Raises ConfigError at the first line that cannot be used."""
    has_lines = False
    for number, text in enumerate(stream := io.BytesIO(_read_utf8(path)), 1):
        if not (text := text.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            _check_kind(fields := _fields(text), is_first=not has_lines)
            line = _line(number, fields)
        except ValueError:
            reason = _why_not_json(text, is_first=not has_lines, is_last=not stream.read().strip())
            raise ConfigError(f"{path}: line {number}: {reason}") from None
        except _BadLine as error:
            raise ConfigError(f"{path}: line {number}: {error}") from None
        has_lines = True
        yield line
    if not has_lines:
        raise ConfigError(f"{path}: the file is empty. {HOW_TO_RECORD}")


def _read_utf8(path: Path) -> bytes:
    """The file as UTF-8 with plain line ends. It stays bytes, which results are views of."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_SIZE:
        limit = f"the limit of {MAX_SIZE >> 20} MiB"
        raise ConfigError(f"{path}: is larger than {limit}. Record fewer calls or servers.")
    if not (encoding := json.detect_encoding(data)).startswith("utf-8"):
        # A character that is torn in two leaves its line torn.
        data = data.decode(encoding, "replace").encode()
    return re.sub(rb"\r+\n?", b"\n", data) if b"\r" in data else data


def _fields(text: bytes) -> Json:
    """Raises ValueError if it is not JSON."""
    value, _ = codec.read(text, mend_halves=True)
    try:
        text.decode()  # which `read` would have mended
    except UnicodeDecodeError:
        raise _BadLine("this is not UTF-8. Save the file as UTF-8.") from None
    if kind_of(value) is not dict:
        raise _BadLine("this is not a JSON object, as each line of a recording is.")
    fields = codec.open_members(value, ("server", "direction", *_COUNTS))
    for name in fields.keys() & _COUNTS:
        if (whole := messages.as_id(fields[name])) is not None:  # some tools write 1 as 1.0
            fields[name] = whole
    return fields


def _why_not_json(text: bytes, *, is_first: bool, is_last: bool) -> str:
    if is_first and text in (b"{", b"["):
        return f"this is not a recording, which has one JSON object on each line. {HOW_TO_RECORD}"
    if is_first and not text.startswith(b"{"):
        others = "It may be a log, or the text that `trace` prints for people"
        return f"this is not a recording, since it is not JSON. {others}. {HOW_TO_RECORD}"
    if is_last and text.startswith(b"{"):
        remedy = HOW_TO_RECORD if is_first else "Delete that line to use the rest, or record again."
        return f"the recording is torn: its last line is not whole JSON. {remedy}"
    return f"this line is torn, or is not JSON. {_REPAIR}"


def _check_kind(fields: Json, *, is_first: bool) -> None:
    """Other files of mcpsup's have a `version` too, and a later format may have other fields."""
    version = fields.get("version")
    if type(version) is int and version > VERSION:
        known = f"this mcpsup reads version {VERSION}"
        raise _BadLine(f"the recording has version {version}, and {known}. Upgrade mcpsup.")
    if is_first and "direction" not in fields and kind_of(fields.get("message")) is not dict:
        what = "a log, not" if "event" in fields or "level" in fields else "not"
        lack = 'it has no "direction" and no JSON-RPC "message"'
        raise _BadLine(f"this is {what} a recording: {lack}. {HOW_TO_RECORD}")


def _line(number: int, fields: Json) -> Line:
    for name in _COUNTS:
        if fields.get(name) is not None and type(fields[name]) is not int:
            raise _BadLine(f'"{name}" must be a whole number. {_REPAIR}')
    dropped = fields.get("dropped") or 0
    if dropped and "message" not in fields:
        return Line(number, "", False, None, dropped=dropped)
    if not isinstance(fields.get("server"), str):
        raise _BadLine(f'"server" must be a string. {_REPAIR}')
    if fields.get("direction") not in ("sent", "received"):
        raise _BadLine(f'"direction" must be "sent" or "received". {_REPAIR}')
    is_cut = fields.get("size") is not None
    return Line(
        number,
        fields["server"],
        fields["direction"] == "sent",
        _message(fields.get("message"), is_cut=is_cut),
        fields.get("connection"),
        fields.get("call"),
        is_cut,
        dropped,
        is_first=fields.get("version") is not None,
    )


def _message(value: object, *, is_cut: bool) -> Request | Notification | Response:
    if kind_of(value) is not dict:
        raise _BadLine(f'"message" must be a JSON-RPC message. {_REPAIR}')
    if is_cut:
        members = codec.open_members(value, ("method",))
        rest: Json = {"params": {}} if "method" in members else {"result": {}}
        value = {"jsonrpc": "2.0", **rest, **members}
    message = messages.parse(codec.encode(value))
    assert not isinstance(message, list)
    if not isinstance(message, Malformed):
        return message
    if message.is_bare and message.id is not None:  # which mcpsup takes for an empty answer
        return Response(message.id)
    raise _BadLine(f'"message" is no JSON-RPC message: {message.reason}. {_REPAIR}')
