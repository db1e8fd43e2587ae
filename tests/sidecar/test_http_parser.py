"""Where a request ends, and which requests are refused, however the bytes are split."""

import pytest

from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.parser import RequestParser

POST = b"POST /mcp?a=b HTTP/1.1\r\nHost: a\r\n"
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
BODY = b"a\r\n\r\nb"
SIZED = b"Content-Length: 6\r\n\r\n" + BODY
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
CHUNKS = b"5;x=y\r\na\r\n\r\n\r\n1\r\nb\r\n0\r\n"


def parse(data, step=2**16):
    """The head and body of each request in `data`, which arrives `step` bytes at a time."""
    parser, requests = RequestParser(), []
    for start in range(0, len(data), step):
        unread = data[start : start + step]
        while unread:
            unread = (parser.feed_body if parser.head else parser.feed_head)(unread)
            if parser.is_complete:
                requests.append((parser.head, parser.take_body()))
                parser.reset()
    return requests


@pytest.mark.parametrize("offer", [b"", H2C], ids=["plain", "h2c"])
@pytest.mark.parametrize(
    ("rest", "body"),
    [
        (b"\r\n", b""),
        (SIZED, BODY),
        (CHUNKED + CHUNKS + b"\r\n", BODY),
        (CHUNKED + CHUNKS + b"Origin: b\r\n\r\n", BODY),
    ],
    ids=["empty", "sized", "chunked", "trailer"],
)
def test_pipelined_requests_are_told_apart_wherever_they_are_split(offer, rest, body):
    data = (POST + offer + rest) * 3
    for step in range(1, len(data) + 1):
        requests = parse(data, step)
        assert [(head.path, head.query, got) for head, got in requests] == [
            ("/mcp", "a=b", body)
        ] * 3
        assert all(head.keep_alive and "origin" not in head.headers for head, _ in requests)


@pytest.mark.parametrize("step", [1, 1000])
def test_headers_are_trimmed_and_joined(step):
    [(head, _)] = parse(POST + b"Empty:\r\nX:  1 \t\r\nx: \xe9\r\n\r\n", step)
    assert head.headers == {"host": "a", "empty": "", "x": "1, é"}


@pytest.mark.parametrize(
    "start", [POST + b"Connection: a, Close\r\n", b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n"]
)
def test_a_connection_is_not_kept_after_close_or_http_1_0(start):
    assert not parse(start + b"\r\n")[0][0].keep_alive


@pytest.mark.parametrize("offer", [b"", H2C], ids=["plain", "h2c"])
@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 5\r\n" + SIZED,
        b"Content-Length: 5\r\n" + CHUNKED,
        b"Transfer-Encoding: chunked\r\n" + SIZED,
        b"Transfer-Encoding:\r\n" + SIZED,
        b"Transfer-Encoding: chunked\r\n" + CHUNKED,
        b"Transfer-Encoding: gzip\r\n\r\n",
        b"Transfer-Encoding: gzip, chunked\r\n\r\n",
        b"Content-Length : 6\r\n\r\n",
        b"Content-Length: +6\r\n\r\n",
        b"Content-Length: 6, 6\r\n\r\n",
        b"Content-Length:\r\n\r\n",
        b"Content-Length: " + b"0" * 5000 + b"6\r\n\r\n",
        b"Host: b\r\n\r\n",
        b"X: a\r\n b\r\n\r\n",
        b"X: a\rb\r\n\r\n",
        b"X: a\0b\r\n\r\n",
        b"X: a\n\n",
        b"X: a\r\n\n",
        b"X\xe9: a\r\n\r\n",
        CHUNKED + b"1\nb\r\n0\r\n\r\n",
        CHUNKED + b"1\r\nbcd0\r\n\r\n",
    ],
    ids=lambda rest: repr(rest[:50]),
)
def test_a_request_that_could_be_read_in_two_ways_is_refused(offer, rest):
    with pytest.raises(RequestRefused) as refused:
        parse(POST + offer + rest)
    assert refused.value.status in (400, 501)


@pytest.mark.parametrize("line", [b"GET / HTTP/1.1", b"GET /", b"GET /\xe9 HTTP/1.0"])
def test_a_request_without_a_host_a_version_or_an_ascii_target_is_refused(line):
    with pytest.raises(RequestRefused, match="not valid HTTP"):
        parse(line + b"\r\n\r\n")


@pytest.mark.parametrize(
    "start", [b"GET /", POST + b"X: ", POST + CHUNKED + b"1;", POST + CHUNKED + CHUNKS + b"X: "]
)
def test_a_line_without_end_is_refused(start):
    with pytest.raises(RequestRefused) as refused:
        parse(start + b"x" * 200_000)
    assert refused.value.status == 431
