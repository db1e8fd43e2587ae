"""The HTTP+SSE transport of 2024-11-05, for old clients. A client lasts as long as its stream."""

import secrets

from mcpsup.protocol.messages import Malformed, Request
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http import stateful_servers
from mcpsup.sidecar.http.app import HttpApp, SseSession
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.http.parser import RequestHead
from mcpsup.sidecar.http.presence import Presence, ping_request
from mcpsup.sidecar.http.streamable import read_messages
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client


async def serve(app: HttpApp, view: View, connection: HttpConnection, head: RequestHead) -> None:
    if head.method == "GET":
        await _stream(app, view, connection)
    elif head.method == "POST" and head.query.startswith("session="):
        await _post(app, connection, head)
    else:
        raise RequestRefused(
            405, "GET this to open a stream; Streamable HTTP is at /mcp", {"allow": "GET"}
        )


async def _stream(app: HttpApp, view: View, connection: HttpConnection) -> None:
    query, outbox = f"session={secrets.token_urlsafe(24)}", Outbox(app.unsent_budget)
    session = Session(view, client := Client(), outbox.put, app.nursery)
    app.sse_sessions[query] = SseSession(client, session, outbox, presence := Presence())

    def is_spared() -> bool:  # a modern client cannot be pinged
        return session.is_busy or client.is_modern or not stateful_servers.servers(view)

    async def drop_when_gone() -> None:
        await presence.until_gone(is_spared, lambda: outbox.put(ping_request()))
        outbox.drop()

    try:
        async with app.ending_on_drain(session, outbox, drop_when_gone):
            # Relative, so that it still holds behind a proxy that moves our paths.
            await outbox.stream(connection, {}, f"event: endpoint\ndata: sse?{query}\n\n".encode())
    finally:
        del app.sse_sessions[query]
        session.close()


async def _post(app: HttpApp, connection: HttpConnection, head: RequestHead) -> None:
    parsed = await read_messages(app, connection, head)
    if head.query not in app.sse_sessions:
        raise RequestRefused(404, "this session's stream has ended")
    if isinstance(parsed, Malformed) and parsed.id is None:
        raise RequestRefused(400, f"Invalid message: {parsed.reason}")
    sse = app.sse_sessions[head.query]
    sse.presence.note()
    is_first = sse.session.revision is None
    sse.session.receive_any(parsed, sse.outbox.put)
    if is_first and isinstance(parsed, Request) and parsed.method != "ping":
        # An EventSource reconnects by itself, and its client goes on without a new handshake.
        sse.client.revived = sse.session.revision is None
    await connection.respond(202)
