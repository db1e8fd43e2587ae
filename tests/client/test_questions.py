from pathlib import Path

import pytest
import trio

from mcpsup import ServerError, Warned
from tests.support.memory import META, Server, after, answer, asking, outcome, supervise, together

ACCEPT = {"action": "accept", "content": {"name": "Ada"}}


async def test_the_host_answers_a_question_and_may_take_longer_than_the_timeout(
    modern, autojump_clock
):
    async def on_elicit(question):
        assert (question.server, question.params) == ("a", {"message": "Who?"})
        await trio.sleep(600)
        return ACCEPT

    server = Server(modern=modern, on=asking("elicitation/create"))
    async with supervise(server, on_elicit=on_elicit) as sup:
        assert (await sup.call_tool("a__write")).text == str(ACCEPT)


async def test_a_server_is_offered_only_what_the_host_can_answer(modern, autojump_clock):
    server = Server(modern=modern, on=asking("elicitation/create"))
    async with supervise(server, on_sample=lambda question: {}) as sup:
        with pytest.raises(ServerError, match="does not support elicitation"):
            await sup.call_tool("a__write")
    if modern:
        offered = server.calls("write")[0]["params"]["_meta"][META + "clientCapabilities"]
    else:
        offered = server.received("initialize")[0]["params"]["capabilities"]
    assert offered == {"sampling": {}}


@pytest.mark.parametrize("callback", [lambda question: 1 / 0, lambda question: "yes"])
async def test_a_broken_callback_refuses_the_question_and_harms_nothing(
    modern, callback, autojump_clock
):
    server = Server(modern=modern, on=asking("sampling/createMessage"))
    async with supervise(server, on_sample=callback) as sup:
        assert isinstance(await outcome(sup.call_tool("a__write")), ServerError)
        assert "on_sample" in sup.seen(Warned)[0].message
    assert len(server.processes) == 1


async def test_roots_come_from_the_config(modern, autojump_clock):
    server = Server(modern=modern, on=asking("roots/list"))
    async with supervise(server, roots=["/my work", "file:///other"]) as sup:
        result = await sup.call_tool("a__read")
    roots = [
        {"uri": Path("/my work").absolute().as_uri(), "name": "my work"},
        {"uri": "file:///other"},
    ]
    assert result.text == str({"roots": roots})


async def test_a_server_can_cancel_its_question(autojump_clock):
    ended = []

    async def on_elicit(question):
        try:
            await trio.sleep_forever()
        finally:
            ended.append(trio.current_time())

    server = Server()
    async with supervise(server, on_elicit=on_elicit):
        server.process.write(id="q", method="elicitation/create", params={})
        await trio.sleep(1)
        server.process.write(method="notifications/cancelled", params={"requestId": "q"})
        await trio.sleep(1)
        assert ended == [1] and not [one for one in server.journal if one.get("id") == "q"]


async def test_a_servers_ping_is_answered_and_an_unknown_request_refused(autojump_clock):
    server = Server()
    async with supervise(server):
        assert (await server.process.ask("ping"))["result"] == {}
        assert (await server.process.ask("no/such"))["error"]["code"] == -32601


async def test_a_server_that_asks_for_ever_is_cut_short(autojump_clock):
    again = answer({"resultType": "input_required", "requestState": "again"})
    async with supervise(Server(modern=True, on={"tools/call": again})) as sup:
        assert (await outcome(sup.call_tool("a__read"))).kind == "bad_reply"


async def test_an_unanswered_question_holds_no_other_call_and_ends_with_its_own(autojump_clock):
    async def on_elicit(question):
        try:
            await trio.sleep_forever()
        finally:
            ended.append(trio.current_time())

    server, ended = Server(), []
    async with supervise(server, on_elicit=on_elicit) as sup:
        calls = [sup.call_tool("a__write", {"sleep": 9999}, timeout=limit) for limit in (5, 10)]
        ask = after(1, lambda: server.process.write(id="q", method="elicitation/create"))
        *failures, _ = await together(*calls, ask)
        assert [failure.kind for failure in failures] == ["timeout"] * 2
        server.process.frozen = True
        await trio.sleep(60)
    assert ended == [pytest.approx(11, abs=0.01)] and len(server.processes) == 2
