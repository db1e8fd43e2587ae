"""WebSocket clients: the subprotocol `mcp`, and one message in each frame."""

import contextlib
from typing import Final

import trio
import trio_websocket
from trio_websocket import ConnectionClosed, WebSocketConnection

from mcpsup.protocol import messages
from mcpsup.sidecar.http.app import HttpApp
from mcpsup.sidecar.http.connection import WRITE_WAIT, HttpConnection
from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.outbox import KEEP_ALIVE, Outbox
from mcpsup.sidecar.http.parser import RequestHead
from mcpsup.sidecar.session import Session
from mcpsup.sidecar.view import View
from mcpsup.supervision.caller import Client
from mcpsup.transports.relay import Relay

_GOING_AWAY: Final = 1001
_SLOWEST_RATE: Final = 256 * 1024  # bytes a second


class _ReplayedStream(Relay):
    """A stream with the request put back, since trio-websocket wants to read that itself.

    What follows the request is held until `accepted` is set: before that, it would be dropped.
    """

    def __init__(self, connection: HttpConnection, head: RequestHead) -> None:
        lines = [f"GET {head.target} HTTP/1.1", *map(": ".join, head.headers.items())]
        self._request = "\r\n".join(lines).encode("latin-1") + b"\r\n\r\n"
        self._unread = connection.unread
        self.accepted = trio.Event()
        super().__init__(connection.stream)

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if self._request:
            data, self._request = self._request, b""
            return data
        if not self.accepted.is_set():
            await self.accepted.wait()
        data, self._unread = self._unread, b""
        return data or await super().receive_some(max_bytes)


async def serve(app: HttpApp, view: View, connection: HttpConnection, head: RequestHead) -> None:
    # trio-websocket would wait for ever after refusing one of these.
    is_upgrade = "upgrade" in map(str.strip, head.headers.get("connection", "").lower().split(","))
    has_key = (
        head.headers.get("sec-websocket-key") and head.headers.get("sec-websocket-version") == "13"
    )
    is_ascii = all(v.isascii() for k, v in head.headers.items() if k.startswith("sec-websocket"))
    if not (
        is_upgrade and has_key and is_ascii and head.method == "GET" and "host" in head.headers
    ):
        raise RequestRefused(400, "this is no WebSocket handshake", {"sec-websocket-version": "13"})
    outbox, stream = Outbox(), _ReplayedStream(connection, head)
    session = Session(view, Client(), outbox.put, app.nursery)
    with contextlib.closing(session), outbox.connection:
        async with app.ending_on_drain(session, outbox), trio.open_nursery() as nursery:
            outbox.connection.relative_deadline = WRITE_WAIT
            request = await trio_websocket.wrap_server_stream(
                nursery,
                stream,
                max_message_size=app.gateway.servers.config.max_request_size,
                receive_buffer_size=64 * 1024,
            )
            with contextlib.suppress(ConnectionClosed):
                socket = await request.accept(
                    subprotocol="mcp" if "mcp" in request.proposed_subprotocols else None
                )
                stream.accepted.set()
                nursery.start_soon(_write, socket, outbox)
                while True:
                    data = await socket.get_message()
                    parsed = messages.parse(data.encode() if isinstance(data, str) else data)
                    session.receive_any(parsed, outbox.put)
            outbox.drop()


async def _write(socket: WebSocketConnection, outbox: Outbox) -> None:
    """A client that does not take a message in good time is dropped."""
    connection = outbox.connection
    with contextlib.suppress(ConnectionClosed):
        while (outbox or not outbox.ended) and not socket.closed:
            connection.deadline = float("inf")
            await outbox.wait(KEEP_ALIVE)
            data = outbox.take() if outbox else b""
            connection.deadline = trio.current_time() + WRITE_WAIT + len(data) / _SLOWEST_RATE
            if data:
                await socket.send_message(data.decode())
            elif not outbox.ended and not socket.closed:
                await socket.pong()  # keeps proxies from cutting it, and needs no answer
        connection.deadline = trio.current_time() + 1
        await socket.aclose(_GOING_AWAY)
    outbox.drop()
