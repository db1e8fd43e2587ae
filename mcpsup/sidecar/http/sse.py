"""The HTTP+SSE transport of 2024-11-05, for old clients. A client lasts as long as its stream."""

import secrets

from mcpsup.protocol.messages import Malformed
from mcpsup.sidecar.http.errors import Refusal
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.http.parser import Head
from mcpsup.sidecar.http.site import Site
from mcpsup.sidecar.http.streamable import read_messages
from mcpsup.sidecar.http.wire import Wire
from mcpsup.sidecar.session import Session
from mcpsup.sidecar.view import View
from mcpsup.supervision.call import Client


async def serve(site: Site, view: View, wire: Wire, head: Head) -> None:
    if head.method == "GET":
        await _stream(site, view, wire)
    elif head.method == "POST" and head.query.startswith("session="):
        await _post(site, wire, head)
    else:
        raise Refusal(
            405, "GET this to open a stream; Streamable HTTP is at /mcp", {"allow": "GET"}
        )


async def _stream(site: Site, view: View, wire: Wire) -> None:
    query, outbox = f"session={secrets.token_urlsafe(24)}", Outbox()
    session = Session(view, Client(), outbox.put, site.nursery)
    site.old_style[query] = session, outbox
    try:
        async with site.ending_on_drain(session, outbox):
            # Relative, so that it still holds behind a proxy that moves our paths.
            await outbox.stream(wire, {}, f"event: endpoint\ndata: sse?{query}\n\n".encode())
    finally:
        del site.old_style[query]
        session.close()


async def _post(site: Site, wire: Wire, head: Head) -> None:
    parsed = await read_messages(site, wire, head)
    if head.query not in site.old_style:
        raise Refusal(404, "this session's stream has ended")
    if isinstance(parsed, Malformed) and parsed.id is None:
        raise Refusal(400, f"Invalid message: {parsed.reason}")
    session, outbox = site.old_style[head.query]
    await session.receive_any(parsed, outbox.put)
    await wire.respond(202)
