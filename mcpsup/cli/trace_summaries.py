"""What a message says, in a few words. It may be of any shape, and is not made printable here."""

import re
from typing import Any, Final

from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_list, as_object, as_scalar
from mcpsup.protocol.revisions import KINDS
from mcpsup.text import count, shorten

_LONGEST: Final = 1000  # characters, which is more than any line shows
_LONGEST_SUBJECT: Final = 100
_BLOCKS_SHOWN: Final = 8
_SUBJECT: Final = re.compile(r'"params":\{"(?:name|uri)": ?"([^"]*)",?')
_BODY: Final = re.compile(r'"(params|result|error)":')


def request(message: Json, size: int | None) -> tuple[str, str]:
    """Its tool, prompt or URI if it has one, and the rest."""
    if size is not None:
        named = _SUBJECT.search(preview := message["preview"], 0, _LONGEST)
        rest = preview[named.end() :] if named else _after_envelope(preview)[1]
        return shorten(named[1], _LONGEST_SUBJECT) if named else "", f"({_size(size)}) {rest}"
    params = _without_meta(message.get("params"))
    subject = _text(params.pop("name", None) or params.pop("uri", ""))
    rest = params["arguments"] if params.keys() == {"arguments"} else params
    return shorten(subject, _LONGEST_SUBJECT), _json(rest)


def answer(message: Json, size: int | None) -> tuple[str, str]:
    """Its outcome, and what it holds."""
    if size is not None:
        member, rest = _after_envelope(message["preview"])
        return "error" if member == "error" else "answered", f"({_size(size)}) {rest}"
    if "error" in message:
        error = as_object(message["error"])
        data = f" {_json(error['data'])}" if "data" in error else ""
        return f"error {_text(error.get('code'))}", _text(error.get("message")) + data
    if codec.kind_of(given := message.get("result")) is not dict:
        return "answered", _json(given)
    result = _without_meta(given)
    kind = result.pop("resultType", None)
    if kind == "input_required":
        return "asks for input", _json(result.get("inputRequests"))
    if kind == "task" or "task" in result:
        return "became a task", _json(result.get("task", result))
    return "tool error" if result.get("isError") is True else "ok", _result(result)


def notification(message: Json, size: int | None) -> str:
    if size is not None:
        return f"({_size(size)}) {_after_envelope(message['preview'])[1]}"
    params = _without_meta(message.get("params"))
    if message["method"] == "notifications/message":
        return f"{_text(params.get('level'))}: {_text(params.get('data'))}"
    return _json(params)


def progress(params: Json) -> str:
    total = f" of {_text(params['total'])}" if params.get("total") is not None else ""
    return f"progress {_text(params.get('progress'))}{total} {_text(params.get('message') or '')}"


def duration(seconds: float) -> str:
    seconds = max(0, seconds)  # the wall clock may have been set back
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.1)}f} ms"


def _result(result: Json) -> str:
    for kind in KINDS:
        if codec.kind_of(items := result.get(kind.field)) is list:
            return count(len(as_list(items)), kind.noun)
    blocks = as_list(result.get("content") or result.get("contents"), _BLOCKS_SHOWN)
    return " ".join(map(_block, blocks)) or _json(result.get("structuredContent", result))


def _block(value: Any) -> str:
    block = as_object(value)
    if isinstance(data := block.get("data", block.get("blob")), str):
        return f"[{_text(block.get('mimeType') or 'data')}, {_size(len(data) * 3 // 4)}]"
    return _text(block["text"]) if "text" in block else _json(value)


def _after_envelope(preview: str) -> tuple[str, str]:
    found = _BODY.search(preview, 0, _LONGEST)
    return (found[1], preview[found.end() :]) if found else ("", preview)


def _without_meta(value: Any) -> Json:
    return {name: one for name, one in as_object(value).items() if name != "_meta"}


def _text(value: Any) -> str:
    return text[:_LONGEST] if isinstance(text := as_scalar(value), str) else _json(value)


def _json(value: Any) -> str:
    text = codec.encode(value)[: 4 * _LONGEST].decode(errors="ignore")
    return "" if text == "{}" else text


def _size(size: int) -> str:
    if size < 1000:
        return count(size, "byte")
    return f"{size / 1e3:.0f} kB" if size < 1e6 else f"{size / 1e6:,.1f} MB"
