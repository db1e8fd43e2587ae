"""Bringing what servers write into one sound form, whatever their era or sloppiness.

One bad member can make a strict client throw away a whole list or result, so known members of the
wrong type are mended or dropped. Unknown members pass through.
"""

from collections.abc import Callable
from typing import Any, Final

from mcpsup.protocol import revisions
from mcpsup.protocol.codec import Json, as_object, as_text
from mcpsup.protocol.revisions import PROMPTS, TOOLS, Kind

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


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def item(kind: Kind, value: Any) -> Json | None:
    """One entry of a listing, or None if it lacks even its name or URI."""
    key = as_object(value).get(kind.key)
    if not key or not isinstance(key, str):
        return None
    entry = _well_typed(value)
    if "annotations" in entry:
        entry["annotations"] = _well_typed(entry["annotations"])
    if "icons" in entry:
        entry["icons"] = [
            one for one in entry["icons"] if isinstance(as_object(one).get("src"), str)
        ]
    if not isinstance(entry.get("name"), str):
        entry["name"] = key
    if kind is TOOLS:
        entry["inputSchema"] = _input_schema(as_object(entry.get("inputSchema")))
    elif kind is PROMPTS and "arguments" in entry:
        named = (one for one in entry["arguments"] if isinstance(as_object(one).get("name"), str))
        entry["arguments"] = [_well_typed(argument) for argument in named]
    return entry


def result(method: str, value: Any) -> Json:
    """A result without its era's envelope. Raises ValueError if nothing can be made of it."""
    if not isinstance(value, dict):
        if method == "tools/call" or method in _BODIES:
            raise ValueError("its result is not an object")
        return {}
    result_type = value.pop("resultType", None) or "complete"
    meta = as_object(value.pop("_meta", None))
    if method != "server/discover":
        meta.pop(revisions.SERVER_INFO, None)
    if meta:
        value["_meta"] = meta
    if result_type == "input_required":
        value["resultType"] = result_type
    elif result_type != "complete":
        raise ValueError("its resultType is unknown")
    elif method == "tools/call":
        _mend_tool_result(value)
    elif method == "completion/complete":
        _mend_completion(value)
    elif method in _BODIES:
        _mend_body(value, *_BODIES[method])
    return value


def _mend_body(value: Json, field: str, mend: Callable[[Json], Json]) -> None:
    if not isinstance(value.get(field), list):
        raise ValueError(f'its result has no list of "{field}"')
    value[field] = [mend(member) for member in value[field] if isinstance(member, dict)]


def _mend_completion(value: Json) -> None:
    completion = as_object(value.get("completion"))
    values = completion["values"] if isinstance(completion.get("values"), list) else []
    kept = {key: one for key, one in completion.items() if one is not None}
    value["completion"] = {**kept, "values": [str(one) for one in values[:100]]}


def log_message(params: Json) -> Json:
    level = str(params.get("level")).lower()
    level = level if level in revisions.LOG_LEVELS else "warning" if level == "warn" else "info"
    message = {key: one for key, one in params.items() if key != "logger" or isinstance(one, str)}
    return {"data": None, **message, "level": level}


def _mend_tool_result(value: Json) -> None:
    # The drafts before 2024-11-05 called it toolResult.
    content = value.get("content", value.get("toolResult"))
    if not isinstance(content, list):
        content = [] if content is None else [content]
    value["content"] = [_block(block) for block in content if block is not None]
    if "isError" in value:
        value["isError"] = value["isError"] not in (None, False, "false")


def _block(block: Any) -> Json:
    if not isinstance(block, dict):
        return text_block(block if isinstance(block, str) else as_text(block))
    name = block.get("type")
    if not isinstance(name, str):
        return _block(block.get("text", as_text(block)))
    if all(isinstance(block.get(key), wanted) for key, wanted in _BLOCKS.get(name, {}).items()):
        return _well_typed(block)
    return _block(block.get("text", "") if name == "text" else as_text(block))


def _prompt_message(message: Json) -> Json:
    role = "assistant" if message.get("role") == "assistant" else "user"
    return {**message, "role": role, "content": _block(message.get("content", ""))}


def _input_schema(schema: Json) -> Json:
    schema = {**schema, "type": "object"}
    for key, wanted in (("properties", dict), ("required", list)):
        if key in schema and not isinstance(schema[key], wanted):
            del schema[key]
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if isinstance(name, str)]
    return schema


def _well_typed(value: Json) -> Json:
    return {key: one for key, one in value.items() if isinstance(one, _TYPES.get(key, object))}


_BODIES: Final[dict[str, tuple[str, Callable[[Json], Json]]]] = {
    "resources/read": ("contents", _well_typed),
    "prompts/get": ("messages", _prompt_message),
}
