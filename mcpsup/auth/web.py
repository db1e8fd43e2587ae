"""Small JSON requests to an authorization server."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Final

import httpx
import trio

from mcpsup.addresses import origin, shown
from mcpsup.auth.masking import Masker
from mcpsup.errors import LoginFailed
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import printable, shorten

_MAX_DOCUMENT: Final = 2**20
_MAX_REDIRECTS: Final = 5
_SEARCHED: Final = 16 * 1024


async def fetch(
    http: httpx.AsyncClient,
    method: str,
    url: str,
    *,
    check_redirect: Callable[[str], object] | None = None,
    **options: Any,
) -> tuple[int, Json]:
    """The status, and the JSON object if there is one.

    A redirect to another origin is followed only with `check_redirect`, which raises to refuse it.
    """
    try:
        request = http.build_request(method, url, **options)
        request.headers["accept"] = "application/json"
        for _ in range(_MAX_REDIRECTS):
            response = await http.send(request, stream=True)
            try:
                onward = response.next_request
                if onward and check_redirect:
                    check_redirect(str(onward.url))
                elif not onward or origin(str(onward.url)) != origin(url):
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
    """What an authorization server said in refusing, without the `secrets` that it was sent."""
    said = ": ".join(str(body[key]) for key in ("error", "error_description") if body.get(key))
    said = Masker(filter(None, secrets), shortest=1)(said[:_SEARCHED])
    return printable(shorten(f"HTTP {status}, {said}" if said else f"HTTP {status}", 300))


def _parse(body: bytes) -> Json:
    try:
        return as_object(codec.decode(body))
    except ValueError:
        return {}
