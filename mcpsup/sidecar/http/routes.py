"""From a request to whatever serves it."""

import re
from typing import Final
from urllib.parse import unquote

from mcpsup.observe.states import AVAILABLE
from mcpsup.sidecar.http import sse, streamable
from mcpsup.sidecar.http.app import HttpApp
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.parser import RequestHead

_ENDPOINT: Final = re.compile(r"(?:/servers/([^/]+))?/(mcp|sse)/?")
_TEXT: Final = {"content-type": "text/plain", "cache-control": "no-store"}


async def route(app: HttpApp, connection: HttpConnection, head: RequestHead) -> None:
    if head.path in ("/healthz", "/readyz"):
        await _probe(app, connection, head)
        return
    connection.extra_headers |= app.guard.check_caller(head)
    app.guard.check_account(connection.peer_uid)
    if head.method == "OPTIONS":  # a browser asks this without the token
        asked = head.headers.get("access-control-request-headers", "")
        allowed = {"access-control-allow-headers": asked} if asked and asked.isascii() else {}
        await connection.respond(
            200, b"", {"access-control-allow-methods": "GET, POST, DELETE", **allowed}
        )
        return
    app.guard.check_token(head)
    if head.path == "/metrics":
        from mcpsup.sidecar.http import metrics  # slow to import, and often not needed

        _require_get(head)
        await connection.respond(200, metrics.render(app.gateway), metrics.HEADERS)
        return
    found = _ENDPOINT.fullmatch(head.path)
    if found is None:
        raise RequestRefused(404, "MCP is at /mcp, and each server at /servers/NAME/mcp")
    if found[1] and unquote(found[1]) not in app.gateway.servers.actors:
        raise RequestRefused(404, "there is no server of that name")
    view = app.view(unquote(found[1])) if found[1] else app.main
    if app.gateway.client_spans is not None:
        app.gateway.client_spans.note_http(connection.stream, head.headers)
    if found[2] == "sse":
        await sse.serve(app, view, connection, head)
    elif head.headers.get("upgrade", "").lower() == "websocket":
        from mcpsup.sidecar.http import websocket  # whose libraries are slow to import

        await websocket.serve(app, view, connection, head)
    else:
        await streamable.serve(app, view, connection, head)


async def _probe(app: HttpApp, connection: HttpConnection, head: RequestHead) -> None:
    """Open to all, since an orchestrator has no token and calls us by our address."""
    _require_get(head)
    if head.path == "/healthz" or _is_ready(app):
        await connection.respond(200, b"ok\n", _TEXT)
    else:
        await connection.respond(503, b"not ready\n", _TEXT)


def _require_get(head: RequestHead) -> None:
    if head.method not in ("GET", "HEAD"):
        raise RequestRefused(405, "this takes GET", {"allow": "GET, HEAD"})


def _is_ready(app: HttpApp) -> bool:
    if app.draining.is_set() or app.gateway.servers.is_starting:
        return False
    return any(actor.state in AVAILABLE for actor in app.gateway.servers.actors.values())
