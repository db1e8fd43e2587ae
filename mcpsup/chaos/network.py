"""Faults for a remote server, in a proxy on loopback. The server itself is never touched."""

import contextlib
import re
import socket
from collections.abc import Iterator
from typing import Final
from urllib.parse import SplitResult, urlsplit

import trio

from mcpsup.chaos.faults import JUNK, THROTTLING
from mcpsup.chaos.throttle import Throttle
from mcpsup.config.model import ServerConfig
from mcpsup.errors import ConfigError
from mcpsup.platform.accounts import own_uid
from mcpsup.platform.peers import PeerLookup
from mcpsup.protocol import messages
from mcpsup.transports.base import Receiver
from mcpsup.transports.remote.proxies import proxy_for

_MAX_HEAD: Final = 2**20
_BROKEN: Final = (OSError, ValueError, trio.BrokenResourceError, trio.ClosedResourceError)


class FaultyProxy:
    """An HTTP proxy in front of one remote server, which can slow, cut or corrupt traffic."""

    def __init__(self, config: ServerConfig) -> None:
        self._upstream: SplitResult | None = None
        if not config.secrets:  # or else its way is known only once it starts
            self.lead_to(config)
        self._connections: set[trio.CancelScope] = set()
        self._stalled_until = 0.0
        self._tears = False
        self._torn = trio.Event()
        self._open = trio.CancelScope()
        self._throttle = Throttle()
        self._outage = 0.0
        self._port = 0
        self.receiver: Receiver | None = None
        self.was_reached = False

    def lead_to(self, config: ServerConfig) -> None:
        upstream = proxy_for(config.url, config.proxy)  # which it would be reached through anyway
        if upstream.startswith(("https", "socks")):
            raise ConfigError(f"{config.name}: chaos can pass through only an http:// proxy")
        self._upstream = urlsplit(upstream) if upstream else None

    @property
    def url(self) -> str:
        credentials = "".join(self._upstream.netloc.rpartition("@")[:2]) if self._upstream else ""
        return f"http://{credentials}127.0.0.1:{self._port}"

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                with trio.socket.from_stdlib_socket(_bound(self._port)) as port:
                    port.listen()
                    if not self._port:
                        self._port = port.getsockname()[1]
                        task_status.started()
                    with trio.CancelScope() as self._open:
                        await self._accept(port, nursery)
                with _refusing(self._port):
                    await trio.sleep(self._outage)

    async def _accept(self, port: trio.socket.SocketType, nursery: trio.Nursery) -> None:
        """Accept only our own account, or others could reach a port that serves only ours."""
        with contextlib.ExitStack() as stack:
            peers, listener = None, trio.SocketListener(port)
            with contextlib.suppress(OSError):  # where it cannot be told, no port relies on it
                peers = stack.enter_context(contextlib.closing(PeerLookup(port)))
            while True:
                client = await listener.accept()
                if peers is None or peers.uid(client.socket) == own_uid():
                    nursery.start_soon(self._serve, client)
                else:
                    client.socket.close()

    async def inject(self, fault: str, seconds: float) -> None:
        if fault in ("freeze", "delay"):
            # A freeze lasts long enough for a tight health check to end the connection.
            self._stalled_until = trio.current_time() + seconds * (8 if fault == "freeze" else 1)
            await self._wait_out_stall()
        elif fault in THROTTLING:
            await self._throttle.inject(fault, seconds)
        elif fault == "pollute":
            for message in map(messages.parse, JUNK):
                if self.receiver is not None and not isinstance(message, list):
                    self.receiver.on_message(message)
        elif fault == "tear":
            self._tears, self._torn = True, trio.Event()
            with trio.move_on_after(seconds):
                await self._torn.wait()
            self._tears = False
        else:
            for connection in self._connections:
                connection.cancel()
            if fault == "kill":
                self._outage = seconds
                self._open.cancel()

    async def _serve(self, client: trio.SocketStream) -> None:
        with trio.CancelScope() as scope, contextlib.ExitStack() as stack:
            stack.enter_context(client.socket)
            self._connections.add(scope)
            stack.callback(self._connections.remove, scope)
            with contextlib.suppress(*_BROKEN):
                buffer = bytearray()
                head = await _head(client, buffer)
                method, target, _ = head.decode("latin-1").split(" ", 2)
                to = self._upstream or urlsplit(f"//{target}" if method == "CONNECT" else target)
                server = await trio.open_tcp_stream(to.hostname or "", to.port or 80)
                stack.enter_context(server.socket)
                self.was_reached = True
                is_tunnel = method == "CONNECT" and not self._upstream
                if is_tunnel:
                    await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
                    del buffer[: len(head)]
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._pass_answers, server, client, scope)
                    with contextlib.suppress(*_BROKEN):
                        await self._pass_requests(client, server, buffer, is_tunnel)
                    scope.cancel()

    async def _pass_requests(
        self,
        client: trio.SocketStream,
        server: trio.SocketStream,
        buffer: bytearray,
        is_tunnel: bool,
    ) -> None:
        """Forward the client's bytes. A request to an origin names only its path, not the URL."""
        left = float("inf") if is_tunnel or self._upstream else 0  # bytes to pass on unread
        while True:
            if not left:
                head = await _head(client, buffer)
                buffer[: len(head)] = head = re.sub(rb"\A(\S+) http://[^/]*", rb"\1 ", head)
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                left = len(head) + (int(length[1]) if length else 0)
            if not buffer:
                await _more(client, buffer)
            data = buffer[: int(min(left, len(buffer)))]
            del buffer[: len(data)]
            left -= len(data)
            await self._wait_out_stall()
            await server.send_all(data)

    async def _pass_answers(
        self, server: trio.SocketStream, client: trio.SocketStream, scope: trio.CancelScope
    ) -> None:
        with contextlib.suppress(*_BROKEN):
            async for data in server:
                await self._wait_out_stall()
                if self._tears:
                    self._tears = False
                    await client.send_all(data[: len(data) * 3 // 4])
                    self._torn.set()
                    break
                waiting = bytearray(data)
                while waiting:
                    await client.send_all(await self._throttle.take(waiting))
        scope.cancel()

    async def _wait_out_stall(self) -> None:
        while trio.current_time() < self._stalled_until:
            await trio.sleep_until(self._stalled_until)


def _bound(port: int) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        plain = on_failure.enter_context(socket.socket())
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        plain.bind(("127.0.0.1", port))
        on_failure.pop_all()
    return plain


@contextlib.contextmanager
def _refusing(port: int) -> Iterator[None]:
    """Keep a port taken, while connections to it are refused.

    It is held by one end of a connection. At a socket that is only bound, macOS drops them instead.
    """
    with _bound(port) as holder, socket.create_server(("127.0.0.1", 0)) as other_end:
        holder.connect(other_end.getsockname())
        yield


async def _head(stream: trio.SocketStream, buffer: bytearray) -> bytes:
    while (end := buffer.find(b"\r\n\r\n")) < 0:
        await _more(stream, buffer)
    return bytes(buffer[: end + 4])


async def _more(stream: trio.SocketStream, buffer: bytearray) -> None:
    if len(buffer) > _MAX_HEAD or not (data := await stream.receive_some()):
        raise trio.BrokenResourceError
    buffer += data
