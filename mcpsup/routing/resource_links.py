"""Making the URIs in a result lead back to the server that wrote them."""

from typing import Final

from mcpsup.catalog.resources import WEB_SCHEMES, ResourceTable, alias
from mcpsup.catalog.server_catalog import Entry
from mcpsup.protocol.codec import Json

# A client can open these by itself. From a server without resources, that is what they are for.
_OPEN_SCHEMES: Final = (*WEB_SCHEMES, "file://")


def expose(
    method: str, asked: Entry, links: list[Json], table: ResourceTable, *, has_resources: bool
) -> None:
    """Rewrite what `find` gave, in place. `asked` has the request's item, as each side names it."""
    for owner in links:
        if not isinstance(uri := owner.get("uri"), str):
            continue
        if method == "resources/read" and uri == asked.own:
            owner["uri"] = asked.exposed
        elif method == "resources/read" and asked.exposed != asked.own:
            owner["uri"] = alias(asked.server, uri)  # a part of what was itself read by an alias
        elif has_resources or not uri.startswith(_OPEN_SCHEMES):
            owner["uri"] = table.link(asked.server, uri)


def find(method: str, result: Json) -> list[Json]:
    """Each object in a result whose `uri` names a resource."""
    if method == "resources/read":
        return list(result["contents"])
    is_prompt = method == "prompts/get"
    blocks = [one["content"] for one in result["messages"]] if is_prompt else result["content"]
    if dict not in map(type, blocks):  # repair leaves raw only what has no URI
        return []
    return [
        block["resource"] if block["type"] == "resource" else block
        for block in blocks
        if isinstance(block, dict) and block["type"] in ("resource", "resource_link")
    ]
