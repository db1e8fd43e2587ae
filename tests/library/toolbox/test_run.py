import pytest
import trio

from mcpsup import CallEnded, Closed, Declined, NotFound, Warned
from tests.support.memory import Server, refuse, supervise


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"x": 1}, {"x": 1}),
        ('{"x": 1}', {"x": 1}),
        ('{"x": "a raw\nline break"}', {"x": "a raw\nline break"}),
        ('{"x": "\\ud83d"}', {"x": "\ud83d"}),
        (None, {}),
        (" ", {}),
        ("null", {}),
    ],
)
async def test_arguments_are_a_dict_or_json_text(given, sent, modern, autojump_clock):
    server = Server(modern=modern)
    async with supervise(server) as sup:
        outcome = await sup.toolbox().run("a__write", given)
    assert (outcome.ok, outcome.output, outcome.error) == (True, "write", None)
    assert server.calls("write")[0]["params"]["arguments"] == sent


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ('{"x": ', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ("[1]", "must be a JSON object"),
        (7, "must be a JSON object"),
        ({"x": object()}, "object"),
    ],
)
async def test_broken_arguments_are_an_outcome_and_never_sent(given, reason, autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        outcome = await sup.toolbox().run("a__write", given)
        assert len(sup.seen(CallEnded)) == 1
    assert not outcome.ok and server.calls("write") == []
    assert outcome.output.startswith("Error: the call did not run") and reason in outcome.output


@pytest.mark.parametrize("name", ["a__raed", "read"])
async def test_an_unknown_name_gets_the_nearest_ones_at_once(name, autojump_clock):
    async with supervise(Server()) as sup:
        outcome = await sup.toolbox().run(name)
        assert trio.current_time() < 1
    assert isinstance(outcome.error, NotFound) and 'Did you mean "a__read"' in outcome.output


async def test_a_name_waits_for_a_server_on_its_first_start(autojump_clock):
    server = Server()
    server.start_delay = 30
    async with supervise(server, wait=False) as sup:
        box = sup.toolbox()
        early = await box.run("a__read", timeout=5)
        assert not early.ok and 'It may belong to "a"' in early.output
        assert (await box.run("a__read")).ok


@pytest.mark.parametrize(
    ("arguments", "kind"), [({"crash": 1}, "outcome_unknown"), ({"sleep": 60}, "timeout")]
)
async def test_the_model_is_told_when_a_write_may_have_run(arguments, kind, autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        outcome = await sup.toolbox().run("a__write", arguments, timeout=5)
    assert (outcome.ok, outcome.error.kind, len(server.calls("write"))) == (False, kind, 1)
    assert outcome.output.startswith("Error: a: ") and "may" in outcome.output


async def test_a_servers_error_comes_with_its_data(autojump_clock):
    server = Server(on={"tools/call": refuse(-32602, "bad path", {"field": "path"})})
    async with supervise(server) as sup:
        outcome = await sup.toolbox().run("a__read")
    assert outcome.output == 'Error: bad path (error -32602)\n{"field":"path"}'


async def test_a_call_after_the_close_raises(autojump_clock):
    async with supervise(Server()) as sup:
        box = sup.toolbox()
    with pytest.raises(Closed):
        await box.run("a__read")


async def test_progress_and_cancellation_pass_through(autojump_clock):
    server, heard = Server(), []
    async with supervise(server) as sup:
        with trio.move_on_after(2.5):
            await sup.toolbox().run("a__read", {"ticks": 9}, on_progress=heard.append)
        await sup.ping()
    assert len(heard) == 2 and len(server.received("notifications/cancelled")) == 1


@pytest.mark.parametrize("notice", [True, False])
async def test_each_agent_that_used_the_old_process_is_told_of_a_restart_once(
    notice, autojump_clock
):
    async def told(boxes):
        return ["was restarted" in (await box.run("a__read")).output for box in boxes]

    async with supervise(Server(restart={"notice": notice})) as sup:
        first, second = sup.toolbox(), sup.toolbox()
        assert await told([first, second]) == [False, False]
        await sup.restart("a")
        assert await told([first, second, first, sup.toolbox()]) == [notice, notice, False, False]


@pytest.mark.parametrize("is_async", [False, True])
async def test_approve_is_asked_before_every_call(is_async, autojump_clock):
    server, asked = Server(), []

    def approve(tool, arguments):
        asked.append((tool.name, arguments))
        return tool.read_only

    async def approve_slowly(tool, arguments):
        await trio.sleep(600)  # the user's time is not the call's
        return approve(tool, arguments)

    async with supervise(server) as sup:
        box = sup.toolbox(approve=approve_slowly if is_async else approve, servers_as_tools=True)
        assert (await box.run("a__read", '{"x": 1}')).ok
        refusals = [await box.run("a__write"), await box.run("mcpsup_stop_server")]
    assert asked == [("a__read", {"x": 1}), ("a__write", {}), ("mcpsup_stop_server", {})]
    assert all(isinstance(one.error, Declined) and "not approved" in one.output for one in refusals)
    assert server.calls("write") == []


async def test_an_approve_that_fails_is_a_no_and_only_the_host_hears_why(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        outcome = await sup.toolbox(approve=lambda tool, arguments: {}["secret"]).run("a__read")
        await trio.testing.wait_all_tasks_blocked()
        [warning] = sup.seen(Warned)
    assert isinstance(outcome.error, Declined) and server.calls("read") == []
    assert "secret" in warning.message and "secret" not in outcome.output


@pytest.mark.parametrize("given", ['{"x": 1e400}', '{"x": [NaN]}', {"x": {"y": float("-inf")}}])
async def test_a_number_that_json_cannot_hold_is_not_sent_as_null(given, autojump_clock):
    async with supervise(server := Server()) as sup:
        outcome = await sup.toolbox().run("a__write", given)
        with pytest.raises(TypeError, match="the number nan"):
            await sup.call_tool("a__write", {"x": (1.5, float("nan"))})
    assert not outcome.ok and "cannot be written as JSON: the number" in outcome.output
    assert not server.calls("write")
