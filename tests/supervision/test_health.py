import pytest
import trio

from mcpsup import ProbeMissed
from tests.support.memory import Server, ignore, outcome, refuse, supervise, together

# With the defaults: 15 s of silence, then two probes of 10 s.
VERDICT = 35
EARLY_VERDICT = 20.5  # the probes begin when a call has been unread for 0.5 s


async def test_a_frozen_server_is_replaced_and_its_unread_call_goes_on(modern, autojump_clock):
    server = Server(modern=modern)
    async with supervise(server) as sup:
        server.process.frozen = True
        assert (await sup.call_tool("a__write")).text == "write"
        assert trio.current_time() == EARLY_VERDICT
        assert "it hung" in sup.status()["a"].last_failure.cause
    assert server.processes[0].stopped_gently is False
    probe = "server/discover" if modern else "ping"
    assert [event.method for event in sup.seen(ProbeMissed)] == [probe, "tools/list"]


async def test_an_idle_server_is_probed_once_an_interval_and_a_talking_one_never(autojump_clock):
    idle, talking = Server(), Server()
    async with supervise({"idle": idle, "talking": talking}) as sup:
        await sup.call_tool("talking__read", {"ticks": 100})
    assert [probe["time"] for probe in idle.received("ping")] == [15, 30, 45, 60, 75, 90]
    assert not talking.received("ping")


async def test_an_idle_supervisor_wakes_only_for_probes(autojump_clock):
    class Steps(trio.abc.Instrument):
        def before_task_step(self, task):
            times.add(trio.current_time())

    times = set()
    async with supervise(Server()):
        await trio.sleep(1)
        trio.lowlevel.add_instrument(instrument := Steps())
        await trio.sleep(49)
        trio.lowlevel.remove_instrument(instrument)
    assert times == {15, 30, 45, 50}


@pytest.mark.parametrize("reaction", [refuse(-32601), refuse(-32603), ignore])
@pytest.mark.parametrize("failures", [1, 2, 4])
async def test_a_server_that_dislikes_ping_is_left_alone(reaction, failures, autojump_clock):
    server = Server(on={"ping": reaction}, health={"failures": failures})
    async with supervise(server):
        await trio.sleep(1000)
    assert server.received("ping") and len(server.processes) == 1


async def test_a_server_blocked_in_a_call_is_spared_and_not_pestered(autojump_clock):
    server = Server(timeout=1000)
    async with supervise(server) as sup:
        assert (await sup.call_tool("a__write", {"block": 900})).text == "write"
        await trio.sleep(1)
    assert len(server.processes) == 1 and len(server.received("ping")) == 1


async def test_a_busy_server_has_until_the_deadline_of_its_call(autojump_clock):
    server = Server(timeout=100)
    async with supervise(server) as sup:
        assert (await outcome(sup.call_tool("a__write", {"block": 9999}))).kind == "timeout"
        await trio.sleep(1)
    assert server.start_times == [0, 100]


async def test_later_calls_do_not_extend_the_life_of_a_hung_server(autojump_clock):
    server = Server(timeout=100)
    async with supervise(server) as sup:
        server.process.deaf = True
        await together(*(sup.call_tool("a__write") for _ in range(20)), apart=20)
    assert server.start_times == [0, 100]


async def test_a_server_still_blocked_in_a_cancelled_call_is_spared(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        with trio.move_on_after(1):
            await sup.call_tool("a__write", {"block": 100})
        await trio.sleep(500)
    assert len(server.processes) == 1


async def test_a_call_that_is_cancelled_during_the_probes_still_excuses(autojump_clock):
    server = Server()
    async with supervise(server) as sup, trio.open_nursery() as nursery:
        nursery.start_soon(outcome, sup.call_tool("a__read", {"sleep": 9999}, timeout=40))
        await trio.sleep(1)
        with trio.move_on_after(20):
            await sup.call_tool("a__write", {"block": 100})
        await trio.sleep(500)
    assert len(server.processes) == 1


async def test_a_cancelled_call_is_no_excuse_once_the_server_has_moved_on(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        with trio.move_on_after(1):
            await sup.call_tool("a__write", {"sleep": 9999})
        await sup.call_tool("a__read")
        server.process.frozen = True
        await trio.sleep(100)
    assert server.start_times == [0, 1 + VERDICT]


async def test_a_call_that_blocks_a_server_while_its_ping_is_ignored_is_spared(autojump_clock):
    server = Server(on={"ping": ignore})
    async with supervise(server) as sup:
        await trio.sleep(20)
        assert (await sup.call_tool("a__write", {"block": 100})).text == "write"


async def test_a_probe_during_which_mcpsup_stood_still_is_void(autojump_clock):
    async def slow(process, request):
        await trio.sleep_until(135)
        return await process.usual(request)

    server = Server()
    async with supervise(server):
        server.on = {"ping": ignore, "tools/list": slow}
        await trio.sleep(30)
        autojump_clock.jump(100)
        await trio.sleep(20)
    assert len(server.processes) == 1


@pytest.mark.parametrize("idle", [0.2, 14.8, 100])
async def test_probing_begins_as_soon_as_a_call_sits_unread(idle, autojump_clock):
    server = Server(health={"interval": 1000})
    async with supervise(server) as sup:
        await sup.call_tool("a__read")
        await trio.sleep(idle)
        server.process.frozen = True
        await sup.call_tool("a__write")
        assert trio.current_time() - idle == pytest.approx(EARLY_VERDICT, abs=0.5)


async def test_a_call_that_waits_behind_a_running_one_brings_no_early_probe(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        await together(*(sup.call_tool("a__write", {"block": 5}) for _ in range(10)))
    assert not server.received("ping")


async def test_a_server_that_is_blocked_in_a_listing_is_not_probed_early(autojump_clock):
    async def blocking(process, request):
        process.delay(30)
        return await process.usual(request)

    server = Server()
    async with supervise(server) as sup:
        server.on["tools/list"] = blocking
        server.process.announce()
        await trio.sleep(1)
        await sup.call_tool("a__write")
    assert len(server.processes) == 1


async def test_a_stream_of_calls_wakes_the_health_monitor_only_now_and_then(autojump_clock):
    class Steps(trio.abc.Instrument):
        def before_task_step(self, task):
            steps.append(task.name)

    steps = []
    async with supervise(Server()) as sup:
        trio.lowlevel.add_instrument(instrument := Steps())
        for _ in range(200):
            await sup.call_tool("a__read", {"sleep": 0.01})
        trio.lowlevel.remove_instrument(instrument)
    assert 0 < sum(name.endswith("Worker._serve") for name in steps) <= 10
