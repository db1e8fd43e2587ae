"""Keeping HTTP connections for reuse, at a cost that does not grow with their number.

httpx's own pool looks at every connection and every request whenever a request begins or ends.
Here each connection has an httpx transport to itself, and the idle ones wait on a stack. httpx
still decides whether a connection is fit for another request, and opens a new one if it is not.
"""

import collections
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Final

import httpx
import trio

from mcpsup.platform.outgoing_sockets import withheld_from_forks

# Below the 5 s after which Node and uvicorn close an idle connection. A request that meets such a
# close cannot be proved undelivered.
MAX_IDLE_TIME: Final = 4


class ConnectionPool(httpx.AsyncBaseTransport):
    """Gives each request a connection at once, directly or through one proxy."""

    def __init__(self, tls: ssl.SSLContext, proxy: str | None, max_idle: int) -> None:
        """Raises ValueError, ImportError or httpx.InvalidURL if the proxy cannot be used."""
        limits = httpx.Limits(max_keepalive_connections=1, keepalive_expiry=MAX_IDLE_TIME)
        self._create = partial(httpx.AsyncHTTPTransport, verify=tls, proxy=proxy, limits=limits)
        self._max_idle = max_idle
        self._busy: set[httpx.AsyncHTTPTransport] = set()
        # With the time at which each is to be closed, the earliest first.
        self._idle: collections.deque[tuple[float, httpx.AsyncHTTPTransport]] = collections.deque()
        self._released = trio.Event()
        self._create()  # a bad proxy fails the start, and not the first request

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        # The latest one, so that those which are not needed grow old and are closed.
        connection = self._idle.pop()[1] if self._idle else self._create()
        self._busy.add(connection)
        try:
            with withheld_from_forks():  # an idle one too may connect anew
                response = await connection.handle_async_request(request)
        except BaseException:
            await self._discard(connection)
            raise
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _ReleasingStream(response.stream, partial(self._release, connection))
        return response

    async def close_idle_connections(self) -> None:
        """Close each connection once it has been idle for too long. Runs until it is cancelled."""
        while True:
            if not self._idle:
                self._released = trio.Event()
                await self._released.wait()
            elif (expiry := self._idle[0][0]) > trio.current_time():
                await trio.sleep_until(expiry)
            else:
                await _close(self._idle.popleft()[1])

    async def aclose(self) -> None:
        while self._busy:
            await _close(self._busy.pop())
        while self._idle:
            await _close(self._idle.pop()[1])

    async def _release(self, connection: httpx.AsyncHTTPTransport) -> None:
        if len(self._idle) >= self._max_idle:
            await self._discard(connection)
            return
        self._busy.discard(connection)
        self._idle.append((trio.current_time() + MAX_IDLE_TIME, connection))
        self._released.set()

    async def _discard(self, connection: httpx.AsyncHTTPTransport) -> None:
        self._busy.discard(connection)
        await _close(connection)


class _ReleasingStream(httpx.AsyncByteStream):
    """A response's body. Closing it hands the connection back."""

    def __init__(
        self, stream: httpx.AsyncByteStream, release: Callable[[], Awaitable[None]]
    ) -> None:
        self._stream = stream
        self._release = release

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            await self._release()


async def _close(connection: httpx.AsyncHTTPTransport) -> None:
    with trio.CancelScope(shield=True):
        await connection.aclose()
