"""What ends the connection to a remote server, and what must not."""

import contextlib
import threading

import pytest
import trio

from mcpsup import open_supervisor
from tests.support.memory import names, outcome, text, together, tool
from tests.support.processes import until
from tests.support.remote import OldRemote, status

MACHINE = {"flow": "client_credentials", "clientId": "me", "clientSecret": "hunter2"}


def rpc_error(message):
    return {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": message}}


@contextlib.asynccontextmanager
async def accepted_write(sup, remote):
    """A call that the server has accepted, and answers after the block. It must succeed."""
    go_on, results = threading.Event(), []

    def work(visit):
        if isinstance(remote, OldRemote):
            visit.reply(202, content_length="0")
        else:
            visit.stream()
        go_on.wait(60)
        getattr(remote, "listener", visit).send(visit.answer(text("done")))

    async def write():
        results.append(await outcome(sup.call_tool("a__write")))

    remote.once["tools/call"] = [work]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        await until(lambda: not remote.once["tools/call"])
        try:
            yield
        finally:
            go_on.set()
    assert getattr(results[0], "text", results[0]) == "done"


async def test_a_forgotten_session_costs_one_handshake_and_no_call(remote):
    async with open_supervisor(remote.config(restart={"maxRestarts": 0})) as sup:
        await sup.call_tool("a__read")
        for round in range(1, 4):
            remote.tools.append(tool(f"new{round}"))
            remote.sessions.clear()
            results = await together(*(sup.call_tool("a__write") for _ in range(10)))
            assert [result.text for result in results] == ["write"] * 10
            assert len(remote.seen("initialize")) == 1 + round
            assert f"a__new{round}" in await names(sup)
    assert len(remote.effects) == 31


@pytest.mark.parametrize(
    "body",
    [
        rpc_error("Bad Request: No valid session ID provided"),
        rpc_error("Bad Request: Server not initialized"),
        b"Invalid or missing session ID",
        b"Session not found",
    ],
    ids=range(4),
)
async def test_a_400_can_say_that_the_session_is_forgotten(remote, body):
    async with open_supervisor(remote.config()) as sup:
        remote.once = {"tools/call": [status(400, body)], "ping": [status(400, body)]}
        assert (await sup.call_tool("a__write")).text == "write"
    assert len(remote.seen("initialize")) == 2


async def test_a_server_that_forgets_every_session_at_once_is_given_up(remote):
    remote.on["tools/call"] = remote.on["ping"] = status(404)
    async with open_supervisor(remote.config(restart={"backoff": 0})) as sup:
        assert (await outcome(sup.call_tool("a__write"))).kind == "unavailable"
    assert len(remote.seen("initialize")) == 6


@pytest.mark.parametrize(
    ("code", "said"),
    [(400, "session_name must be text"), (400, "Session not found"), (404, "no such page")],
)
async def test_one_refused_call_is_no_forgotten_session(remote, code, said):
    remote.on["tools/call"] = status(code, rpc_error(said))
    async with open_supervisor(remote.config(restart={"backoff": 0})) as sup:
        assert said in str(await outcome(sup.call_tool("a__write")))
    assert len(remote.seen("initialize")) == len(remote.seen("tools/call")) == 1


async def test_one_refused_call_is_no_forgotten_session_on_the_old_transport():
    with OldRemote() as remote:
        remote.on["tools/call"] = status(404)
        async with open_supervisor(remote.config(restart={"backoff": 0})) as sup:
            assert "HTTP 404" in str(await outcome(sup.call_tool("a__write")))
    assert len(remote.seen("initialize")) == 1


@pytest.mark.parametrize("old", [False, True])
async def test_a_refused_connection_leaves_accepted_calls_to_finish(remote, old):
    with OldRemote() if old else contextlib.nullcontext(remote) as remote:
        # A stream that keeps being cut meets the refusal as well.
        remote.on = {} if old else {"GET /mcp": lambda visit: visit.stream()}
        async with (
            open_supervisor(remote.config(stopTimeout=0)) as sup,
            accepted_write(sup, remote),
        ):
            with remote.refusing():
                failure = await outcome(sup.call_tool("a__read", timeout=0.5))
            assert not failure.may_have_run
            assert (await sup.call_tool("a__read")).text == "read"
    assert len(remote.seen("initialize")) == 1


async def test_an_outage_of_the_token_endpoint_leaves_accepted_calls_to_finish(remote):
    remote.protected = True
    config = remote.config(auth={**MACHINE, "tokenUrl": f"{remote.base}/token"}, stopTimeout=0)
    async with open_supervisor(config) as sup, accepted_write(sup, remote):
        remote.tokens.clear()
        remote.once["POST /token"] = [status(503)] * 3
        assert (await sup.call_tool("a__read")).text == "read"
    assert len(remote.seen("initialize")) == 1


async def test_the_need_for_a_login_leaves_accepted_calls_to_finish(remote):
    async with open_supervisor(remote.config(stopTimeout=0)) as sup:
        async with accepted_write(sup, remote):
            remote.protected = True
            assert (await outcome(sup.call_tool("a__read"))).kind == "needs_auth"
        assert (await outcome(sup.call_tool("a__read"))).kind == "needs_auth"
        assert sup.status()["a"].state == "needs_auth"
