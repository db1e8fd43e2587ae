"""A call's id in the events, and the calls that a crash names."""

from mcpsup import CallEnded, CallFailed, CallResent, CallStarted, ServerEnded
from tests.support.memory import Server, after, outcome, supervise, together, tool


async def test_a_calls_events_have_one_id_from_start_to_end(autojump_clock):
    async with supervise(Server()) as sup:
        await sup.call_tool("a__read", {"crash": 1})
        await outcome(sup.call_tool("unknown"))
    first, second = sup.seen(CallStarted)
    assert (first.server, first.target, first.level, second.server) == (
        "a",
        "a__read",
        "debug",
        None,
    )
    assert [one.call for one in sup.seen(CallEnded)] == [first.call, second.call]
    assert [one.call for one in sup.seen(CallResent)] == [first.call] != [second.call]


async def test_a_crash_names_the_calls_in_flight_and_tells_no_caller_of_them(autojump_clock):
    server = Server(tools=[tool("payroll"), tool("write")], restart={"policy": "never"})
    server.resources = [{"uri": "file:///private", "name": "private"}]
    server.on["resources/read"] = lambda process, request: after(60, dict)
    async with supervise(server) as sup:
        *errors, _ = await together(
            sup.call_tool("a__payroll", {"sleep": 60, "who": "private"}),
            sup.read_resource("file:///private"),
            sup.call_tool("a__write", {"sleep": 60}),
            after(0, server.kill),
            apart=1,
        )
        errors.append(await outcome(sup.call_tool("a__write")))
        failure = sup.status()["a"].last_failure
    assert [(one.method, one.tool, one.age) for one in failure.calls] == [
        ("tools/call", "payroll", 3),
        ("resources/read", None, 2),
        ("tools/call", "write", 1),
    ]
    assert [one.call for one in failure.calls] == [one.call for one in sup.seen(CallStarted)[:3]]
    [logged] = map(str, sup.seen(ServerEnded))
    assert "in flight: payroll (3 s), resources/read (2 s), write (1 s)" in logged
    assert "private" not in repr(failure)
    assert all(isinstance(one, CallFailed) and "payroll" not in str(one) for one in errors)


async def test_a_crash_names_at_most_twenty_calls(autojump_clock):
    async with supervise(server := Server(maxConcurrency=50)) as sup:
        slow = [sup.call_tool("a__write", {"sleep": 60}) for _ in range(30)]
        await together(*slow, after(1, server.kill), apart=0.01)
        named = [one.call for one in sup.status()["a"].last_failure.calls]
    assert named == [one.call for one in sup.seen(CallStarted)[:20]]


async def test_a_hang_names_the_call_that_had_timed_out(autojump_clock):
    async with supervise(Server(timeout=5)) as sup:
        await sup.call_tool("a__read")
        await outcome(sup.call_tool("a__write", {"block": 10_000}))
        await after(300, dict)
        failure = sup.status()["a"].last_failure
    assert "hung" in failure.cause and [one.tool for one in failure.calls] == ["write"]
