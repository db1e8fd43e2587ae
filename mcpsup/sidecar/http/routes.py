"""From a request to whatever serves it."""

import re
from typing import Final
from urllib.parse import unquote

from mcpsup.sidecar.http import sse, streamable, websocket
from mcpsup.sidecar.http.errors import Refusal
from mcpsup.sidecar.http.parser import Head
from mcpsup.sidecar.http.site import Site
from mcpsup.sidecar.http.wire import Wire
from mcpsup.supervision.lifecycle import AVAILABLE

_ENDPOINT: Final = re.compile(r"(?:/servers/([^/]+))?/(mcp|sse)/?")
_TEXT: Final = {"content-type": "text/plain", "cache-control": "no-store"}


async def route(site: Site, wire: Wire, head: Head) -> None:
    if head.path in ("/healthz", "/readyz"):
        await _probe(site, wire, head)
        return
    wire.extra_headers |= site.guard.check_caller(head)
    site.guard.check_account(wire.peer_uid)
    if head.method == "OPTIONS":  # a browser asks this without the token
        asked = head.headers.get("access-control-request-headers", "")
        allowed = {"access-control-allow-headers": asked} if asked and asked.isascii() else {}
        await wire.respond(
            200, b"", {"access-control-allow-methods": "GET, POST, DELETE", **allowed}
        )
        return
    site.guard.check_token(head)
    if head.path == "/metrics":
        from mcpsup.sidecar.http import metrics  # slow to import, and often not needed

        _require_get(head)
        await wire.respond(200, metrics.render(site.gateway), metrics.HEADERS)
        return
    found = _ENDPOINT.fullmatch(head.path)
    if found is None:
        raise Refusal(404, "MCP is at /mcp, and each server at /servers/NAME/mcp")
    if found[1] and not site.gateway.has(unquote(found[1])):
        raise Refusal(404, "there is no server of that name")
    view = site.view(unquote(found[1])) if found[1] else site.main
    if found[2] == "sse":
        await sse.serve(site, view, wire, head)
    elif head.headers.get("upgrade", "").lower() == "websocket":
        await websocket.serve(site, view, wire, head)
    else:
        await streamable.serve(site, view, wire, head)


async def _probe(site: Site, wire: Wire, head: Head) -> None:
    """Open to all, since an orchestrator has no token and calls us by our address."""
    _require_get(head)
    if head.path == "/healthz" or _is_ready(site):
        await wire.respond(200, b"ok\n", _TEXT)
    else:
        await wire.respond(503, b"not ready\n", _TEXT)


def _require_get(head: Head) -> None:
    if head.method not in ("GET", "HEAD"):
        raise Refusal(405, "this takes GET", {"allow": "GET, HEAD"})


def _is_ready(site: Site) -> bool:
    if site.draining.is_set() or site.gateway.is_starting:
        return False
    return any(status.state in AVAILABLE for status in site.gateway.status().values())
