"""Making the URIs in a result lead back to the server that wrote them."""

from collections.abc import Iterator
from typing import Final

from mcpsup.catalog.resources import WEB_SCHEMES, ResourceTable, alias
from mcpsup.catalog.server_catalog import Entry
from mcpsup.protocol.codec import Json

# A client can open these by itself. From a server without resources, that is what they are for.
_OPEN_SCHEMES: Final = (*WEB_SCHEMES, "file://")


def expose(
    method: str, asked: Entry, result: Json, table: ResourceTable, *, has_resources: bool
) -> None:
    """Rewrite the result in place. `asked` has the request's item, as each side names it."""
    for owner in _holders(method, result):
        if not isinstance(uri := owner.get("uri"), str):
            continue
        if method == "resources/read" and uri == asked.own:
            owner["uri"] = asked.exposed
        elif method == "resources/read" and asked.exposed != asked.own:
            owner["uri"] = alias(asked.server, uri)  # a part of what was itself read by an alias
        elif has_resources or not uri.startswith(_OPEN_SCHEMES):
            owner["uri"] = table.link(asked.server, uri)


def _holders(method: str, result: Json) -> Iterator[Json]:
    """Each object whose `uri` names a resource."""
    if method == "resources/read":
        yield from result["contents"]
    blocks = result["content"] if method == "tools/call" else []
    if method == "prompts/get":
        blocks = [message["content"] for message in result["messages"]]
    for block in blocks:
        if not isinstance(block, dict):  # repair leaves raw only what has no URI
            continue
        if block["type"] == "resource_link":
            yield block
        elif block["type"] == "resource":
            yield block["resource"]
