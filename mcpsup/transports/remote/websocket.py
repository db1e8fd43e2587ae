"""WebSocket, by the convention of the SDKs: the subprotocol `mcp`, and a message in each frame."""

import contextlib
from collections import deque
from typing import Any, Final

import h11
import httpx
import trio
import trio_websocket

from mcpsup.nurseries import open_plain_nursery
from mcpsup.platform.outgoing_sockets import withheld_from_forks
from mcpsup.transports.base import Failure, Receiver, SessionLost, Unanswered
from mcpsup.transports.remote.base import STOPPED, OutboundMessage, RemoteTransport
from mcpsup.transports.remote.endpoint import Endpoint, Unreachable, basic_credentials
from mcpsup.transports.remote.proxies import proxy_for
from mcpsup.transports.remote.statuses import retry_after
from mcpsup.transports.stream_wrapper import StreamWrapper

_TOO_BIG: Final = 1009
_BROKEN: Final = (
    OSError,
    trio.BrokenResourceError,
    h11.ProtocolError,
    trio_websocket.HandshakeError,
)


class _Rejected(Exception):
    def __init__(self, response: h11.Response) -> None:
        super().__init__(response.status_code)
        self.status = response.status_code
        self.headers = httpx.Headers(list(response.headers))


class _Upgrading(StreamWrapper):
    """Raises if the handshake gets any answer but an upgrade.

    trio-websocket would wait for ever on a connection that ends before it, or to end a refusal.
    """

    def __init__(self, stream: trio.abc.Stream) -> None:
        super().__init__(stream)
        self._http: h11.Connection | None = h11.Connection(h11.CLIENT)
        self._http.send(
            h11.Request(method="GET", target="/", headers=[("host", ""), ("upgrade", "websocket")])
        )

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if self._http is None:
            return await super().receive_some(max_bytes)
        data = b""
        with contextlib.suppress(trio.BrokenResourceError):
            data = bytes(await super().receive_some(max_bytes))
        if not data:
            raise OSError("it closed the connection")
        self._http.receive_data(data)
        event = self._http.next_event()
        if isinstance(event, h11.Response):
            raise _Rejected(event)
        if event is not h11.NEED_DATA:
            self._http = None
        return data


class WebSocketTransport(RemoteTransport):
    type = "ws"

    def __init__(self, endpoint: Endpoint, receiver: Receiver) -> None:
        super().__init__(endpoint, receiver)
        self._queue: deque[OutboundMessage] = deque()
        self._queued = trio.Event()
        self._socket: trio_websocket.WebSocketConnection | None = None

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def _dispatch(self, outbound: OutboundMessage) -> None:
        self._queue.append(outbound)
        self._queued.set()

    async def run(self) -> Failure:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._converse)
            await self._ending.wait()
            if self._failure is STOPPED and self._socket is not None:
                with trio.move_on_after(1):
                    await self._socket.aclose()
            nursery.cancel_scope.cancel()
        return self._failure or STOPPED

    async def _converse(self) -> None:
        try:
            await self._get_in()
        except Unreachable as error:
            self.end(error.failure)
        except Unanswered as error:
            self.end(Failure(cause=str(error)))
        except _BROKEN as error:
            self.end(self._endpoint.failure("cannot be reached", error))

    async def _get_in(self) -> None:
        endpoint = self._endpoint
        url, token, retried, redirects = endpoint.url, await endpoint.token(), False, 0
        while refusal := await self._attempt(httpx.URL(url), token):
            status, headers = refusal.status, refusal.headers
            if status == 401:
                challenge = headers.get("www-authenticate", "")
                token = await endpoint.after_refusal(status, challenge, token, retried=retried)
                retried = True
            elif wait := retry_after(status, headers, 1):
                await trio.sleep(wait)
            elif httpx.codes.is_redirect(status) and "location" in headers:
                redirects += 1
                url = endpoint.redirect(url, status, headers, redirects)
            else:
                said = endpoint.describe(status, headers.get("content-type", "").lower(), b"")
                raise Unreachable(
                    Failure(cause=said, remedy="Check that the URL takes WebSockets.")
                )

    async def _attempt(self, url: httpx.URL, token: str | None) -> _Rejected | None:
        """Talk until the socket closes, or return the server's refusal to open it."""
        stream = _Upgrading(await self._open_stream(url))
        headers = [
            (name.encode(), value.encode()) for name, value in self._endpoint.headers(token).items()
        ]
        try:
            async with open_plain_nursery() as nursery:
                self._socket = await _shake_hands(
                    nursery, stream, url, headers, self._endpoint.config.max_message_size
                )
                nursery.start_soon(self._write, self._socket)
                await self._read(self._socket)
                nursery.cancel_scope.cancel()
        except _Rejected as refusal:
            return refusal
        finally:
            await trio.aclose_forcefully(stream)
        return None

    async def _read(self, socket: trio_websocket.WebSocketConnection) -> None:
        try:
            while True:
                data = await socket.get_message()
                self._deliver(data.encode() if isinstance(data, str) else data)
        except trio_websocket.ConnectionClosed as closed:
            if closed.reason and closed.reason.code == _TOO_BIG:
                cause = 'a message was too large, for the server or for "maxMessageSize"'
                self.end(Failure(cause=cause))
            self.end(SessionLost(cause=f"the connection to {self._endpoint.shown} was closed"))

    async def _write(self, socket: trio_websocket.WebSocketConnection) -> None:
        with contextlib.suppress(trio_websocket.ConnectionClosed):
            while not socket.closed:
                if not self._queue:
                    self._queued = trio.Event()
                    self._receiver.on_drained()
                    await self._queued.wait()
                elif not self._may_send():
                    return
                elif outbound := self._parcels.pop(self._queue.popleft().receipt, None):
                    await socket.send_message(outbound.body.decode())

    def _may_send(self) -> bool:
        try:
            if self._endpoint.guard:
                self._endpoint.guard.before_sending()
        except OSError as error:
            self.end(self._endpoint.failure("cannot be reached", error))
            return False
        return True

    async def _open_stream(self, url: httpx.URL) -> trio.abc.Stream:
        guard = self._endpoint.guard
        proxy = "" if guard else proxy_for(str(url), self._endpoint.config.proxy)
        first_hop = httpx.URL(proxy) if proxy else url
        if guard:
            await guard.before_connecting()
        with withheld_from_forks():
            tcp = await trio.open_tcp_stream(first_hop.host, _port(first_hop))
        stream: trio.abc.Stream = tcp
        try:
            if guard:
                await guard.check_peer(tcp.socket.getpeername()[0])
            if proxy:
                stream = self._secured(stream, first_hop)
                await _tunnel(stream, first_hop, url)
            stream = self._secured(stream, url)
            if isinstance(stream, trio.SSLStream):
                await stream.do_handshake()
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return stream

    def _secured(self, stream: trio.abc.Stream, url: httpx.URL) -> trio.abc.Stream:
        if url.scheme != "https":
            return stream
        return trio.SSLStream(
            stream, self._endpoint.tls, server_hostname=url.host, https_compatible=True
        )


async def _shake_hands(
    nursery: trio.Nursery,
    stream: Any,
    url: httpx.URL,
    headers: list[tuple[bytes, bytes]],
    limit: int,
) -> trio_websocket.WebSocketConnection:
    return await trio_websocket.wrap_client_stream(
        nursery,
        stream,
        url.netloc.decode(),
        url.raw_path.decode(),
        subprotocols=["mcp"],
        extra_headers=headers,
        max_message_size=limit,
        receive_buffer_size=64 * 1024,
    )


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


async def _tunnel(stream: trio.abc.Stream, proxy: httpx.URL, url: httpx.URL) -> None:
    target = (
        f"[{url.host}]:{_port(url)}" if ":" in url.host else f"{url.raw_host.decode()}:{_port(url)}"
    )
    headers = [("host", target)]
    if proxy.userinfo:
        headers.append(("proxy-authorization", basic_credentials(proxy)))
    http = h11.Connection(h11.CLIENT)
    await stream.send_all(http.send(h11.Request(method="CONNECT", target=target, headers=headers)))
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(bytes(await stream.receive_some()))
    if not isinstance(event, h11.Response) or event.status_code != 200:
        raise OSError(f"the proxy refused a tunnel ({getattr(event, 'status_code', 'no answer')})")
