"""Parsing HTTP/1.1 requests with httptools, without any I/O.

httptools cannot be paused, and does not say where in its input a request ended. So it is fed only
up to the next place where a head or a body can end: a blank line, or the declared length. The rest
stays with the caller as bytes, whether it is a pipelined request or a WebSocket frame.
"""

from typing import Final

import attrs
import httptools

from mcpsup.sidecar.http.errors import RequestRefused

MAX_HEAD: Final = 64 * 1024
_BLANK_LINE: Final = b"\r\n\r\n"
_OVERLAP: Final = len(_BLANK_LINE) - 1
_MAX_LENGTH_DIGITS: Final = 20
_SMALL_PIECE: Final = 4096


@attrs.define
class RequestHead:
    """A request's line and headers. Names are in lower case, and repeated headers are joined."""

    method: str
    target: str
    path: str
    query: str
    headers: dict[str, str]
    is_http_1_1: bool
    keep_alive: bool
    body_length: int | None  # None if the body is chunked


class RequestParser:
    """Parses the requests of one connection, one at a time. Raises RequestRefused for a bad one.

    Call `feed_head` until `head` is set, then `feed_body` until `is_complete`, and `reset` before
    the next request. The `on_` methods are httptools' callbacks.
    """

    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self.reset()

    def reset(self) -> None:
        self.head: RequestHead | None = None
        self.is_complete = False
        self.body_size = 0
        self._pieces: list[bytes] = []
        self._target = b""
        self._fields: list[tuple[str, str]] = []
        self._has_head = False
        self._keep_alive = False
        self._tail = b""  # the last bytes fed, in which a blank line may have begun
        self._overhead = 0  # bytes fed since the last that were body, which httptools may hold

    def feed_head(self, data: bytes) -> bytes:
        """Parse more of the head, and return what follows it."""
        rest = self._feed_lines(data, in_head=True)
        if self._has_head:
            head = self.head = self._checked_head()
            if self.is_complete and head.body_length != 0:
                self._resume_at_body(head)
        return rest

    def feed_body(self, data: bytes) -> bytes:
        """Parse more of the body, and return what follows it."""
        assert self.head is not None
        if self.head.body_length is None:
            return self._feed_lines(data, in_head=False)
        missing = self.head.body_length - self.body_size
        self._feed(data[:missing])
        return data[missing:]

    def take_body(self) -> bytes:
        """Return the body so far, and let go of it."""
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def discard_body(self) -> None:
        self._pieces.clear()

    def on_url(self, piece: bytes) -> None:
        if self._has_head:
            raise _invalid()  # the request has ended where none can
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._has_head:  # a trailer must not pass for a header
            self._fields.append((name.lower().decode(), value.rstrip().decode("latin-1")))

    def on_headers_complete(self) -> None:
        self._has_head, self._keep_alive = True, self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        if self._pieces and len(self._pieces[-1]) < _SMALL_PIECE:
            self._pieces[-1] += piece  # or tiny chunks would take many times their size
        else:
            self._pieces.append(piece)
        self.body_size += len(piece)
        self._overhead = 0

    def on_message_complete(self) -> None:
        self.is_complete = True

    def _feed_lines(self, data: bytes, *, in_head: bool) -> bytes:
        """Feed up to one blank line after another, until the head or the chunked body ends."""
        start, data = len(self._tail), self._tail + data
        while start < len(data):
            found = data.find(_BLANK_LINE, max(start - _OVERLAP, 0))
            end = len(data) if found < 0 else found + len(_BLANK_LINE)
            self._overhead += end - start
            self._feed(data[start:end])
            if self._has_head if in_head else self.is_complete:
                self._tail = b""
                return data[end:]
            start = end
        if self._overhead > MAX_HEAD:
            raise _too_large("head" if in_head else "trailer or chunk header")
        self._tail = data[-_OVERLAP:]
        return b""

    def _feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass  # whether to switch protocols is the route's decision
        except httptools.HttpParserError:
            raise _invalid() from None

    def _checked_head(self) -> RequestHead:
        """Build the head, with the checks that httptools leaves to its user."""
        fields, self._fields = self._fields, []
        if self._overhead > MAX_HEAD and (
            len(self._target) + sum(len(name) + len(value) for name, value in fields) > MAX_HEAD
        ):
            raise _too_large("head")
        self._overhead = 0
        if len(headers := dict(fields)) < len(fields):
            headers = _joined(fields)
        target, version = self._target.decode("latin-1"), self._parser.get_http_version()
        if version < "1.0" or not (target.isascii() and target.isprintable()):
            raise _invalid()
        is_http_1_1 = version >= "1.1"
        if is_http_1_1 and "host" not in headers:
            raise _invalid("it has no Host")
        path, _, query = target.partition("?")
        method, keep_alive = self._parser.get_method().decode(), is_http_1_1 and self._keep_alive
        length = _body_length(headers)
        return RequestHead(method, target, path, query, headers, is_http_1_1, keep_alive, length)

    def _resume_at_body(self, head: RequestHead) -> None:
        """Parse the body of a request that offers an upgrade, which httptools skips.

        Java's client and `curl --http2` offer h2c with an ordinary POST. A new parser is given a
        head with the same framing and no offer.
        """
        framing = (
            b"transfer-encoding: chunked"
            if head.body_length is None
            else b"content-length: %d" % head.body_length
        )
        self._parser = httptools.HttpRequestParser(self)
        self.reset()
        self._feed(b"POST / HTTP/1.1\r\n" + framing + _BLANK_LINE)
        self.head = head


def _joined(fields: list[tuple[str, str]]) -> dict[str, str]:
    """With the values of a repeated name as one list."""
    values: dict[str, list[str]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    if len(values.get("host", ())) > 1:
        raise _invalid("it has more than one Host")
    return {name: ", ".join(each) for name, each in values.items()}


def _body_length(headers: dict[str, str]) -> int | None:
    """httptools has refused a length that is repeated, is no number, or comes with chunks."""
    if (coding := headers.get("transfer-encoding")) is not None:
        if coding.lower() != "chunked":
            raise RequestRefused(501, "the only Transfer-Encoding that is supported is chunked")
        return None
    if len(length := headers.get("content-length", "0")) > _MAX_LENGTH_DIGITS:
        raise _invalid("its Content-Length has too many digits")
    return int(length)


def _invalid(reason: str = "") -> RequestRefused:
    """No reason quotes the request, since a header may hold a secret."""
    return RequestRefused(400, "the request is not valid HTTP" + (reason and f": {reason}"))


def _too_large(part: str) -> RequestRefused:
    return RequestRefused(431, f"the request's {part} is larger than {MAX_HEAD:,} bytes")
