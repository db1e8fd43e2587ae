"""The httpx client of one remote server."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Final

import httpx
import trio

from mcpsup.addresses import as_http
from mcpsup.config.model import ServerConfig
from mcpsup.protocol import client_info
from mcpsup.transports.remote.guard import Guard, GuardedTransport, is_on_port_of
from mcpsup.transports.remote.pool import ConnectionPool
from mcpsup.transports.remote.proxies import proxy_for

# Beside one for each call: for probes, notifications, and streams that are about to end.
_SPARE_CONNECTIONS: Final = 32
_MAX_ORIGINS: Final = 64


class HttpClient(httpx.AsyncClient):
    """An httpx client with the server's proxy, TLS settings and timeout, on `ConnectionPool`s."""

    def __init__(
        self, config: ServerConfig, tls: ssl.SSLContext, guard: Guard | None = None
    ) -> None:
        """Raises ValueError, ImportError or httpx.InvalidURL if its proxy cannot be used."""
        self._pools = _Pools(config, tls, guard)
        super().__init__(
            transport=self._pools,
            timeout=httpx.Timeout(None, connect=config.connect_timeout),
            # Uncompressed, so that the size of a message is the size that we count.
            headers={"user-agent": client_info.user_agent(), "accept-encoding": "identity"},
        )
        self._common_headers = dict(self.headers)
        self._timeouts = self.timeout.as_dict()

    def prepare(
        self,
        method: str,
        url: httpx.URL,
        headers: dict[str, str],
        content: bytes | None,
        trace: Callable[[str, dict[str, Any]], Awaitable[None]],
    ) -> httpx.Request:
        """Like `build_request`, which copies the headers five times. Names must be lower-case."""
        own = {"host": url.netloc.decode()}
        if content is not None:
            own["content-length"] = str(len(content))
        request = httpx.Request(
            method,
            url,
            headers=own | self._common_headers | headers,
            cookies=self.cookies,
            stream=httpx.ByteStream(content or b""),
            extensions={"timeout": self._timeouts, "trace": trace},
        )
        request.stream = _Body(request.read())  # which hooks can then see as `content`
        return request

    @property  # type: ignore[misc]  # read-only
    def cookies(self) -> httpx.Cookies:
        return _Cookies(super().cookies.jar)

    def start_closing_idle_connections(self, nursery: trio.Nursery) -> None:
        self._pools.start_closing_idle_connections(nursery)


class _Body(httpx.AsyncByteStream):
    """httpx's own is a generator, which a cancelled request leaves to the garbage collector."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        content, self._content = self._content, b""
        if not content:
            raise StopAsyncIteration
        return content


class _Pools(httpx.AsyncBaseTransport):
    """A pool for each proxy that is used. One that no request needs may be of any kind."""

    def __init__(
        self, config: ServerConfig, tls: ssl.SSLContext, guard: Guard | None = None
    ) -> None:
        self._config = config
        self._tls = tls
        self._guard = guard
        self._by_proxy: dict[str, ConnectionPool] = {}
        self._nursery: trio.Nursery | None = None
        self._by_origin: dict[tuple[str, bytes], httpx.AsyncBaseTransport] = {}
        self._pool_for(httpx.URL(as_http(config.url)))  # a bad proxy fails the start

    def _pool_for(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        if (origin := (url.scheme, url.netloc)) not in self._by_origin:
            if len(self._by_origin) >= _MAX_ORIGINS:
                self._by_origin.clear()
            if self._guard is not None and is_on_port_of(self._config.url, url):
                self._by_origin[origin] = GuardedTransport(self._through(""), self._guard)
            else:
                self._by_origin[origin] = self._through(proxy_for(str(url), self._config.proxy))
        return self._by_origin[origin]

    def _through(self, proxy: str) -> ConnectionPool:
        if proxy not in self._by_proxy:
            max_idle = self._config.max_concurrency + _SPARE_CONNECTIONS
            pool = self._by_proxy[proxy] = ConnectionPool(self._tls, proxy or None, max_idle)
            if self._nursery is not None:
                self._nursery.start_soon(pool.close_idle_connections)
        return self._by_proxy[proxy]

    def start_closing_idle_connections(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        for pool in self._by_proxy.values():
            nursery.start_soon(pool.close_idle_connections)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            pool = self._pool_for(request.url)
        except (ValueError, ImportError, httpx.InvalidURL):
            raise httpx.ProxyError("its proxy must be http:// or https://") from None
        response = await pool.handle_async_request(request)
        # Media types ignore case, and httpx-sse does not.
        if not (media_type := response.headers.get("content-type", "")).islower() and media_type:
            response.headers["content-type"] = media_type.lower()
        return response

    async def aclose(self) -> None:
        for pool in self._by_proxy.values():
            await pool.aclose()


class _Cookies(httpx.Cookies):
    """httpx converts every request and response for the cookie jar, though few set a cookie."""

    def extract_cookies(self, response: httpx.Response) -> None:
        if "set-cookie" in response.headers:
            super().extract_cookies(response)
