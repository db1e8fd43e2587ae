"""Bringing what servers write into one sound form, whatever their era or sloppiness.

One bad member can make a strict client throw away a whole list or result, so known members of the
wrong type are mended or dropped. Unknown members pass through.

Each function tells `note` what it has changed. Those words never quote the server, so there are
few of them, and they hold no secret.
"""

from collections.abc import Callable
from typing import Any, Final, Literal

import msgspec
from msgspec import Raw, Struct

from mcpsup.protocol import codec, revisions
from mcpsup.protocol.codec import (
    Json,
    as_list,
    as_number,
    as_object,
    as_scalar,
    as_text,
    kind_of,
    open_members,
)
from mcpsup.protocol.revisions import PROMPTS, TOOLS, Kind

Note = Callable[[str], None]

# The members of a result that mcpsup reads, beside its body.
_READ: Final = ("resultType", "requestState", "isError", "ttlMs", "cacheScope")
_MAX_COMPLETIONS: Final = 100

_TYPES: Final[dict[str, type]] = {
    "_meta": dict,
    "annotations": dict,
    "arguments": list,
    "description": str,
    "destructiveHint": bool,
    "execution": dict,
    "icons": list,
    "idempotentHint": bool,
    "mimeType": str,
    "openWorldHint": bool,
    "outputSchema": dict,
    "readOnlyHint": bool,
    "required": bool,
    "size": int,
    "title": str,
}

# The members that each type of content block needs.
_BLOCKS: Final[dict[str, dict[str, type]]] = {
    "text": {"text": str},
    "image": {"data": str, "mimeType": str},
    "audio": {"data": str, "mimeType": str},
    "resource_link": {"uri": str, "name": str},
    "resource": {"resource": dict},
}
# Every revision has these, and they hold no URI, so a sound one stays raw. Any other is a dict.
_PASSED_ON: Final = ("text", "image")


def once_each(warn: Callable[[str], None]) -> Note:
    """A `note` that warns of each kind of change once, so that no server can flood the log."""
    told: set[str] = set()

    def note(change: str) -> None:
        if change not in told:
            told.add(change)
            warn(f"its data was mended: {change}. This is said once for each process.")

    return note


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def item(kind: Kind, value: Any, note: Note) -> Json | None:
    """One entry of a listing, or None if it lacks even its name or URI.

    The catalog searches and compares entries, so all but their decimals is opened.
    """
    entry = as_object(codec.plain(value, exact=True))
    key = entry.get(kind.key)
    if not key or not isinstance(key, str):
        return None
    _drop_mistyped(entry, note)
    _drop_mistyped(entry.get("annotations", {}), note)
    _keep_those_with("src", entry, "icons", note)
    if not isinstance(entry.get("name"), str):
        note(f'a {kind.noun} without a "name" was named for its "{kind.key}"')
        entry["name"] = key
    if kind is TOOLS:
        entry["inputSchema"] = _input_schema(as_object(entry.get("inputSchema")), note)
    elif kind is PROMPTS:
        _keep_those_with("name", entry, "arguments", note)
        for argument in entry.get("arguments", ()):
            _drop_mistyped(argument, note)
    return entry


def result(method: str, value: Any, note: Note) -> Json:
    """A result without its era's envelope. Raises ValueError if nothing can be made of it.

    It keeps a `resultType` only if that is not "complete", and its body is then left as it came.
    """
    if not isinstance(value, dict) and kind_of(value) is not dict:
        if method in _BODIES and method != "completion/complete":
            raise ValueError("its result is not an object")
        return {}
    try:
        members = open_members(value, _READ)
        if "_meta" in members:
            _mend_meta(method, members, note)
        result_type = members.pop("resultType", None) or "complete"
        if result_type != "complete":
            members["resultType"] = result_type
        elif method in _BODIES:
            _BODIES[method](members, note)
    except MemoryError:
        raise ValueError(codec.TOO_WIDE) from None
    return members


def log_message(params: Json, note: Note) -> Json:
    level = str(params.get("level")).lower()
    level = level if level in revisions.LOG_LEVELS else "warning" if level == "warn" else "info"
    if level != params.get("level"):
        note(f'a log message\'s unknown "level" became "{level}"')
    message = {"data": None, **params, "level": level}
    if not isinstance(message.get("logger", ""), str):
        _drop(message, "logger", note)
    return message


def progress(params: Json, note: Note) -> Json:
    """A progress notification, without its token."""
    report = {key: value for key, value in params.items() if key != "progressToken"}
    if as_number(report.get("total", 0)) is None:
        _drop(report, "total", note)
    if not isinstance(report.get("message", ""), str):
        _drop(report, "message", note)
    if as_number(report.get("progress")) is None:
        note('a "progress" that is no number became 0')
        report["progress"] = 0
    return report


def _mend_meta(method: str, value: Json, note: Note) -> None:
    if kind_of(value["_meta"]) is not dict:
        _drop(value, "_meta", note)
    meta = open_members(value.pop("_meta", None))
    if method != "server/discover":
        meta.pop(revisions.SERVER_INFO, None)
    if meta:
        value["_meta"] = meta


class _TextBlock(Struct, forbid_unknown_fields=True):
    type: Literal["text"]
    text: Raw


_decode_text_block: Final = msgspec.json.Decoder(_TextBlock).decode


def _sole_text_block(content: Any) -> Raw | None:
    """The usual content, which needs no mending, is recognised in one step and left unopened."""
    if type(content) is not Raw or bytes((view := memoryview(content))[:2]) != b"[{":
        return None
    try:
        text = _decode_text_block(block := view[1:-1]).text
    except msgspec.DecodeError:
        return None
    return Raw(block) if kind_of(text) is str else None


def _mend_tool_result(value: Json, note: Note) -> None:
    block = _sole_text_block(value.get("content"))
    value["content"] = _blocks(value, note) if block is None else [block]
    if "isError" in value and not isinstance(is_error := value["isError"], bool):
        note('an "isError" that is no boolean became one')
        value["isError"] = is_error not in (None, "false") and as_number(is_error) != 0


def _blocks(value: Json, note: Note) -> list[Any]:
    content = value.get("content")
    if kind_of(content) is not list:
        note('a result without a list of "content" was given one')
        # The drafts before 2024-11-05 called it toolResult.
        content = value.get("content", value.get("toolResult"))
        if kind_of(content) is not list:
            content = [] if kind_of(content) is type(None) else [content]
    return [block for given in as_list(content) if (block := _block(given, note)) is not None]


def _mend_contents(value: Json, note: Note) -> None:
    value["contents"] = [open_members(one, ("uri",)) for one in _objects(value, "contents", note)]
    for contents in value["contents"]:
        _drop_mistyped(contents, note)


def _mend_messages(value: Json, note: Note) -> None:
    value["messages"] = [open_members(one, ("role",)) for one in _objects(value, "messages", note)]
    for message in value["messages"]:
        if message.get("role") not in ("user", "assistant"):
            note('a message\'s unknown "role" became "user"')
            message["role"] = "user"
        content = message.get("content", "")
        message["content"] = _block(content, note) or _as_text_block(content, note)


def _mend_completion(value: Json, note: Note) -> None:
    completion = as_object(value.get("completion"))
    for key in [key for key, one in completion.items() if one is None]:
        note("a completion's null member was left out")
        del completion[key]
    given = [as_scalar(one) for one in as_list(completion.get("values"), _MAX_COMPLETIONS + 1)]
    values = [one if isinstance(one, str) else as_text(one) for one in given[:_MAX_COMPLETIONS]]
    if values != given or kind_of(completion.get("values")) is not list:
        note(f'a completion\'s "values" became a list of up to {_MAX_COMPLETIONS} strings')
    value["completion"] = {**completion, "values": values}


def _objects(value: Json, field: str, note: Note) -> list[Any]:
    if kind_of(value.get(field)) is not list:
        raise ValueError(f'its result has no list of "{field}"')
    given = as_list(value[field])
    objects = [one for one in given if kind_of(one) is dict]
    if len(objects) < len(given):
        note(f'one of the "{field}" was left out, since it is no object')
    return objects


def _block(given: Any, note: Note) -> Any:
    """A sound content block, or None for null."""
    block = open_members(given, ("type",))
    name = block.get("type")
    if not isinstance(name, str):
        if kind_of(given) is type(None):
            note("content that is null was left out")
            return None
        return _as_text_block(block.get("text", given), note)
    for key, wanted in _BLOCKS.get(name, {}).items():
        if kind_of(block.get(key)) is not wanted:
            return _as_text_block(block.get("text", "") if name == "text" else given, note)
    if not _drop_mistyped(block, note) and name in _PASSED_ON:
        return given
    if name == "resource":
        block["resource"] = open_members(block["resource"], ("uri",))
    return open_members(block, ("uri",)) if name == "resource_link" else block


def _as_text_block(value: Any, note: Note) -> Json:
    note("content that is no valid block became a text block")
    return text_block(as_scalar(value) if kind_of(value) is str else as_text(value))


def _input_schema(schema: Json, note: Note) -> Json:
    if schema.get("type") != "object":
        note('an "inputSchema" was given the type "object"')
        schema["type"] = "object"
    for key, wanted in (("properties", dict), ("required", list)):
        if key in schema and not isinstance(schema[key], wanted):
            _drop(schema, key, note)
    if not all(isinstance(name, str) for name in schema.get("required", ())):
        note('one of the "required" was left out, since it is no string')
        schema["required"] = [name for name in schema["required"] if isinstance(name, str)]
    return schema


def _keep_those_with(key: str, entry: Json, field: str, note: Note) -> None:
    kept = [one for one in entry.get(field, ()) if isinstance(as_object(one).get(key), str)]
    if len(kept) < len(entry.get(field, ())):
        note(f'one of the "{field}" was left out, since it has no "{key}"')
        entry[field] = kept


def _drop_mistyped(value: Json, note: Note) -> bool:
    """Drop each known member of the wrong type, and return whether there was one."""
    if _TYPES.keys().isdisjoint(value):
        return False
    size = len(value)
    for key in [key for key in value if key in _TYPES]:
        wanted = _TYPES[key]
        if kind_of(as_scalar(value[key]) if wanted is int else value[key]) is not wanted:
            _drop(value, key, note)
    return len(value) < size


def _drop(value: Json, key: str, note: Note) -> None:
    note(f'"{key}" was left out, since its type is wrong')
    del value[key]


_BODIES: Final[dict[str, Callable[[Json, Note], None]]] = {
    "tools/call": _mend_tool_result,
    "resources/read": _mend_contents,
    "prompts/get": _mend_messages,
    "completion/complete": _mend_completion,
}
