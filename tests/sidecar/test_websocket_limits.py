"""Unfinished WebSocket messages: they share the budget of HTTP bodies, and must keep coming."""

import contextlib
import json

import pytest
import trio
import trio.testing

from mcpsup.config.model import Config
from mcpsup.sidecar.http import body_budget
from mcpsup.sidecar.http.frame_scanner import FrameScanner
from tests.support.listening import dial, listening
from tests.support.memory import Server
from tests.support.processes import PATIENCE

LIMIT = 2**18
CONTINUATION, TEXT, CLOSE, PING = 0, 1, 8, 9
HANDSHAKE = (
    b"GET /mcp HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
    b"sec-websocket-version: 13\r\nsec-websocket-key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n"
)
HELLO = {"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
WRITE = {"id": 1, "method": "tools/call", "params": {"name": "a__write"}}


def frame(payload, opcode=TEXT, *, final=True):
    """Masked with zeros, which leaves the payload as it is."""
    size = len(payload)
    code, extra = (size, 0) if size < 126 else (126, 2) if size < 2**16 else (127, 8)
    length = size.to_bytes(extra) if extra else b""
    return bytes([final << 7 | opcode, 0x80 | code]) + length + bytes(4) + payload


def padded(message, size=LIMIT - 100):
    return json.dumps(message).encode().ljust(size)


class Peer:
    """A client that sends bytes as they are given."""

    def __init__(self, stream):
        self.stream = stream

    async def send(self, data):
        await self.stream.send_all(data)
        await trio.testing.wait_all_tasks_blocked(0.02)

    async def outcome(self):
        """The next answer's id, or the code with which the connection is closed."""
        with trio.fail_after(PATIENCE):
            while True:
                first, size = await self.read(2)
                size = int.from_bytes(await self.read(2)) if size == 126 else size
                payload = await self.read(size)
                if first & 0xF == CLOSE:
                    return int.from_bytes(payload[:2])
                if first & 0xF == TEXT and "result" in (message := json.loads(payload)):
                    return message["id"]

    async def read(self, size):
        data = b""
        while len(data) < size:
            piece = await self.stream.receive_some(size - len(data))
            assert piece
            data += piece
        return data


@pytest.fixture
def serving(monkeypatch):
    """Gives the server, an HTTP client, and a function that connects a `Peer`."""
    monkeypatch.setattr(Config, "max_request_size", LIMIT)

    @contextlib.asynccontextmanager
    async def serve():
        async def connect():
            stream = await dial(http, HANDSHAKE + frame(padded(HELLO, 0)))
            peer, head = Peer(await stack.enter_async_context(stream)), b""
            while not head.endswith(b"\r\n\r\n"):
                head += await peer.read(1)
            assert await peer.outcome() == 0
            return peer

        async with listening(server := Server()) as http, contextlib.AsyncExitStack() as stack:
            yield server, http, connect

    return serve


async def fill(connect):
    """Two clients whose largest messages lack only their last byte."""
    peers = [await connect() for _ in range(2)]
    for peer in peers:
        await peer.send(frame(padded(WRITE))[:-1])
    return peers


async def test_messages_and_bodies_share_one_total_and_small_ones_pass(serving):
    async with serving() as (server, http, connect):
        holders, third = await fill(connect), await connect()
        assert (await http.post("/mcp", json=HELLO | {"pad": "x" * 100_000})).status_code == 429
        await third.send(frame(padded({"id": 2, "method": "ping"}, 60_000)))
        assert await third.outcome() == 2
        await third.send(frame(padded(WRITE)))
        assert await third.outcome() == 1013 and not server.calls("write")
        for peer in holders:
            await peer.send(b" ")
            assert await peer.outcome() == 1
        assert len(server.calls("write")) == 2


@pytest.mark.parametrize("end", ["finished", "disconnected", "stalled"])
async def test_room_comes_back_however_a_message_ends(serving, monkeypatch, end):
    async with serving() as (_, _, connect):
        with monkeypatch.context() as patch:
            if end == "stalled":
                patch.setattr(body_budget, "BODY_WAIT", 0.2)
            for peer in await fill(connect):
                if end == "finished":
                    await peer.send(b" ")
                    assert await peer.outcome() == 1
                elif end == "stalled":
                    assert await peer.outcome() == 1008
                else:
                    await peer.stream.aclose()
        for peer in await fill(connect):
            await peer.send(b" ")
            assert await peer.outcome() == 1


@pytest.mark.parametrize(("size", "outcome"), [(LIMIT, 1), (LIMIT + 1, 1009)])
async def test_the_size_of_a_message_is_that_of_its_payloads(serving, size, outcome):
    data = padded(WRITE, size)
    async with serving() as (_, _, connect):
        peer = await connect()
        first, last = frame(data[:1000], final=False), frame(data[1000:], CONTINUATION)
        await peer.send(first + frame(b"ping", PING) + last)
        assert await peer.outcome() == outcome


async def test_a_client_may_idle_after_a_large_message_and_many_pings(serving, monkeypatch):
    monkeypatch.setattr(body_budget, "BODY_WAIT", 0.2)
    async with serving() as (_, _, connect):
        peer = await connect()
        await peer.send(frame(padded(WRITE)) + frame(b"x" * 125, PING) * 600)
        assert await peer.outcome() == 1
        await trio.sleep(0.4)
        await peer.send(frame(padded({"id": 2, "method": "ping"}, 0)))
        assert await peer.outcome() == 2


@pytest.mark.parametrize("piece", [1, 3, 1000, 10**6])
def test_messages_are_measured_however_the_bytes_are_cut(piece):
    empty = frame(b"", CONTINUATION, final=False)
    split = [frame(b"a", final=False), empty * 100, frame(b"b" * 200, CONTINUATION)]
    whole = frame(b"c" * 2**16)
    rest = memoryview(frame(b"ping", PING).join(split) + frame(b"") + whole)
    scanner, sizes = FrameScanner(), []
    while rest:
        rest = rest[scanner.scan(rest[:piece]) :]
        if scanner.is_complete:
            sizes.append((scanner.payload_size, scanner.wire_size))
    assert sizes == [(201, len(b"".join(split))), (0, 6), (2**16, len(whole))]


def test_a_flood_of_frames_is_taken_a_few_at_a_time():
    ping = frame(b"", PING)
    assert FrameScanner().scan(memoryview(ping * 10_000)) <= 100 * len(ping)
