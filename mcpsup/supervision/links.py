"""Making the URIs in a result lead back to the server that wrote them."""

from collections.abc import Iterator
from typing import Final

from mcpsup.catalog.resources import WEB_SCHEMES, ResourceTable, alias
from mcpsup.protocol.codec import Json
from mcpsup.supervision.call import Call

# A client can open these by itself. From a server without resources, that is what they are for.
_OPEN_SCHEMES: Final = (*WEB_SCHEMES, "file://")


def expose(call: Call, result: Json, table: ResourceTable, *, has_resources: bool) -> None:
    """Rewrite the result in place."""
    server = str(call.server)
    for owner in _holders(call.method, result):
        if not isinstance(uri := owner.get("uri"), str):
            continue
        if call.method == "resources/read" and uri == call.params["uri"]:
            owner["uri"] = call.target
        elif call.method == "resources/read" and call.target != call.own:
            owner["uri"] = alias(server, uri)  # a part of what was itself read by an alias
        elif has_resources or not uri.startswith(_OPEN_SCHEMES):
            owner["uri"] = table.link(server, uri)


def _holders(method: str, result: Json) -> Iterator[Json]:
    """Each object whose `uri` names a resource."""
    if method == "resources/read":
        yield from result["contents"]
    blocks = result["content"] if method == "tools/call" else []
    if method == "prompts/get":
        blocks = [message["content"] for message in result["messages"]]
    for block in blocks:
        if block["type"] == "resource_link":
            yield block
        elif block["type"] == "resource":
            yield block["resource"]
