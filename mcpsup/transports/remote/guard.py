"""A check of each new connection to a local server's port, before anything is sent on it."""

from typing import Any, Protocol

import httpx

from mcpsup.addresses import is_loopback, origin


class Guard(Protocol):
    async def before_connecting(self) -> None:
        """Wait until the server listens, or raise OSError."""

    async def check_peer(self, host: str) -> None:
        """Raise OSError unless a connection that was just made to this IP address is to it."""

    def before_sending(self) -> None:
        """Raise OSError if it is known to be dying, while a request can still be kept from it."""


class NoProcess:
    """The guard where the server has not been started, so whoever has its port is a stranger."""

    async def before_connecting(self) -> None:
        raise OSError('it runs only under its supervisor. Start it by hand, and drop its "command"')

    async def check_peer(self, host: str) -> None:
        await self.before_connecting()

    def before_sending(self) -> None:
        pass


def is_on_port_of(server_url: str, url: httpx.URL) -> bool:
    """Under any local name, since an OAuth document may spell it otherwise."""
    own, other = origin(server_url), origin(str(url))
    is_local = is_loopback(url.host) or url.host in ("0.0.0.0", "::")
    return is_local and own is not None and other is not None and own[2] == other[2]


class GuardedTransport(httpx.AsyncBaseTransport):
    """Puts the guard around each TCP connect of another transport, by httpcore's trace events."""

    def __init__(self, inner: httpx.AsyncBaseTransport, guard: Guard) -> None:
        self._inner = inner
        self._guard = guard

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        onward = request.extensions.get("trace")

        async def trace(event: str, info: dict[str, Any]) -> None:
            try:
                if event == "connection.connect_tcp.started":
                    await self._guard.before_connecting()
                elif event == "connection.connect_tcp.complete":
                    await self._check(info["return_value"])
                elif event.endswith("send_request_headers.started"):
                    self._guard.before_sending()
            except OSError as error:
                raise httpx.ConnectError(str(error)) from None
            if onward is not None:
                await onward(event, info)

        request.extensions = {**request.extensions, "trace": trace}
        return await self._inner.handle_async_request(request)

    async def _check(self, stream: Any) -> None:
        socket = stream.get_extra_info("socket")
        try:
            await self._guard.check_peer(socket.getpeername()[0])
        except BaseException:
            socket.close()
            raise
