"""A client that misbehaves harms no other, prints nothing, and does not hold up the exit."""

import pytest
import trio
import trio.testing
from starlette.responses import Response

from mcpsup.console import asgi_server
from tests.support.processes import PATIENCE

GET = "GET /ui/ HTTP/1.1\r\nHost: {host}\r\n"
WEBSOCKET = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
CALL = "POST /api/call HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ("\x16\x03\x01 hello\r\n\r\n", b"400"),
        (GET + "Upgrade: h2c\r\nHTTP2-Settings: x\r\n\r\n", b"101"),
        (GET + WEBSOCKET + "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n", b"403"),
        (CALL + "Content-Length: 9\r\nExpect: 100-continue\r\n\r\n", b"100"),
    ],
    ids=["no-http", "bad-upgrade", "websocket", "torn-body"],
)
async def test_a_broken_request_harms_no_other(listening, caplog, sent, status):
    address = listening.base_url
    async with await trio.open_tcp_stream(address.host, address.port) as stream:
        sent = sent.format(host=address.netloc.decode(), token=listening.token)
        await stream.send_all(sent.encode())
        assert (await stream.receive_some()).split()[1] == status
        await stream.send_eof()
        async for _ in stream:
            pass
    assert (await listening.head("/ui/")).status_code == 200
    assert caplog.messages == []


async def test_a_refusal_reaches_a_client_that_is_sending_much(listening):
    assert (await listening.post("/api/call", content=b" " * 30_000_000)).status_code == 401


async def test_it_ends_while_a_client_leaves_an_answer_unread():
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with await trio.testing.open_stream_to_socket_listener(listener) as stream:
        with trio.move_on_after(PATIENCE) as limit:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(asgi_server.serve, Response(b"x" * 30_000_000), listener)
                await stream.send_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
                while b"xxx" not in await stream.receive_some():
                    pass
                nursery.cancel_scope.cancel()
        assert not limit.cancel_called
