"""The limit on unfinished bodies over all connections, on in-memory streams and a mock clock."""

import pytest
import trio
import trio.testing

from mcpsup.sidecar.http.body_budget import BodyBudget
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import ClientDisconnected, RequestRefused

LIMIT = 2**20
PIECE = b"x" * 2**14


class Upload:
    """One request's body, sent piece by piece. `outcome` is 200, a refusal's status or "gone"."""

    def __init__(self, nursery, budget, length=LIMIT):
        ours, self.stream = trio.testing.memory_stream_pair()
        self.outcome, self.is_closed, self._is_chunked = None, False, length is None
        framing = "transfer-encoding: chunked" if length is None else f"content-length: {length}"
        self._head = f"POST / HTTP/1.1\r\nhost: a\r\n{framing}\r\n\r\n".encode()
        nursery.start_soon(self._serve, HttpConnection(ours), budget)

    async def _serve(self, connection, budget):
        try:
            await connection.read_body(await connection.read_head(), LIMIT, budget)
            self.outcome = 200
        except RequestRefused as refusal:
            self.outcome = refusal.status
            await connection.linger()
        except ClientDisconnected:
            self.outcome = "gone"
        self.is_closed = True

    async def send(self, data):
        head, self._head = self._head, b""
        data = b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data
        await self.stream.send_all(head + data)
        await trio.testing.wait_all_tasks_blocked()
        return self.outcome


async def fill(nursery, budget):
    uploads = [Upload(nursery, budget) for _ in range(2)]
    assert [await one.send(b"x" * (LIMIT - 1)) for one in uploads] == [None] * 2
    return uploads


@pytest.mark.parametrize("length", [LIMIT, None], ids=["sized", "chunked"])
async def test_of_many_largest_bodies_at_once_two_finish(nursery, mock_clock, length):
    budget = BodyBudget()
    uploads = [Upload(nursery, budget, length) for _ in range(12)]
    for piece in [PIECE] * (LIMIT // len(PIECE)) + [b""]:
        for one in uploads:
            await one.send(piece)
    assert sorted(one.outcome for one in uploads) == [200] * 2 + [429] * 10


async def test_a_small_body_is_read_while_there_is_no_room(nursery, mock_clock):
    await fill(nursery, budget := BodyBudget())
    small = Upload(nursery, budget, 4 * len(PIECE))
    assert [await small.send(PIECE) for _ in range(4)] == [None] * 3 + [200]
    assert await Upload(nursery, budget).send(b"") == 429


async def test_announcing_a_length_takes_no_room(nursery, mock_clock):
    budget = BodyBudget()
    assert [await Upload(nursery, budget).send(b"x") for _ in range(12)] == [None] * 12
    assert await Upload(nursery, budget).send(b"x" * LIMIT) == 200


@pytest.mark.parametrize("outcome", [200, 408, "gone"])
async def test_room_comes_back_however_a_body_ends(nursery, mock_clock, outcome):
    for one in await fill(nursery, budget := BodyBudget()):
        if outcome == 200:
            await one.send(b"x")
        elif outcome == 408:
            mock_clock.jump(11)
        else:
            await one.stream.aclose()
        await trio.testing.wait_all_tasks_blocked()
        assert one.outcome == outcome
    await fill(nursery, budget)


async def test_a_refused_client_may_finish_sending_before_it_reads(nursery, mock_clock):
    await fill(nursery, budget := BodyBudget())
    refused = Upload(nursery, budget)
    for _ in range(LIMIT // len(PIECE)):
        assert await refused.send(PIECE) == 429 and not refused.is_closed
        mock_clock.jump(1)
    mock_clock.jump(11)
    await trio.testing.wait_all_tasks_blocked()
    assert refused.is_closed


async def test_a_burst_buys_no_time_to_trickle(nursery, mock_clock):
    upload = Upload(nursery, BodyBudget())
    await upload.send(b"x" * (LIMIT - 100))
    for outcome in (None, 408):
        mock_clock.jump(6)
        assert await upload.send(b"x") == outcome
