"""The limits in docs/network.md."""

import contextlib
import socket
from types import SimpleNamespace

import httpx
import psutil
import pytest
import trio
import trio.testing

from mcpsup.observe.streams import Broadcast
from mcpsup.protocol import codec
from mcpsup.sidecar.batch import Batch
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http.body_budget import BodyBudget
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import ClientDisconnected, RequestRefused
from mcpsup.sidecar.http.listener import _ConnectionServer
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.http.replay_buffer import KeptEvent, ReplayBuffer
from mcpsup.sidecar.http.session_ids import SignedSessionId
from mcpsup.sidecar.http.sessions import HttpSessionStore
from mcpsup.sidecar.http.unsent_budget import UnsentBudget
from tests.support.memory import Server, open_memory_gateway, outcome
from tests.support.sessions import share

MIB = 2**20
HEAD = b"POST /mcp HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n"


async def status_of(*steps):
    """Of a request that comes in these pieces and pauses."""
    ours, theirs = trio.testing.memory_stream_pair()

    async def send():
        for step in steps:
            if isinstance(step, bytes):
                await theirs.send_all(step)
            else:
                await trio.sleep(step)

    async def read(connection):
        await connection.read_body(await connection.read_head(), 64 * MIB, BodyBudget())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send)
        refusal = await outcome(read(HttpConnection(ours)))
        nursery.cancel_scope.cancel()
    return refusal.status if refusal else 200


async def test_a_requests_head(over, autojump_clock):
    padding = b"x" * (64 * 1024 + over - len("/hostax"))  # names, values and the target count
    assert (
        await status_of(b"GET / HTTP/1.1\r\nHost: a\r\nX: %b\r\n\r\n" % padding) == (200, 431)[over]
    )
    assert await status_of(HEAD[:9], 9.5 + over, HEAD[9:] % 0) == (200, 408)[over]


async def test_the_pace_of_a_body(over, autojump_clock):
    piece = b"x" * 16 * 1024
    assert await status_of(HEAD % 2, b"x", 9.5 + over, b"x") == (200, 408)[over]
    steps = [piece, 1 + over / 5] * 100
    assert await status_of(HEAD % (100 * len(piece)), *steps) == (200, 408)[over]


def test_the_size_of_a_body(bench, over):
    url, start = f"{bench.listen(bench.config()).url}/mcp", b'{"id": 1, "method": "initialize"'
    body, headers = (
        start + b" " * (64 * MIB + over - len(start) - 1) + b"}",
        {"content-type": "application/json"},
    )
    assert (
        httpx.post(url, content=body, headers=headers, timeout=60).status_code == (200, 413)[over]
    )


def test_unfinished_bodies_together(over):
    budget = BodyBudget()
    budget.hold("first", 64 * MIB, 64 * MIB)
    budget.hold("second", 63 * MIB, 64 * MIB)
    with pytest.raises(RequestRefused) if over else contextlib.nullcontext():
        budget.hold("third", MIB + over, 64 * MIB)


def test_a_body_that_is_too_small_to_count(over):
    budget = BodyBudget()
    for owner in range(2):
        budget.hold(owner, 64 * MIB, 64 * MIB)
    with pytest.raises(RequestRefused) if over else contextlib.nullcontext():
        budget.hold("small", 64 * 1024 + over, 64 * MIB)


def test_twelve_unfinished_bodies_take_bounded_memory(bench):
    sidecar, start = bench.listen(bench.config()), b'{"id": 1, "method": "initialize"'
    process, body = psutil.Process(sidecar.pid), start.ljust(50_000_000 - 1)
    head = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    before = process.memory_info().rss
    with contextlib.ExitStack() as stack:
        address = "127.0.0.1", sidecar.port
        streams = [stack.enter_context(socket.create_connection(address)) for _ in range(12)]
        for stream in streams:
            stream.sendall(head + b"Content-Length: 50000000\r\n\r\n")
        for offset in range(0, len(body), MIB):
            for stream in streams:
                stream.sendall(body[offset : offset + MIB])
        assert process.memory_info().rss - before < 200 * MIB
        for stream in streams:
            stream.sendall(b"}")
        statuses = sorted(stream.recv(12)[9:] for stream in streams)
    # A third may fit, if enough of it is still in the kernel when the first one ends.
    assert statuses[:2] == [b"200"] * 2 and set(statuses) == {b"200", b"429"}


def test_connections(bench, over):
    sidecar = bench.listen(bench.config())
    with contextlib.ExitStack() as stack:
        for _ in range(4096 + over):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", sidecar.port)))
            stream.sendall(b"GET /sse HTTP/1.1\r\nHost: localhost\r\n\r\n")
            status = stream.recv(12)
    assert status == (b"HTTP/1.1 200", b"HTTP/1.1 503")[over]


async def test_an_idle_connection(over, autojump_clock, nursery):
    app = SimpleNamespace(nursery=nursery, draining=trio.Event())
    ours, theirs = trio.testing.memory_stream_pair()
    ended = trio.Event()

    async def serve():
        await _ConnectionServer(app, None)._serve_requests(HttpConnection(ours), False)
        ended.set()

    nursery.start_soon(serve)
    await theirs.send_all(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
    await trio.sleep(119.5 + over)
    assert ended.is_set() == over


async def test_legacy_sessions(over, autojump_clock, nursery):
    async with open_memory_gateway({"a": Server()}, None, Broadcast()) as gateway:
        sessions, view = HttpSessionStore(b"key", nursery), View(gateway)
        with (
            contextlib.ExitStack() as stack,
            pytest.raises(RequestRefused) if over else contextlib.nullcontext(),
        ):
            for _ in range(10_000 + over):
                stack.enter_context(
                    sessions.admit(view, SignedSessionId(None, "2025-11-25", {}))[0]
                )


async def test_an_idle_legacy_session(over, autojump_clock, nursery):
    async with open_memory_gateway({"a": Server()}, None, Broadcast()) as gateway:
        sessions, view = HttpSessionStore(b"key", nursery), View(gateway)
        http_session, id = sessions.admit(view, SignedSessionId(None, "2025-11-25", {}))
        with http_session:
            await trio.sleep(4000)
        await trio.sleep(1799.5 + over)
        assert (sessions.find(view, id) is not http_session) == over


@pytest.mark.parametrize(("fields", "limit"), [({"id": 1}, 64 * MIB), ({}, 8 * MIB)])
async def test_what_is_unsent(fields, limit, over):
    outbox, message = Outbox(), {**fields, "x": ""}
    message["x"] = "x" * (limit + over - len(codec.encode(message)))
    outbox.put(message)
    outbox.put({"id": 2})
    assert outbox.ended == over
    if fields:
        (batch := Batch(2)).add(message)
        batch.add({"id": 2, "result": {}})
        assert ("error" in batch.answers[1]) == over


def test_what_is_unsent_in_total(over):
    budget, dropped = UnsentBudget(), []
    for number in range(4):
        budget.hold(lambda number=number: dropped.append(number), 64 * MIB + (number == 3) * over)
    assert dropped == [0] * over


@pytest.mark.parametrize(("sessions", "size"), [(1, 8 * MIB), (8, 4 * MIB)], ids=["one", "all"])
async def test_the_size_of_kept_events(sessions, size, over, nursery):
    buffer, discarded = ReplayBuffer(nursery), []
    for number, quota in enumerate([buffer.new_quota() for _ in range(sessions)] * 2):
        data = bytes(size - 1024 + (number == 0) * over)
        buffer.keep(KeptEvent(number, b"", data, False, discarded.append), quota, is_awaited=True)
    assert [event.number for event in discarded] == [0] * over


async def test_the_age_of_a_kept_event(over, autojump_clock, nursery):
    buffer, discarded = ReplayBuffer(nursery), []
    event = KeptEvent(1, b"", b"", False, discarded.append)
    buffer.keep(event, buffer.new_quota(), is_awaited=True)
    await trio.sleep(299.5 + over)
    assert len(discarded) == over


def test_the_capabilities_in_a_session_id(over):
    capabilities = {"experimental": {"x": ""}}
    capabilities["experimental"]["x"] = "x" * (1536 + over - len(codec.encode(capabilities)))
    id = SignedSessionId(None, "2025-11-25", capabilities).signed(b"key")
    assert SignedSessionId.verified(id, b"key").capabilities == ({} if over else capabilities)


async def test_a_client_that_takes_nothing(over, autojump_clock, nursery):
    ours, theirs = trio.testing.lockstep_stream_pair()

    async def take():
        await trio.sleep(29.5 + over)
        await theirs.receive_some()

    nursery.start_soon(take)
    assert isinstance(await outcome(HttpConnection(ours).respond(200)), ClientDisconnected) == over


async def test_processes_of_one_stateful_server(over, autojump_clock):
    async with share(Server(stateful=True)) as join:
        results = [await (await join()).call("a__write") for _ in range(64 + over)]
    assert sum(bool(one.get("isError")) for one in results) == over
