"""The two tools by which a client reaches what `progressive` servers keep off the list."""

from typing import Final

from mcpsup.catalog import apps, disclosure
from mcpsup.catalog.server_catalog import Entry
from mcpsup.observe.states import COMING_UP
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.repair import text_block
from mcpsup.protocol.revisions import TOOLS, era_of
from mcpsup.protocol.translate import error_result
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.inbound_request import InboundRequest
from mcpsup.supervision.caller import Client
from mcpsup.text import quoted

_OWN_TOOLS: Final = (disclosure.SEARCH, disclosure.CALL)


def own_tool(inbound: InboundRequest) -> str | None:
    """Which of the two this request calls, if either."""
    name = inbound.request.params.get("name")
    is_ours = name in _OWN_TOOLS and inbound.request.method == "tools/call"
    return name if is_ours and inbound.view.progressive_servers() else None


async def search(client: Client, inbound: InboundRequest) -> Json:
    view = inbound.view
    try:
        query, limit = disclosure.read_search(as_object(inbound.request.params.get("arguments")))
    except ValueError as error:
        return error_result(str(error))
    found = await view.gateway.lists.search(query, (TOOLS,), view.server)
    era, entries = era_of(inbound.revision), [entry for _, entry in found]
    hidden = [
        entry
        for entry in view.gateway.servers.as_listed(TOOLS, entries, era, client)
        if view.shows(entry.server)
        and view.gateway.catalog.is_deferred(entry)
        and not apps.is_app_only(entry.item)
    ][:limit]
    tools = [_for_model(view, entry) for entry in hidden]
    return {"content": [text_block(codec.as_text(tools) if tools else disclosure.NOTHING_FOUND)]}


def _for_model(view: View, entry: Entry) -> Json:
    """A model reads all of this, so of a locked tool it gets only what is pinned."""
    tool = view.item(TOOLS, entry)
    if entry.server not in view.gateway.servers.locks.by_server:
        return tool
    from mcpsup.supervision.lock.definitions import UNPINNED

    return {key: value for key, value in tool.items() if key not in UNPINNED}


def unwrap(inbound: InboundRequest) -> bool:
    """Make the request a plain call of the tool that it names, or else answer it."""
    wrapped = as_object(inbound.request.params.get("arguments"))
    name, arguments = wrapped.get("name"), wrapped.get("arguments")
    arguments = {} if codec.is_empty(arguments) else arguments
    try:
        if isinstance(arguments, str):  # as models often send an object that has no schema
            arguments, _ = codec.read(arguments.encode())
    except ValueError:
        arguments = None
    if not isinstance(name, str) or codec.kind_of(arguments) is not dict:
        inbound.succeed(error_result('"name" must be text, and "arguments" an object.'))
    elif apps.is_app_only(inbound.view.tool(name) or {}):
        inbound.succeed(error_result(f"{quoted(name)} is only for its app's page."))
    elif _is_listed(inbound, name):
        # This must be no way around the host's permission rules for the tools that it sees.
        inbound.succeed(error_result(f"Call {quoted(name)} directly."))
    else:
        inbound.request.params = {**inbound.request.params, "name": name, "arguments": arguments}
        inbound.audience = "model"  # also if the tool is listed only while the call waits
    return inbound.open


def _is_listed(inbound: InboundRequest, name: str) -> bool:
    gateway, server = inbound.view.gateway, inbound.view.server
    if entry := inbound.view.entry(name):
        return not gateway.catalog.is_deferred(entry)
    # A server on its first start may yet list it, and the call would wait for that.
    servers = gateway.servers
    return server is None and any(
        not disclosure.is_deferred(servers.config_of(actor.name), name)
        for actor in map(servers.actor, gateway.catalog.possible_owners(name))
        if actor.state in COMING_UP and not actor.has_started
    )
