"""The two tools by which a client reaches what `progressive` servers keep off the list."""

from mcpsup.catalog import disclosure
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.inbound import text_block
from mcpsup.protocol.outbound import error_result
from mcpsup.protocol.revisions import TOOLS
from mcpsup.sidecar.turn import Turn
from mcpsup.supervision.lifecycle import COMING_UP
from mcpsup.text import quoted


def own_tool(turn: Turn) -> str | None:
    """Which of the two this request calls, if either."""
    name = turn.request.params.get("name")
    is_ours = turn.request.method == "tools/call" and name in (disclosure.SEARCH, disclosure.CALL)
    return name if is_ours and turn.view.progressive_servers() else None


async def search(turn: Turn) -> Json:
    view = turn.view
    try:
        query, limit = disclosure.read_search(as_object(turn.request.params.get("arguments")))
    except ValueError as error:
        return error_result(str(error))
    found = await view.gateway.search(query, (TOOLS,), view.server)
    hidden = [
        entry
        for _, entry in found
        if view.shows(entry.server)
        and view.gateway.catalog.is_deferred(entry)
        and not disclosure.is_app_only(entry.item)
    ][:limit]
    tools = [view.item(TOOLS, entry) for entry in hidden]
    return {"content": [text_block(codec.as_text(tools) if tools else disclosure.NOTHING_FOUND)]}


def unwrap(turn: Turn) -> bool:
    """Make the request a plain call of the tool that it names, or else answer it."""
    wrapped = as_object(turn.request.params.get("arguments"))
    name, arguments = wrapped.get("name"), wrapped.get("arguments") or {}
    try:
        if isinstance(arguments, str):  # as models often send an object that has no schema
            arguments = codec.decode(arguments.encode())
    except ValueError:
        arguments = None
    if not isinstance(name, str) or not isinstance(arguments, dict):
        turn.succeed(error_result('"name" must be text, and "arguments" an object.'))
    elif disclosure.is_app_only(turn.view.gateway.tool(name, turn.view.server) or {}):
        turn.succeed(error_result(f"{quoted(name)} is only for its app's page."))
    elif _is_listed(turn, name):
        # This must be no way around the host's permission rules for the tools that it sees.
        turn.succeed(error_result(f"Call {quoted(name)} directly."))
    else:
        turn.request.params = {**turn.request.params, "name": name, "arguments": arguments}
    return turn.open


def _is_listed(turn: Turn, name: str) -> bool:
    gateway, server = turn.view.gateway, turn.view.server
    if entry := gateway.catalog.find(TOOLS, name, server):
        return not gateway.catalog.is_deferred(entry)
    # A server on its first start may yet list it, and the call would wait for that.
    could_expose, statuses = gateway.catalog.naming.could_expose, gateway.status()
    return server is None and any(
        could_expose(config, name) and not disclosure.is_deferred(config, name)
        for config in gateway.configs()
        if statuses[config.name].state in COMING_UP and statuses[config.name].start_duration is None
    )
