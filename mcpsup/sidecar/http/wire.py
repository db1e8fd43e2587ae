"""One HTTP/1.1 connection, on h11, with a limit on every size and every wait."""

import contextlib
import http
import os
from collections.abc import Mapping
from typing import Final

import attrs
import h11
import trio

MAX_HEAD: Final = 64 * 1024
IDLE_WAIT: Final = 120
HEAD_WAIT: Final = 10
# A body may pause for this long, and must average this many bytes a second after that.
BODY_WAIT: Final = 10
BODY_RATE: Final = 16 * 1024
# A client that takes none of a piece for this long has stopped reading.
WRITE_WAIT: Final = 30
_PIECE: Final = 64 * 1024
_LINGER: Final = 2


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})


class Gone(Exception):
    """The client has closed the connection, or stopped reading."""


@attrs.frozen
class Head:
    method: str
    path: str
    query: str
    headers: dict[str, str]
    event: h11.Request


class Wire:
    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream = stream
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD)
        self.extra_headers: dict[str, str] = {}  # for every response to the current request
        self._method = ""

    def reuse(self) -> bool:
        """Get ready for another request, if there can be one."""
        if (self.http.our_state, self.http.their_state) != (h11.DONE, h11.DONE):
            return False
        self.http.start_next_cycle()
        self.extra_headers, self._method = {}, ""
        return True

    async def wait_for_request(self) -> None:
        if not self.http.trailing_data[0]:
            self.http.receive_data(await self._receive())

    async def read_head(self) -> Head:
        event = await self._next(trio.current_time() + HEAD_WAIT)
        if not isinstance(event, h11.Request):
            raise Gone
        if (
            sum(len(name) + len(value) for name, value in event.headers) + len(event.target)
            > MAX_HEAD
        ):
            raise Refusal(431, f"the request's head is larger than {MAX_HEAD:,} bytes")
        headers: dict[str, str] = {}
        for raw_name, raw_value in event.headers:
            name, value = raw_name.decode(), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        path, _, query = event.target.decode("latin-1").partition("?")
        self._method = event.method.decode()
        if headers.get("content-length", "0") == "0" and "transfer-encoding" not in headers:
            self.http.next_event()  # its end
        return Head(self._method, path, query, headers, event)

    async def read_body(self, head: Head, limit: int) -> bytes:
        too_large = Refusal(413, f"the request is larger than the limit of {limit:,} bytes")
        if int(head.headers.get("content-length", 0)) > limit:
            raise too_large
        if self.http.they_are_waiting_for_100_continue:
            await self._send(self.http.send(h11.InformationalResponse(status_code=100, headers=[])))
        began, body = trio.current_time(), bytearray()
        while self.http.their_state is h11.SEND_BODY:
            deadline = min(trio.current_time(), began + len(body) / BODY_RATE) + BODY_WAIT
            if isinstance(event := await self._next(deadline), h11.Data):
                body += event.data
            if len(body) > limit:
                raise too_large
        return bytes(body)

    async def respond(
        self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> None:
        fields = {"content-type": "application/json"} if body else {}
        fields |= {**(headers or {}), "content-length": str(len(body))}
        if self.http.their_state is not h11.DONE:
            fields["connection"] = "close"
        data = self._head(status, fields)
        if self._method != "HEAD":
            data += self.http.send(h11.Data(data=body))
        await self._send(data + self.http.send(h11.EndOfMessage()))

    async def begin_events(self, headers: Mapping[str, str]) -> None:
        fields = {
            "content-type": "text/event-stream",
            "cache-control": "no-cache",
            "x-accel-buffering": "no",
        }
        await self._send(self._head(200, fields | dict(headers)))

    async def write(self, data: bytes, *, last: bool = False) -> None:
        piece = self.http.send(h11.Data(data=data)) if data else b""
        await self._send(piece + (self.http.send(h11.EndOfMessage()) if last else b""))

    async def until_gone(self) -> None:
        """While a response is pending. What a client sends ahead is kept, up to a point."""
        with contextlib.suppress(Gone):
            while len(self.http.trailing_data[0]) < MAX_HEAD:
                self.http.receive_data(await self._receive())
            await trio.sleep_forever()

    async def linger(self) -> None:
        """Closing with input unread would reset the connection, and lose our refusal with it."""
        with trio.move_on_after(_LINGER), contextlib.suppress(Gone):
            while self.http.their_state in (h11.SEND_BODY, h11.ERROR):
                await self._receive()

    def _head(self, status: int, fields: dict[str, str]) -> bytes:
        headers = list((self.extra_headers | fields).items())
        reason = http.HTTPStatus(status).phrase
        return self.http.send(h11.Response(status_code=status, headers=headers, reason=reason))

    async def _next(self, deadline: float) -> object:
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                with trio.fail_at(deadline):
                    self.http.receive_data(await self._receive())
        except trio.TooSlowError:
            raise Refusal(408, "the request came too slowly") from None
        except h11.RemoteProtocolError as error:
            # Its text may quote a header, and with it a secret.
            raise Refusal(error.error_status_hint, "the request is not valid HTTP") from None
        return event

    async def _receive(self) -> bytes:
        try:
            data = await self.stream.receive_some(_PIECE)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise Gone from None
        if not data:
            raise Gone
        return bytes(data)

    def _send_at_once(self, data: bytes) -> int:
        """Most responses fit the socket's buffer, and need no timer and no trip to the loop."""
        if isinstance(self.stream, trio.SocketStream):
            with contextlib.suppress(OSError):  # the slow way will meet it again, if it matters
                return os.write(self.stream.socket.fileno(), data)
        return 0

    async def _send(self, data: bytes) -> None:
        view = memoryview(data)
        try:
            for start in range(self._send_at_once(data), len(data), _PIECE):
                with trio.fail_after(WRITE_WAIT):
                    await self.stream.send_all(view[start : start + _PIECE])
        except (trio.TooSlowError, trio.BrokenResourceError, trio.ClosedResourceError):
            raise Gone from None
