import pytest
import trio

from mcpsup import CallFailed, CallResent
from tests.support.memory import Server, after, outcome, supervise, together


@pytest.mark.parametrize(
    ("settings", "tool", "replayed"),
    [
        ({}, "read", True),
        ({}, "put", False),
        ({}, "write", False),
        ({"replay": "idempotent"}, "read", True),
        ({"replay": "idempotent"}, "put", True),
        ({"replay": "idempotent"}, "write", False),
        ({"replay": "never"}, "read", False),
        ({"replayTools": ["wri*"]}, "write", True),
        ({"replayTools": ["a__write"]}, "write", True),
    ],
)
async def test_a_call_that_was_read_is_repeated_only_if_that_is_safe(
    modern, settings, tool, replayed, autojump_clock
):
    server = Server(modern=modern, **settings)
    async with supervise(server) as sup:
        result = await outcome(sup.call_tool(f"a__{tool}", {"crash": 1}))
        await trio.sleep(1)
    assert len(server.calls(tool)) == 1 + replayed
    if replayed:
        assert result.text == tool
    else:
        assert (result.kind, result.server, result.may_have_run) == ("outcome_unknown", "a", True)
        assert "status 1" in str(result) and "last words" in str(result)


async def test_a_read_that_kills_the_server_is_replayed_once_only(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        assert (await outcome(sup.call_tool("a__read", {"crash": 9}))).kind == "outcome_unknown"
        await trio.sleep(10)
    assert len(server.calls("read")) == 2


async def test_writes_that_were_never_read_go_to_the_successor_in_their_order(autojump_clock):
    server = Server(replay="never", maxConcurrency=2)
    async with supervise(server) as sup:
        server.process.frozen = True
        calls = [sup.call_tool("a__write", {"key": key}) for key in range(5)]
        *results, _ = await together(*calls, after(1, server.process.exit))
    assert [result.text for result in results] == ["write"] * 5
    assert [call["params"]["arguments"]["key"] for call in server.calls("write")] == [0, 1, 2, 3, 4]
    assert [event.delivered for event in sup.seen(CallResent)] == [False, False]


async def test_a_cancelled_call_is_never_replayed(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        server.start_delay = 5
        with trio.move_on_after(1):
            await sup.call_tool("a__read", {"crash": 1})
        await trio.sleep(60)
    assert len(server.calls("read")) == 1


@pytest.mark.parametrize("trouble", ["failing_starts", "start_delay"])
async def test_a_call_that_was_read_once_is_never_said_not_to_have_run(trouble, autojump_clock):
    server = Server(replayTools=["write"])
    async with supervise(server) as sup:
        setattr(server, trouble, 1000)
        with pytest.raises(CallFailed) as failed:
            await sup.call_tool("a__write", {"crash": 1}, timeout=20)
    assert failed.value.kind == "outcome_unknown"


async def test_resources_and_prompts_are_reads(autojump_clock):
    async def die_once(process, request):
        if len(process.server.received(request["method"])) == 1:
            process.exit()
        return await process.usual(request)

    server = Server(on={"resources/read": die_once, "prompts/get": die_once})
    async with supervise(server) as sup:
        assert (await sup.read_resource("x://y")).text == "data"
        assert (await sup.get_prompt("a__greet")).text == "greet"
    assert len(server.processes) == 3


async def test_progress_does_not_go_backwards_in_a_replay(autojump_clock):
    server, seen = Server(), []
    async with supervise(server) as sup:
        call = sup.call_tool("a__read", {"ticks": 4}, on_progress=lambda p: seen.append(p.progress))
        await together(call, after(2.5, server.process.exit))
    assert seen == [0, 1, 2, 3]


async def test_a_client_that_used_the_old_process_is_told_once(autojump_clock):
    used, unused, quiet = Server(), Server(), Server(restart={"notice": False})
    async with supervise({"used": used, "unused": unused, "quiet": quiet}) as sup:
        assert not (await sup.call_tool("used__read")).restarted
        await sup.call_tool("quiet__read")
        await sup.ping()
        for server in (used, unused, quiet):
            server.process.exit()
        await sup.get_prompt("used__greet")
        order = ["used", "used", "unused", "quiet"]
        told = [(await sup.call_tool(f"{name}__read")).restarted for name in order]
    assert told == [True, False, False, False]
