"""Small JSON requests to an authorization server."""

import re
from collections.abc import Iterable
from typing import Any, Final

import httpx
import trio

from mcpsup.addresses import origin, shown
from mcpsup.errors import LoginFailed
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import printable, shorten

_MAX_DOCUMENT: Final = 2**20
_MAX_REDIRECTS: Final = 5


async def fetch(http: httpx.AsyncClient, method: str, url: str, **options: Any) -> tuple[int, Json]:
    """The status, and the JSON object if there is one. A POST stays within its origin."""
    try:
        request = http.build_request(method, url, **options)
        request.headers["accept"] = "application/json"
        for _ in range(_MAX_REDIRECTS):
            response = await http.send(request, stream=True)
            try:
                onward = response.next_request
                if not onward or (method != "GET" and origin(str(onward.url)) != origin(url)):
                    return response.status_code, _parse(await read_some(response, _MAX_DOCUMENT))
                request = onward
            finally:
                await response.aclose()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise LoginFailed(f"{printable(shown(url))} cannot be reached: {reason(error)}") from None
    raise LoginFailed(f"{printable(shown(url))} redirects in a circle")


async def read_some(response: httpx.Response, limit: int) -> bytes:
    """The body, or a little more than `limit` bytes of it."""
    body = bytearray()
    with trio.CancelScope() as reading:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > limit:
                reading.cancel()  # a break would leave httpx's generators to the garbage collector
    return bytes(body)


def reason(error: BaseException) -> str:
    """The innermost cause, since the outer ones only say that something failed."""
    while True:
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        inner = inner or next((one for one in error.args if isinstance(one, BaseException)), None)
        if inner is None or not isinstance(inner, Exception):
            return printable(re.sub(r"^\[\w+ -?\d+\] ", "", str(error)) or type(error).__name__)
        error = inner


def complaint(status: int, body: Json, secrets: Iterable[str | None] = ()) -> str:
    said = ": ".join(str(body[key]) for key in ("error", "error_description") if body.get(key))
    for secret in filter(None, secrets):
        said = said.replace(secret, "[redacted]")
    return printable(shorten(f"HTTP {status}, {said}" if said else f"HTTP {status}", 300))


def _parse(body: bytes) -> Json:
    try:
        return as_object(codec.decode(body))
    except ValueError:
        return {}
