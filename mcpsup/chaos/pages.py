"""Telling whether a tool's result is one page of several. MCP has no rule, so this knows habits."""

import contextlib
from collections.abc import Iterator
from typing import Final

from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_list, as_object

# For each member that leads on, the arguments that may take its value.
_CURSORS: Final = {
    "nextcursor": ("cursor", "startcursor", "after"),
    "nextpagetoken": ("pagetoken",),
    "nexttoken": ("nexttoken",),
    "nextoffset": ("offset",),
    "nextpage": ("page",),
}
_FLAGS: Final = ("hasmore", "hasnextpage", "truncated", "istruncated")


def continuation(result: Json, tool: Json) -> Json | None:
    """None for a last page. Otherwise the argument that asks for the next, if the tool has one."""
    properties = as_object(as_object(tool.get("inputSchema")).get("properties"))
    takes = {_folded(name): name for name in properties} or {"cursor": "cursor"}
    members = {_folded(key): value for one in _envelopes(result) for key, value in one.items()}
    flags = [members[name] for name in _FLAGS if name in members]
    if members.get("hasmore") is False or members.get("hasnextpage") is False:
        return {} if True in flags else None
    for name, arguments in _CURSORS.items():
        if (cursor := members.get(name)) and isinstance(cursor, str | int):
            return next(({takes[one]: cursor} for one in arguments if one in takes), {})
    return {} if True in flags else None


def _envelopes(result: Json) -> Iterator[Json]:
    """The outer two levels of each object in a result. Anything deeper is the user's data."""
    bodies = [result, result.get("structuredContent")]
    for block in as_list(result.get("content")):
        text = as_object(block).get("text")
        if isinstance(text, str) and text.lstrip().startswith("{"):
            with contextlib.suppress(ValueError):
                bodies.append(codec.decode(text.encode()))
    for body in bodies:
        if isinstance(body, dict):
            yield from (one for one in (*body.values(), body) if isinstance(one, dict))


def _folded(name: str) -> str:
    return name.replace("_", "").lower()
