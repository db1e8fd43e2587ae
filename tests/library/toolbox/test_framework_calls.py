"""The calls that adapters make: with a key, and yet ending with their caller."""

import pytest
import trio

from mcpsup import CallEnded, testing
from mcpsup.library.toolbox.framework_call import FrameworkCall
from mcpsup.routing.idempotency import store
from tests.support.memory import supervise

CALL = FrameworkCall(turn="turn", id="call_0")


def slow_server(**settings):
    server = testing.Server(**settings)

    @server.tool
    async def write():
        await trio.sleep(20)
        return "written"

    return server


@pytest.mark.parametrize("patience", [1, 10], ids=["cancelled", "timed out"])
async def test_it_stops_at_the_server_and_a_repeat_does_not_run(patience, autojump_clock):
    server = slow_server(timeout=5)
    async with supervise({"a": server}) as sup:
        box = sup.toolbox()
        with trio.move_on_after(patience):
            assert "idempotency" not in (await box._run("a__write", {}, CALL)).output
        await trio.sleep(1)
        assert len(server.received("notifications/cancelled")) == len(sup.seen(CallEnded)) == 1
        repeat = await box._run("a__write", {}, CALL)
    assert repeat.error.may_have_run and len(server.calls("write")) == 1


async def test_it_goes_on_while_a_repeat_waits_for_it(autojump_clock):
    server = slow_server()

    async def impatient():
        with trio.move_on_after(5):
            await box._run("a__write", {}, CALL)

    async with supervise({"a": server}) as sup, trio.open_nursery() as nursery:
        box = sup.toolbox()
        nursery.start_soon(impatient)
        await trio.sleep(1)
        assert (await box._run("a__write", {}, CALL)).output == "written"
    assert len(server.calls("write")) == 1


async def test_the_oldest_key_makes_room_but_never_a_hosts_own(monkeypatch, autojump_clock):
    monkeypatch.setattr(store, "MAX_KEYS", 6)  # of which one client gets three
    server = slow_server()
    async with supervise({"a": server}) as sup:
        box = sup.toolbox()
        await box.run("a__write", idempotency_key="mine")
        for id in "12345" + "45":
            assert (await box._run("a__write", {}, FrameworkCall(turn="turn", id=id))).ok
        assert (await box.run("a__write", idempotency_key="mine")).ok
        assert len(server.calls("write")) == 6
        assert (await box.run("a__write", idempotency_key="another")).ok
        await trio.sleep(2 * store.KEPT_FOR)
        assert (await box._run("a__write", {}, CALL)).ok


async def test_no_server_gets_the_key_since_an_mcpsup_would_ignore_a_cancellation(autojump_clock):
    server = slow_server()
    async with supervise({"a": server}) as sup:
        await sup.toolbox()._run("a__write", {}, CALL, meta={"user": "me"})
    sent = str(server.received("tools/call"))
    assert "'user': 'me'" in sent and "idempotencyKey" not in sent
