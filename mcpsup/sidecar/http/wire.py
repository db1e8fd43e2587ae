"""One HTTP/1.1 connection, with a limit on every size and every wait.

h11 parses what comes in. Our few kinds of response are written here, in a tenth of its time.
"""

import contextlib
import http
import os
import re
from collections.abc import Mapping
from typing import Final

import attrs
import h11
import trio

from mcpsup.transports.pipes import read_chunk

MAX_HEAD: Final = 64 * 1024
IDLE_WAIT: Final = 120
HEAD_WAIT: Final = 10
# A body may pause for this long, and must average this many bytes a second after that.
BODY_WAIT: Final = 10
BODY_RATE: Final = 16 * 1024
# A client that takes none of a piece for this long has stopped reading.
WRITE_WAIT: Final = 30
_PIECE: Final = 64 * 1024
_LARGEST_PIECE: Final = 2**20
_LINGER: Final = 2
_PHRASES: Final = {status.value: status.phrase for status in http.HTTPStatus}
_DIGITS: Final = re.compile(rb"\d{1,18}")
_AROUND_LENGTH: Final = re.compile(
    rb"(?i)((?:[^\r\n]++\r\n)+?content-length: )\d++(\r\n(?:[^\r\n]++\r\n)*+\r\n)"
)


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
    headers: dict[str, str]  # its content-length may be an earlier request's
    event: h11.Request


class Wire:
    def __init__(self, stream: trio.abc.Stream, peer_uid: int | None = None) -> None:
        self.stream = stream
        self.peer_uid = peer_uid  # the client's user id, if it was looked up and is certain
        self.unread = b""
        self.extra_headers: dict[str, str] = {}  # for every response to the current request
        self._socket = stream.socket if isinstance(stream, trio.SocketStream) else None
        self._head: Head | None = None
        self._known: tuple[bytes, bytes, Head] | None = None  # around its length, and as parsed
        self._length = 0  # of the body
        self._chunks: h11.Connection | None = None  # if the body has no length
        self._is_read = self._is_answered = self._stays_open = False

    def reuse(self) -> bool:
        """Get ready for another request, if there can be one."""
        is_done = self._is_read and self._is_answered and self._stays_open
        self.extra_headers, self._head, self._chunks = {}, None, None
        self._is_read = self._is_answered = False
        return is_done

    async def wait_for_request(self) -> None:
        if self.unread:  # a client that sends ahead must not starve the others
            await trio.lowlevel.checkpoint()
        self.unread = self.unread.lstrip(b"\r\n")  # which some clients put after a body
        while not self.unread:
            self.unread = (await self._receive()).lstrip(b"\r\n")

    async def read_head(self) -> Head:
        head = self._head = self._repeated_head() or await self._new_head()
        self._is_read = not self._length and self._chunks is None
        return head

    async def read_body(self, head: Head, limit: int) -> bytes:
        if self._length > limit:
            raise _too_large(limit)
        if self._chunks is None and len(self.unread) >= self._length:
            body, self.unread = self.unread[: self._length], self.unread[self._length :]
        else:
            if head.headers.get("expect", "").lower() == "100-continue" and self._is_recent:
                await self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
            body = await (
                self._rest() if self._chunks is None else self._chunked(self._chunks, limit)
            )
        self._is_read = True
        return body

    async def respond(
        self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> None:
        fields = {"content-type": "application/json"} if body else {}
        data = self._begin(status, {**fields, **(headers or {}), "content-length": str(len(body))})
        await self._send(data if self._head and self._head.method == "HEAD" else data + body)
        self._is_answered = True

    async def begin_events(self, headers: Mapping[str, str]) -> None:
        fields = {
            "content-type": "text/event-stream",
            "cache-control": "no-cache",
            "x-accel-buffering": "no",
            **({"transfer-encoding": "chunked"} if self._is_recent else {}),
        }
        await self._send(self._begin(200, fields | dict(headers)))

    async def write(self, data: bytes, *, last: bool = False) -> None:
        if self._is_recent:
            data = (b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + b"0\r\n\r\n" * last
        await self._send(data)
        self._is_answered = last

    async def until_gone(self) -> None:
        """While a response is pending. What a client sends ahead is kept, up to a point."""
        with contextlib.suppress(Gone):
            while len(self.unread) < MAX_HEAD:
                data = await self._receive()
                self.unread += data
            await trio.sleep_forever()

    async def linger(self) -> None:
        """Closing with input unread would reset the connection, and lose our refusal with it."""
        with trio.move_on_after(_LINGER), contextlib.suppress(Gone):
            while not self._is_read:
                await self._receive()

    @property
    def _is_recent(self) -> bool:
        """Whether the client speaks HTTP/1.1."""
        return self._head is not None and self._head.event.http_version >= b"1.1"

    def _begin(self, status: int, fields: dict[str, str]) -> bytes:
        """No value here is from a server, and h11 has checked any that is from the client."""
        fields = self.extra_headers | fields
        if not (self._stays_open and self._is_read) or "connection" in fields:
            self._stays_open, fields["connection"] = False, "close"
        lines = "".join([f"{name}: {value}\r\n" for name, value in fields.items()])
        return f"HTTP/1.1 {status} {_PHRASES[status]}\r\n{lines}\r\n".encode()

    def _repeated_head(self) -> Head | None:
        """A client's heads mostly differ in their length alone, and parsing is what costs most."""
        if self._known is not None:
            before, after, head = self._known
            digits = self.unread.startswith(before) and _DIGITS.match(self.unread, len(before))
            if digits and self.unread.startswith(after, digits.end()):
                self._length, self.unread = int(digits[0]), self.unread[digits.end() + len(after) :]
                return head
        return None

    async def _new_head(self) -> Head:
        parser, raw = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD), self.unread
        if raw:
            parser.receive_data(raw)
        if not isinstance(
            event := await self._next(parser, trio.current_time() + HEAD_WAIT), h11.Request
        ):
            raise Gone
        head, self.unread = _as_head(event), parser.trailing_data[0]
        tokens = map(str.strip, head.headers.get("connection", "").lower().split(","))
        self._stays_open = event.http_version >= b"1.1" and "close" not in tokens
        self._length, self._known = int(head.headers.get("content-length", 0)), None
        if "transfer-encoding" in head.headers:
            self._stays_open &= not self._length  # a proxy might have believed the other one
            self._chunks, self._length = parser, 0
        elif found := _AROUND_LENGTH.match(raw):
            is_plain = found[0].lower().count(b"content-length") == 1
            if is_plain and found.end() + len(self.unread) == len(raw):
                self._known = found[1], found[2], head
        return head

    async def _rest(self) -> bytes:
        began, pieces, size = trio.current_time(), [self.unread], len(self.unread)
        while size < self._length:
            pieces.append(await self._receive_by(_pace(began, size), self._length - size))
            size += len(pieces[-1])
        self.unread = b""
        return b"".join(pieces)

    async def _chunked(self, parser: h11.Connection, limit: int) -> bytes:
        began, body = trio.current_time(), bytearray()
        while isinstance(event := await self._next(parser, _pace(began, len(body))), h11.Data):
            body += event.data
            if len(body) > limit:
                raise _too_large(limit)
        self.unread = parser.trailing_data[0]
        return bytes(body)

    async def _next(self, parser: h11.Connection, deadline: float) -> object:
        try:
            while (event := parser.next_event()) is h11.NEED_DATA:
                parser.receive_data(await self._receive_by(deadline))
        except h11.RemoteProtocolError as error:
            # Its text may quote a header, and with it a secret.
            raise Refusal(error.error_status_hint, "the request is not valid HTTP") from None
        return event

    async def _receive_by(self, deadline: float, size: int = _PIECE) -> bytes:
        with trio.move_on_at(deadline):
            return await self._receive(min(size, _LARGEST_PIECE))
        raise Refusal(408, "the request came too slowly")

    async def _receive(self, size: int = _PIECE) -> bytes:
        try:
            if self._socket is None:
                data = bytes(await self.stream.receive_some(size))
            else:
                data = await read_chunk(self._socket.fileno(), size)  # which does not try first
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise Gone from None
        if not data:
            raise Gone
        return data

    def _send_at_once(self, data: bytes) -> int:
        """Most responses fit the socket's buffer, and need no timer and no trip to the loop."""
        if self._socket is not None:
            with contextlib.suppress(OSError):  # the slow way will meet it again, if it matters
                return os.write(self._socket.fileno(), data)
        return 0

    async def _send(self, data: bytes) -> None:
        try:
            for start in range(self._send_at_once(data), len(data), _PIECE):
                with trio.fail_after(WRITE_WAIT):
                    await self.stream.send_all(memoryview(data)[start : start + _PIECE])
        except (trio.TooSlowError, trio.BrokenResourceError, trio.ClosedResourceError):
            raise Gone from None


def _as_head(event: h11.Request) -> Head:
    if sum(len(name) + len(value) for name, value in event.headers) + len(event.target) > MAX_HEAD:
        raise Refusal(431, f"the request's head is larger than {MAX_HEAD:,} bytes")
    headers: dict[str, str] = {}
    for raw_name, raw_value in event.headers:
        name, value = raw_name.decode(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    path, _, query = event.target.decode("latin-1").partition("?")
    return Head(event.method.decode(), path, query, headers, event)


def _pace(began: float, size: int) -> float:
    """By when more of a body must have come."""
    return min(trio.current_time(), began + size / BODY_RATE) + BODY_WAIT


def _too_large(limit: int) -> Refusal:
    return Refusal(413, f"the request is larger than the limit of {limit:,} bytes")
