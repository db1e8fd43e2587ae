"""One HTTP/1.1 connection, with a limit on every size and every wait.

`RequestParser` parses what comes in. Our few kinds of response are written here.
"""

import contextlib
import http
import os
from collections.abc import Iterator, Mapping
from typing import Final

import trio

from mcpsup.platform.pipes import SOCKETS_ARE_DESCRIPTORS, read_chunk
from mcpsup.sidecar.http.body_budget import BodyBudget, BodyDeadline
from mcpsup.sidecar.http.errors import ClientDisconnected, RequestRefused
from mcpsup.sidecar.http.parser import MAX_HEAD, RequestHead, RequestParser

IDLE_WAIT: Final = 120
HEAD_WAIT: Final = 10
# A client that takes none of a piece for this long has stopped reading.
WRITE_WAIT: Final = 30
_PIECE: Final = 64 * 1024
_LARGEST_PIECE: Final = 2**20
LINGER: Final = 2
_PHRASES: Final = {status.value: status.phrase for status in http.HTTPStatus}


class HttpConnection:
    """The server's end of one connection: reads a request, writes its response, and is reused.

    For each request, call `wait_for_request`, `read_head` and perhaps `read_body`. Answer with
    `respond`, or with `begin_events` and `write`, then call `reuse`. A bad, large or slow request
    raises RequestRefused, and a client that has left raises ClientDisconnected.
    """

    def __init__(self, stream: trio.abc.Stream, peer_uid: int | None = None) -> None:
        self.stream = stream
        self.peer_uid = peer_uid  # the client's user id, if it was looked up and is certain
        self.unread = b""
        self.extra_headers: dict[str, str] = {}  # for every response to the current request
        self._socket = (
            stream.socket
            if SOCKETS_ARE_DESCRIPTORS and isinstance(stream, trio.SocketStream)
            else None
        )
        self._parser = RequestParser()
        self._to_discard = 0  # how much of a refused body `linger` waits for
        self._unsent: bytes | memoryview = b""  # of a response that has been started
        self._is_answered = self._stays_open = False

    def reuse(self) -> bool:
        """Get ready for another request, if there can be one."""
        is_done = self._parser.is_complete and self._is_answered and self._stays_open
        self.extra_headers = {}
        self._is_answered = self._stays_open = False
        self._parser.reset()
        return is_done

    async def wait_for_request(self) -> None:
        if self.unread:  # a client that sends ahead must not starve the others
            await trio.lowlevel.checkpoint()
        self.unread = self.unread.lstrip(b"\r\n")  # which some clients put after a body
        while not self.unread:
            self.unread = (await self._receive()).lstrip(b"\r\n")

    async def read_head(self) -> RequestHead:
        parser = self._parser
        self.unread = parser.feed_head(self.unread)
        if parser.head is None:
            deadline = trio.current_time() + HEAD_WAIT
            while parser.head is None:
                self.unread = parser.feed_head(await self._receive_by(deadline))
        self._stays_open = parser.head.keep_alive
        return parser.head

    async def read_body(self, head: RequestHead, limit: int, budget: BodyBudget) -> bytes:
        parser = self._parser
        if (head.body_length or 0) > limit:
            raise _too_large(limit)
        try:
            if not parser.is_complete:
                self.unread = parser.feed_body(self.unread)
            if not parser.is_complete:
                await self._receive_body(head, limit, budget)
            if parser.body_size > limit:
                raise _too_large(limit)
            return parser.take_body()
        finally:
            parser.discard_body()  # at once, since a refused connection lingers
            budget.release(self)

    async def respond(
        self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> None:
        self.start_response(status, body, headers)
        await self.finish_response()

    def start_response(self, status: int, body: bytes, headers: Mapping[str, str] | None) -> None:
        """Write as much as the socket takes now. Any task may call this, and it never fails."""
        fields = {"content-type": "application/json"} if body else {}
        if headers:
            fields.update(headers)
        if status != 204:
            fields["content-length"] = str(len(body))
        data = self._begin(status, fields)
        head = self._parser.head
        data = data if head and head.method == "HEAD" else data + body
        self._unsent = memoryview(data)[self._send_at_once(data) :]

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    async def finish_response(self) -> None:
        unsent, self._unsent = self._unsent, b""
        if unsent:
            await self._send(unsent)
        self._is_answered = True

    async def begin_events(self, headers: Mapping[str, str]) -> None:
        fields = {
            "content-type": "text/event-stream",
            "cache-control": "no-cache",
            "x-accel-buffering": "no",
            **({"transfer-encoding": "chunked"} if self._is_http_1_1 else {}),
        }
        await self._send(self._begin(200, fields | dict(headers)))

    async def write(self, data: bytes, *, last: bool = False) -> None:
        if self._is_http_1_1:
            data = (b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + b"0\r\n\r\n" * last
        await self._send(data)
        self._is_answered = last

    async def until_disconnected(self) -> None:
        """Wait for the client to leave, while a response is pending. Some early input is kept."""
        with contextlib.suppress(ClientDisconnected):
            while len(self.unread) < MAX_HEAD:
                data = await self._receive()
                self.unread += data
            await trio.sleep_forever()

    async def linger(self) -> None:
        """Discard input for a while: closing with some unread would reset, and lose our refusal.

        Many clients read only after they have sent everything. One that was refused for lack of
        room must learn that it can try again, so it gets as long as its body would have had.
        """
        deadline, size = BodyDeadline(), 0
        with trio.move_on_after(LINGER) as scope, contextlib.suppress(ClientDisconnected):
            while not self._is_read:
                if size < self._to_discard:
                    scope.deadline = deadline.after(size)
                size += len(await self._receive())

    @property
    def _is_read(self) -> bool:
        return self._parser.is_complete and self._parser.head is not None

    @property
    def _is_http_1_1(self) -> bool:
        return self._parser.head is not None and self._parser.head.is_http_1_1

    def _begin(self, status: int, fields: dict[str, str]) -> bytes:
        """Encode a response's head. No value is from a server, and the client's were parsed."""
        fields = self.extra_headers | fields
        if not (self._stays_open and self._is_read) or "connection" in fields:
            self._stays_open, fields["connection"] = False, "close"
        lines = "".join([f"{name}: {value}\r\n" for name, value in fields.items()])
        return f"HTTP/1.1 {status} {_PHRASES[status]}\r\n{lines}\r\n".encode()

    async def _receive_body(self, head: RequestHead, limit: int, budget: BodyBudget) -> None:
        with self._discarding_if_refused(limit):
            budget.check(self, head.body_length or 0, limit)
        if head.headers.get("expect", "").lower() == "100-continue" and head.is_http_1_1:
            await self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
        parser, deadline = self._parser, BodyDeadline()
        while not parser.is_complete and parser.body_size <= limit:
            with self._discarding_if_refused(limit):
                budget.hold(self, parser.body_size, limit)
            size = _PIECE if head.body_length is None else head.body_length - parser.body_size
            data = await self._receive_by(deadline.after(parser.body_size), size)
            self.unread = parser.feed_body(data)

    @contextlib.contextmanager
    def _discarding_if_refused(self, size: int) -> Iterator[None]:
        try:
            yield
        except RequestRefused:
            self._to_discard = size
            raise

    async def _receive_by(self, deadline: float, size: int = _PIECE) -> bytes:
        with trio.move_on_at(deadline):
            return await self._receive(min(size, _LARGEST_PIECE))
        raise RequestRefused(408, "the request came too slowly")

    async def _receive(self, size: int = _PIECE) -> bytes:
        try:
            if self._socket is None:
                data = bytes(await self.stream.receive_some(size))
            else:
                data = await read_chunk(self._socket.fileno(), size)  # which does not try first
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise ClientDisconnected from None
        if not data:
            raise ClientDisconnected
        return data

    def _send_at_once(self, data: bytes | memoryview) -> int:
        """Write what the socket takes now. Most responses fit, and so need no timer or wait."""
        try:
            return 0 if self._socket is None else os.write(self._socket.fileno(), data)
        except OSError:  # the slow way will meet it again, if it matters
            return 0

    async def _send(self, data: bytes | memoryview) -> None:
        try:
            for start in range(self._send_at_once(data), len(data), _PIECE):
                with trio.fail_after(WRITE_WAIT):
                    await self.stream.send_all(memoryview(data)[start : start + _PIECE])
        except (trio.TooSlowError, trio.BrokenResourceError, trio.ClosedResourceError):
            raise ClientDisconnected from None


def _too_large(limit: int) -> RequestRefused:
    return RequestRefused(413, f"the request is larger than the limit of {limit:,} bytes")
