import itertools

import trio

from mcpsup import Warned
from tests.support.memory import Server, supervise, together


def slow(**settings):
    server = Server(standby=True, **settings)
    server.start_delay = 5
    return server


async def test_a_standby_takes_over_at_once_and_is_replaced(modern, autojump_clock):
    async with supervise(server := slow(modern=modern)) as sup:
        await sup.subscribe("notes://a")
        for pid in (1, 2, 3):
            await trio.sleep(7)
            assert server.alive == [pid, pid + 1] and sup.status()["a"].standby_pid == pid + 1
            server.processes[pid - 1].exit()
            began = trio.current_time()
            assert (await sup.call_tool("a__write")).restarted
            assert trio.current_time() == began and server.calls("write")[-1]["pid"] == pid + 1
            assert server.processes[pid].touch("notes://a")
    assert not server.alive


async def test_a_standby_is_watched_and_its_troubles_reach_no_caller(autojump_clock):
    async with supervise(server := slow()) as sup:
        await trio.sleep(10)
        server.process.frozen, server.failing_starts = True, 4
        assert (await sup.call_tool("a__write", {"sleep": 100})).text == "write"
        assert server.alive == [1, 7] and sup.status()["a"].restarts == 0
        assert "hung" in sup.seen(Warned)[0].message
    gaps = [after - before for before, after in itertools.pairwise(server.start_times[2:])]
    assert gaps == sorted(set(gaps))


async def test_a_standby_does_not_outlive_its_reason(autojump_clock):
    async with supervise(server := slow()) as sup:
        for change, alive in [
            (lambda: sup.restart("a"), [3, 4]),  # the program may have been edited
            (lambda: sup.rewrite({"a": {"standby": True, "args": ["new"]}}), [5, 6]),
            (lambda: sup.rewrite({"a": {"args": ["new"]}}), [5]),
            (lambda: sup.rewrite({"a": {"args": ["new"], "standby": True}}), [5, 7]),
            (lambda: sup.stop("a"), []),
        ]:
            await trio.sleep(10)
            await change()
            await trio.sleep(10)
            assert server.alive == alive


async def test_a_leaking_server_is_restarted_between_calls(autojump_clock):
    async with supervise(server := Server(maxMemory="100MB")) as sup:
        await sup.call_tool("a__write")
        server.process.size = 200e6
        calls = sup.call_tool("a__write", {"sleep": 30}), sup.call_tool("a__write")
        assert [one.restarted for one in await together(*calls, apart=5)] == [False, True]
        assert "200 MB" in sup.status()["a"].last_failure.cause
        server.process.exit()
        await trio.sleep(1)
        server.process.size = 200e6  # too large before any call
        await trio.sleep(30)
        assert server.alive == [3]
