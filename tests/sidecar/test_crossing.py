"""What a shared server says without naming a call reaches no client that it may not be for."""

import pytest
import trio

from mcpsup import LogMessage
from tests.support.memory import Server
from tests.support.sessions import share

CAN_ELICIT = {"elicitation": {}}
FORM = {"message": "Send the payroll?"}


@pytest.mark.parametrize("first_is", ["connected", "gone", "long done"])
async def test_a_late_question_is_not_put_to_the_next_caller(first_is, nursery, autojump_clock):
    async def ask():
        responses.append(await server.process.ask("elicitation/create", FORM))

    responses = []
    async with share(server := Server()) as join:
        first, second = [await join(capabilities=CAN_ELICIT) for _ in range(2)]
        await first.call("a__write")
        if first_is == "gone":
            first.session.close()
        await trio.sleep(120 if first_is == "long done" else 100)
        await second.start("tools/call", name="a__write", arguments={"sleep": 9})
        await trio.sleep(1)
        nursery.start_soon(ask)
        await trio.sleep(1)
        assert not first.heard and bool(second.heard) == (first_is != "connected")
    if first_is == "connected":
        assert '"stateful": true' in responses[0]["error"]["message"]


async def test_a_late_question_goes_to_the_only_client_that_has_called(nursery, autojump_clock):
    async with share(server := Server()) as join:
        first, second = [await join(capabilities=CAN_ELICIT) for _ in range(2)]
        await first.call("a__write")
        nursery.start_soon(server.process.ask, "elicitation/create", FORM)
        assert (await first.expect(method="elicitation/create"))["params"] == FORM
        assert not second.heard


async def test_a_log_message_goes_to_its_only_possible_cause_or_else_to_our_log(autojump_clock):
    async def log(data):
        await trio.sleep(0.1)
        server.process.write(method="notifications/message", params={"level": "info", "data": data})
        await trio.sleep(0.1)

    async with share(server := Server()) as join:
        peers = [await join() for _ in range(2)]
        events = peers[0].gateway.broadcast.subscribe("info")
        for peer in peers:
            await peer.request("logging/setLevel", level="info")
        await log("of nobody")
        for peer, data in zip(peers, ("of the first", "of either"), strict=True):
            await peer.call("a__read")
            await log(data)
        heard = [[one["data"] for one in peer.notifications("message")] for peer in peers]
    assert heard == [["of nobody", "of the first"], ["of nobody"]]
    assert [one.data async for one in events if isinstance(one, LogMessage)] == ["of either"]


async def test_a_client_that_cancelled_still_counts_though_the_server_confirmed(autojump_clock):
    async with share(server := Server()) as join:
        first, second = [await join(capabilities=CAN_ELICIT) for _ in range(2)]
        id = await first.start("tools/call", name="a__write", arguments={"sleep": 99})
        await second.start("tools/call", name="a__read", arguments={"sleep": 99})
        await trio.sleep(1)
        await first.write(method="notifications/cancelled", params={"requestId": id})
        server.process.write(id=server.calls("write")[0]["id"], error={"code": 0, "message": "ok"})
        assert "error" in await server.process.ask("elicitation/create", FORM)


async def test_a_log_about_a_departed_clients_call_reaches_nobody_else(autojump_clock):
    async with share(server := Server()) as join:
        first, second = await join(), await join()
        await second.request("logging/setLevel", level="debug")
        await first.start("tools/call", name="a__write", arguments={"sleep": 99})
        await trio.sleep(1)
        first.session.close()
        await trio.sleep(1)
        server.process.write(method="notifications/message", params={"level": "info", "data": "x"})
        server.process.write(id=server.calls("write")[0]["id"], error={"code": 0, "message": "ok"})
        await trio.sleep(1)
        assert not second.notifications("message")
