import pytest
import trio

from mcpsup import EventsDropped, NotFound, StateChanged, Warned
from mcpsup.observe.streams import CAPACITY, Broadcast
from tests.support.memory import Server, ignore, names, outcome, refuse, supervise, together


async def test_a_stopped_servers_tools_leave_the_list_but_still_say_why(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        await sup.stop("a")
        await trio.sleep(1000)
        assert await names(sup) == [] and server.process.stopped_gently
        failure = await outcome(sup.call_tool("a__read"))
        assert failure.kind == "unavailable" and "stopped" in str(failure)
        await sup.start("a")
        assert "a__read" in await names(sup)
        states = [event.state for event in sup.seen(StateChanged)]
    assert states == ["starting", "ready", "stopping", "stopped", "starting", "ready"]


async def test_calls_wait_through_a_restart_by_hand(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        await sup.call_tool("a__read")
        server.start_delay = 3
        _, result = await together(sup.restart("a"), sup.call_tool("a__write"))
        status = sup.status()["a"]
    assert result.restarted and [call["pid"] for call in server.calls("write")] == [2]
    assert (status.restarts, status.last_failure, status.identity["version"]) == (1, None, "2")


async def test_a_stop_ends_a_backoff_and_the_calls_that_wait_in_it(autojump_clock):
    server = Server(restart={"backoff": 20})
    async with supervise(server) as sup:
        server.failing_starts = 1
        server.process.exit()
        failure, _ = await together(sup.call_tool("a__write"), sup.stop("a"), apart=1)
        await trio.sleep(100)
    assert failure.kind == "unavailable" and len(server.processes) == 2


async def test_racing_commands_end_in_the_last_ones_state(autojump_clock):
    server = Server()
    server.start_delay = 1
    async with supervise(server) as sup:
        commands = [sup.stop, sup.start, sup.restart, sup.stop, sup.stop, sup.restart, sup.start]
        await together(*(command("a") for command in commands))
        assert sup.status()["a"].state == "ready" and not sup.status()["a"].last_failure
        assert sum(process.stopped_gently is None for process in server.processes) == 1


async def test_before_stop_is_called_for_a_planned_stop_only_and_not_waited_for_long(
    autojump_clock,
):
    server = Server(beforeStop="write", denyTools=["write"])
    async with supervise(server) as sup:
        server.process.exit()
        await sup.call_tool("a__read")
        await sup.restart("a")
        server.on["tools/call"] = ignore
    assert [call["pid"] for call in server.calls("write")] == [2, 3]
    assert trio.current_time() == 10 and "beforeStop" in sup.seen(Warned)[0].message


async def test_a_disabled_server_is_never_started(autojump_clock):
    server = Server(enabled=False)
    async with supervise(server) as sup:
        assert "disabled" in str(await outcome(sup.start("a")))
        assert sup.status()["a"].state == "disabled"
    assert not server.processes


async def test_an_unknown_server_is_named(autojump_clock):
    async with supervise({"github": Server()}) as sup:
        for attempt in (sup.stop("githb"), sup.ping("githb"), sup.call_tool("x", server="githb")):
            with pytest.raises(NotFound, match='Did you mean "github"'):
                await attempt


async def test_ping_takes_an_error_as_life_and_silence_as_a_timeout(autojump_clock):
    refusing, silent = Server(on={"ping": refuse(-32601)}), Server(on={"ping": ignore})
    async with supervise({"r": refusing, "s": silent, "m": Server(modern=True)}) as sup:
        assert await sup.ping("r") == await sup.ping("m") == 0
        failure = await outcome(sup.ping())
        assert (failure.kind, failure.server) == ("timeout", "s")


async def test_wait_ready_says_who_is_late(autojump_clock):
    server = Server()
    server.start_delay = 30
    async with supervise(server) as sup:
        assert trio.current_time() == 8
        assert (await outcome(sup.wait_ready(timeout=1))).server == "a"
        await sup.wait_ready()
        assert sup.status()["a"].start_duration == pytest.approx(30)


async def test_a_reader_that_falls_behind_loses_the_oldest_events_and_is_told(autojump_clock):
    broadcast = Broadcast()
    stream = broadcast.subscribe("info")
    for number in range(CAPACITY + 5):
        broadcast.publish(Warned(server=None, message=str(number)))
    broadcast.close()
    dropped, *kept = [event async for event in stream]
    assert dropped == EventsDropped(count=5)
    assert [event.message for event in kept] == [str(n) for n in range(5, CAPACITY + 5)]
