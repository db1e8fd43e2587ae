"""Who may use the console, and the headers that confine its page.

The token is never in a cookie, since a browser sends those to every port of a host. The printed
address has it in its query, where a script may leave it. The page sends it as a bearer token.
"""

import re
import secrets
from typing import Final

from msgspec import Struct
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcpsup.addresses import is_loopback
from mcpsup.console import assets

_POLICY: Final = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "media-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS: Final = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_HOST: Final = re.compile(r"(?:\[([\da-f:]+)\]|([a-z\d.]+))(?::(\d{1,5}))?", re.ASCII)


class Guard(Struct, frozen=True):
    """ASGI middleware. Only the package's own files, under /ui/, are served without the token."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_confined(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(Request(scope)) or self.app)(scope, receive, send_confined)

    def _refusal(self, request: Request) -> Response | None:
        host, path = request.headers.get("host", "").lower(), request.scope["path"]
        found, port = _HOST.fullmatch(host), request.scope["server"][1]
        if not (found and is_loopback(found[1] or found[2]) and int(found[3] or 80) == port):
            advice = f"Use the printed address. A forwarded port must be {port} at both ends."
            return JSONResponse({"error": f"this Host is not allowed. {advice}"}, 403)
        if any(one != f"http://{host}" for one in request.headers.getlist("origin")):
            return JSONResponse({"error": "only the console's own page may use it"}, 403)
        if path.startswith(assets.PREFIX) or self._has_token(request):
            return None
        challenge = {"www-authenticate": "Bearer"}
        if path == "/":  # the page says what to do, unless it has kept the token
            return assets.response(assets.PAGE, 401, challenge)
        advice = "the token is missing or wrong. Use the address that `mcpsup ui` printed."
        return JSONResponse({"error": advice}, 401, challenge)

    def _has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            given = request.query_params.get("token", "")
        return secrets.compare_digest(given.encode(errors="replace"), self.token.encode())
