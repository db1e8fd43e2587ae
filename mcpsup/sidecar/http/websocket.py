"""WebSocket clients: the subprotocol `mcp`, and one message in each frame."""

import contextlib
import math
from collections.abc import Callable
from typing import Final

import trio
import trio_websocket
from trio_websocket import ConnectionClosed, WebSocketConnection

from mcpsup.protocol import messages
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http import stateful_servers
from mcpsup.sidecar.http.app import HttpApp
from mcpsup.sidecar.http.body_budget import SMALL_BODY, BodyBudget, BodyDeadline
from mcpsup.sidecar.http.connection import LINGER, WRITE_WAIT, HttpConnection
from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.frame_scanner import FrameScanner
from mcpsup.sidecar.http.outbox import KEEP_ALIVE, Outbox
from mcpsup.sidecar.http.parser import RequestHead
from mcpsup.sidecar.http.presence import Presence
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client
from mcpsup.transports.stream_wrapper import StreamWrapper

_GOING_AWAY: Final = 1001
_TOO_SLOW: Final = 1008
_TOO_LARGE: Final = 1009
_TRY_AGAIN_LATER: Final = 1013
_CLOSE_FRAME: Final = 0x88
_SLOWEST_RATE: Final = 256 * 1024  # bytes a second


class _ClientStream(StreamWrapper):
    """The stream that trio-websocket reads, which enforces the limits on an arriving message.

    It first gives the HTTP request again, since trio-websocket wants to read that itself. What
    follows is held until `accepted` is set: before that, it would be dropped. One read never goes
    past the end of a message, so the next read shows that the message has been handed on.
    """

    def __init__(
        self,
        connection: HttpConnection,
        head: RequestHead,
        limit: int,
        budget: BodyBudget,
        disconnect: Callable[[], None],
    ) -> None:
        lines = [f"GET {head.target} HTTP/1.1", *map(": ".join, head.headers.items())]
        self._request = "\r\n".join(lines).encode("latin-1") + b"\r\n\r\n"
        self._unread = memoryview(connection.unread)
        self.limit = limit
        self._budget = budget
        self._disconnect = disconnect
        self._scanner = FrameScanner()
        self._deadline: BodyDeadline | None = None  # only while a large message is arriving
        self._refusal = b""  # the payload of the close frame
        self._is_mid_frame = False
        self.accepted = trio.Event()
        self.presence = Presence()
        super().__init__(connection.stream)

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if self._request:
            data, self._request = self._request, b""
            return data
        if not self.accepted.is_set():
            await self.accepted.wait()
        if self._scanner.is_complete:
            self.release()
        if self._unread:  # a flood of small frames must not starve the other clients
            await trio.lowlevel.checkpoint()
        elif self._deadline is None:
            self._unread = memoryview(await super().receive_some(max_bytes))
        else:
            with trio.move_on_at(self._deadline.after(self._scanner.wire_size)) as waiting:
                self._unread = memoryview(await super().receive_some(max_bytes))
            if waiting.cancelled_caught:
                await self._refuse(_TOO_SLOW, "the message came too slowly")
        self.presence.note()
        size = self._scanner.scan(self._unread)
        data, self._unread = bytes(self._unread[:size]), self._unread[size:]
        if self._scanner.payload_size > self.limit:
            await self._refuse(_TOO_LARGE, f"the message is larger than {self.limit:,} bytes")
        if self._scanner.wire_size > SMALL_BODY:
            self._deadline = self._deadline or BodyDeadline()
            try:
                self._budget.hold(self, self._scanner.wire_size, self.limit)
            except RequestRefused:
                reason = "too many large messages are arriving, so the last one was not run"
                await self._refuse(_TRY_AGAIN_LATER, reason)
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._is_mid_frame = True
        await super().send_all(data)
        self._is_mid_frame = False

    async def aclose(self) -> None:
        if not self._refusal:  # which has yet to be sent
            await super().aclose()

    def release(self) -> None:
        """Give the current message's room back to the budget."""
        self._deadline = None
        self._budget.release(self)

    async def send_refusal(self) -> None:
        """Say why a message was refused, if one was. Call it once trio-websocket has stopped.

        Input is then discarded for a while: closing with some unread would lose the close frame.
        """
        if self._refusal and not self._is_mid_frame:
            gone = contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError)
            with trio.move_on_after(LINGER), gone:
                await self.send_all(bytes([_CLOSE_FRAME, len(self._refusal)]) + self._refusal)
                while await super().receive_some():
                    pass

    async def _refuse(self, code: int, reason: str) -> None:
        """Cancel trio-websocket, whose own close would keep the message until the client agrees."""
        self._refusal = code.to_bytes(2) + reason.encode()
        self.release()
        self._disconnect()
        await trio.sleep_forever()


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
    outbox, limit = Outbox(app.unsent_budget), app.gateway.servers.config.max_request_size
    stream = _ClientStream(connection, head, limit, app.body_budget, outbox.drop)
    session = Session(view, Client(), outbox.put, app.nursery)
    try:
        with contextlib.closing(session), outbox.connection:
            async with app.ending_on_drain(session, outbox):
                await _exchange_messages(stream, view, session, outbox)
    finally:
        outbox.drop()
        stream.release()
    await stream.send_refusal()


async def _exchange_messages(
    stream: _ClientStream, view: View, session: Session, outbox: Outbox
) -> None:
    async def ping() -> None:
        with contextlib.suppress(ConnectionClosed):
            await socket.ping()

    async def drop_when_gone() -> None:
        await stream.presence.until_gone(
            lambda: session.is_busy or not stateful_servers.servers(view),
            lambda: nursery.start_soon(ping),
        )
        outbox.drop()

    async with trio.open_nursery() as nursery:
        outbox.connection.relative_deadline = WRITE_WAIT
        request = await trio_websocket.wrap_server_stream(
            nursery,
            stream,
            message_queue_size=0,  # a queued message would be outside the budget
            max_message_size=stream.limit,
            receive_buffer_size=64 * 1024,
        )
        with contextlib.suppress(ConnectionClosed):
            socket = await request.accept(
                subprotocol="mcp" if "mcp" in request.proposed_subprotocols else None
            )
            stream.accepted.set()
            nursery.start_soon(_write, socket, outbox)
            nursery.start_soon(drop_when_gone)
            while True:
                # In no variable, which would keep the last message for as long as the client idles.
                session.receive_any(_parse(await socket.get_message()), outbox.put)
        outbox.drop()


def _parse(data: str | bytes) -> messages.Message | list[messages.Message]:
    return messages.parse(data.encode() if isinstance(data, str) else data)


async def _write(socket: WebSocketConnection, outbox: Outbox) -> None:
    """A client that does not take a message in good time is dropped."""
    connection = outbox.connection
    with contextlib.suppress(ConnectionClosed):
        while (outbox or not outbox.ended) and not socket.closed:
            connection.deadline = math.inf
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
