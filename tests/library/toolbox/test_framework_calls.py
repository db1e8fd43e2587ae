"""The calls that adapters make: with a key, and yet ending with their caller."""

import pytest
import trio

from mcpsup import CallEnded, testing
from mcpsup.library.toolbox.framework_call import FrameworkCall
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
