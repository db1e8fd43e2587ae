"""Fitting results and errors to the revision that a client speaks."""

from collections.abc import Sequence
from typing import Any, Final

from mcpsup.errors import CallFailed, ServerError
from mcpsup.protocol import messages, methods, revisions
from mcpsup.protocol.codec import Json, as_object, as_scalar, as_text, kind_of, open_members
from mcpsup.protocol.repair import text_block
from mcpsup.protocol.revisions import MODERN
from mcpsup.text import quoted

# Outside JSON-RPC's reserved range, as the specification asks of new codes.
CALL_FAILED: Final = -31000
NEEDS_USER: Final = -31001
FAILURE: Final = "mcpsup/failure"  # in `_meta`

# The revision that introduced each type of content block.
_SINCE: Final = {
    "text": "2024-11-05",
    "image": "2024-11-05",
    "resource": "2024-11-05",
    "audio": "2025-03-26",
    "resource_link": "2025-06-18",
}


def result(method: str, value: Json, revision: str, identity: Json) -> Json:
    value, is_cacheable = dict(value), methods.lookup(method).is_cacheable
    if "resultType" not in value:
        fit_body(method, value, revision)
    if revision >= MODERN:
        value["_meta"] = {**value.get("_meta", {}), revisions.SERVER_INFO: identity}
        if value.setdefault("resultType", "complete") == "complete" and is_cacheable:
            ttl = value.get("ttlMs")
            value["ttlMs"] = ttl if type(ttl) is int and ttl > 0 else 0
            value["cacheScope"] = "public" if value.get("cacheScope") == "public" else "private"
    elif is_cacheable:
        value.pop("ttlMs", None)
        value.pop("cacheScope", None)
    return value


def error(id: messages.RequestId | None, problem: ServerError, revision: str | None) -> Json:
    if revision is not None and revision >= MODERN:
        forbidden = {
            revisions.RESOURCE_NOT_FOUND: messages.INVALID_PARAMS,
            revisions.URL_ELICITATION_REQUIRED: NEEDS_USER,
        }
        code = forbidden.get(problem.code, problem.code)
        problem = ServerError(code, problem.message, problem.data)
    message = messages.refusal(id, problem)
    if id is None and revision is not None and revision >= "2025-11-25":
        del message["id"]  # JSON-RPC's null id is not allowed from this revision on
    return message


def error_result(text: str) -> Json:
    return {"content": [text_block(text)], "isError": True}


def failed_result(failure: CallFailed) -> Json:
    """A failed tool call as a result, so that the model reads it."""
    return error_result(str(failure)) | {"_meta": {FAILURE: failure_data(failure)}}


def restart_notice(server: str, restored: Sequence[str] = (), missing: Sequence[str] = ()) -> str:
    """`restored` has the setup tools that were called again, and `missing` those that were not."""
    notice = f"[mcpsup] The server {quoted(server)} was restarted since your last call to it"
    if restored:
        notice += f". Its setup was restored: {', '.join(map(quoted, restored))}. Anything else"
    else:
        notice += ", so anything"
    notice += " that it held only in memory is gone."
    if missing:
        notice += f" Not restored: {', '.join(map(quoted, missing))}."
    return notice


def failure_data(failure: CallFailed) -> Json:
    return {"kind": failure.kind, "server": failure.server, "mayHaveRun": failure.may_have_run}


def fit_body(method: str, value: Json, revision: str) -> None:
    if method == "tools/call":
        if dict in map(type, value["content"]):  # repair leaves raw only what every revision has
            value["content"] = [_block(block, revision) for block in value["content"]]
        if "structuredContent" in value and revision < MODERN:
            _fit_structured(value, revision)
    elif method == "prompts/get":
        value["messages"] = [
            {**message, "content": _block(message["content"], revision)}
            for message in value["messages"]
        ]
    elif method == "tools/list" and revision < MODERN:
        value["tools"] = [_legacy_tool(tool) for tool in value["tools"]]


def _block(block: Any, revision: str) -> Any:
    if not isinstance(block, dict):
        return block
    name = block["type"]
    if name in _SINCE and _SINCE[name] <= revision:
        return block
    if name == "resource_link":
        return text_block(f"[resource {as_scalar(block['name'])}: {block['uri']}]")
    if name == "audio":
        format = as_scalar(block["mimeType"])
        return text_block(f"[{format} audio, which MCP {revision} cannot carry]")
    return text_block(as_text(block))


def _fit_structured(value: Json, revision: str) -> None:
    """Legacy revisions take only an object, and the first two do not look for even that."""
    structured = value["structuredContent"]
    if (kind := kind_of(structured)) is not dict:
        del value["structuredContent"]
    if kind is type(None) or (kind is dict and revision >= "2025-06-18"):
        return
    if not any(open_members(block, ("type",))["type"] == "text" for block in value["content"]):
        value["content"] = [*value["content"], text_block(as_text(structured))]


def _legacy_tool(tool: Json) -> Json:
    tool = {**tool, "inputSchema": _legacy_schema(tool["inputSchema"])}
    output = as_object(tool.pop("outputSchema", None))
    if output.get("type") == "object":
        tool["outputSchema"] = _legacy_schema(output)
    return tool


def _legacy_schema(schema: Json) -> Json:
    """Legacy revisions want an object for each property, where JSON Schema allows a boolean."""
    properties = as_object(schema.get("properties"))
    mended: Json = {
        name: {"not": {}} if one is False else {}
        for name, one in properties.items()
        if not isinstance(one, dict)
    }
    return {**schema, "properties": properties | mended} if mended else schema
