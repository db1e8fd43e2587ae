"""The httpx client of one remote server."""

import ssl
from typing import Final

import httpx
import trio

from mcpsup.config.model import ServerConfig
from mcpsup.transports.remote.pool import ConnectionPool
from mcpsup.transports.remote.proxies import proxy_routes
from mcpsup.version import __version__

# Beside one for each call: for probes, notifications, and streams that are about to end.
_SPARE_CONNECTIONS: Final = 32


class HttpClient(httpx.AsyncClient):
    """An httpx client with the server's proxy, TLS settings and timeout, on `ConnectionPool`s."""

    def __init__(self, config: ServerConfig, tls: ssl.SSLContext) -> None:
        """Raises ValueError, ImportError or httpx.InvalidURL if a proxy cannot be used."""
        routes, max_idle = proxy_routes(config.proxy), config.max_concurrency + _SPARE_CONNECTIONS
        self._pools = {
            proxy: ConnectionPool(tls, proxy, max_idle) for proxy in {None, *routes.values()}
        }
        super().__init__(
            transport=self._pools[None],
            mounts={url: self._pools[proxy] if proxy else None for url, proxy in routes.items()},
            timeout=httpx.Timeout(None, connect=config.connect_timeout),
            # Uncompressed, so that the size of a message is the size that we count.
            headers={"user-agent": f"mcpsup/{__version__}", "accept-encoding": "identity"},
        )

    @property  # type: ignore[misc]  # read-only
    def cookies(self) -> httpx.Cookies:
        return _Cookies(super().cookies.jar)

    def start_closing_idle_connections(self, nursery: trio.Nursery) -> None:
        for pool in self._pools.values():
            nursery.start_soon(pool.close_idle_connections)


class _Cookies(httpx.Cookies):
    """httpx converts every request and response for the cookie jar, though few set a cookie."""

    def extract_cookies(self, response: httpx.Response) -> None:
        if "set-cookie" in response.headers:
            super().extract_cookies(response)
