"""With `restart.overlap`, a replacement takes over only once it is ready."""

import pytest
import trio

from mcpsup import CallFailed, State, StateChanged, Warned
from tests.support.eras import BothEras
from tests.support.memory import (
    MODERN,
    Numbered,
    after,
    config_of,
    names,
    outcome,
    pid_of,
    supervise,
    together,
    tool,
)
from tests.support.sessions import LEGACY, connect, share

OVERLAP = {"restart": {"overlap": True}}
NEW = OVERLAP | {"args": ["new"]}


class Versions(Numbered):
    """A process with the argument "bad" does not start. `args` has each process's arguments."""

    def __init__(self, **settings):
        super().__init__(**OVERLAP | settings)
        self.args = []

    def __call__(self, config, receiver):
        self.args.append(config.args)
        self.failing_starts += "bad" in config.args
        return super().__call__(config, receiver)


async def keep_calling(sup, seconds):
    """The process of each call, all of which must be answered at once."""
    pids = []
    for _ in range(seconds * 4):
        with trio.fail_after(0.01):
            pids.append(await pid_of(sup))
        await trio.sleep(0.25)
    return pids


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("cause", ["reload", "restart", "memory"])
async def test_no_call_waits_and_running_calls_finish(cause, replicas, autojump_clock):
    async def replace():
        if cause == "memory":
            for process in server.processes:
                process.size = 2**30
        else:
            await (sup.restart("a") if cause == "restart" else sup.rewrite({"a": more | NEW}))

    more = {"replicas": replicas, "maxMemory": "100MB"}
    async with supervise(server := Versions(**more)) as sup:
        await trio.sleep(1)
        await keep_calling(sup, 1)
        server.start_delay = 3
        slow, _, pids = await together(pid_of(sup, sleep=8), replace(), keep_calling(sup, 10))
        assert slow <= replicas and pids[0] <= replicas and pids[-1] > replicas
        assert len(server.alive) == replicas and min(server.alive) > replicas
        assert sup.status()["a"].restarts == replicas


async def test_a_version_that_does_not_come_up_never_takes_over(autojump_clock):
    async with supervise(server := Versions()) as sup:
        await sup.rewrite({"a": OVERLAP | {"args": ["bad"], "denyTools": "put"}})
        assert set(await keep_calling(sup, 100)) == {1} and "a__put" not in await names(sup)
        assert "status 1" in sup.status()["a"].last_failure.cause and sup.status()["a"].is_outdated
        assert "goes on as it was" in sup.seen(Warned)[-1].message
        server.processes[0].exit()
        assert await pid_of(sup) == 3
        failure = await outcome(sup.restart("a"))
        assert isinstance(failure, CallFailed) and "its replacement could not start" in str(failure)
        assert await pid_of(sup) == 3
        await sup.rewrite({"a": NEW})
        assert await pid_of(sup) == 5
        assert (sup.status()["a"].last_failure, sup.status()["a"].is_outdated) == (None, False)
        assert server.args == [(), ("bad",), (), ("bad",), ("new",)]


async def test_a_failed_setup_is_a_version_that_does_not_come_up(autojump_clock):
    async with supervise(server := Versions(afterStart="put")) as sup:
        server.on["tools/call"] = lambda process, request: (
            process.usual(request)
            if process.pid == 1
            else process.usual({**request, "method": "no"})
        )
        assert isinstance(await outcome(sup.restart("a")), CallFailed)
        assert (await pid_of(sup), server.alive) == (1, [1])


async def test_the_tools_change_only_at_the_takeover(autojump_clock):
    async def listing(process, request):
        return {"tools": [*server.tools, tool(f"v{process.pid}")]}

    server = Versions(afterStart={"tool": "put", "arguments": {"sleep": 5}})
    server.on["tools/list"] = listing
    async with supervise(server, startupWait=60) as sup, trio.open_nursery() as nursery:
        nursery.start_soon(sup.restart, "a")
        await trio.sleep(4)
        assert {"a__v1", "a__v2"} & {*await names(sup)} == {"a__v1"}
        await trio.sleep(2)
        assert {"a__v1", "a__v2"} & {*await names(sup)} == {"a__v2"}


async def test_it_is_one_restart_to_callers_and_to_events(autojump_clock):
    async with supervise(Versions()) as sup:
        await pid_of(sup)
        before = len(sup.seen(StateChanged))

        async def restart_and_call():
            await sup.restart("a")
            return await sup.call_tool("a__write")

        old, new = await together(sup.call_tool("a__write", {"sleep": 5}), restart_and_call())
        later = await sup.call_tool("a__write")
        assert [one.restarted for one in (old, new, later)] == [False, True, False]
        changes = [(one.state, one.role) for one in sup.seen(StateChanged)[before:]]
        assert changes == [(State.RESTARTING, None), (State.READY, None)]


async def test_a_login_that_ends_on_the_old_process_is_repeated_on_the_new(autojump_clock):
    async with supervise(server := Versions(restoreTools="put")) as sup:
        await together(pid_of(sup, "a__put", sleep=5), sup.restart("a"))
        assert await pid_of(sup) == 2
        calls = [one for one in server.journal if one.get("method") == "tools/call"]
        assert [one["params"]["name"] for one in calls if one["pid"] == 2] == ["put", "write"]


async def test_waiting_calls_and_subscriptions_move_to_the_new_process(autojump_clock):
    server = Versions(maxConcurrency=1)
    server.resources = [{"uri": "x://1", "name": "x"}]
    async with connect(server) as peer:
        await peer.request("resources/subscribe", uri="x://1")
        await peer.start("tools/call", name="a__write", arguments={"sleep": 50})
        waiting = await peer.start("tools/call", name="a__write")
        await peer.gateway.commands.restart("a")
        assert (await peer.expect(id=waiting))["result"]["content"][0]["text"] == "2"
        assert server.process.touch("x://1")


@pytest.mark.parametrize("now", [False, True])
async def test_a_stop_ends_the_old_process_and_its_replacement(now, autojump_clock):
    async with supervise(server := Versions()) as sup:
        server.start_delay = 5
        call, *_ = await together(
            pid_of(sup, sleep=9), sup.restart("a"), sup.stop("a", now=now), apart=1
        )
        assert (isinstance(call, CallFailed), server.alive) == (now, [])


async def test_a_newer_edit_supersedes_the_replacement_that_is_starting(autojump_clock):
    async with supervise(server := Versions()) as sup:
        server.start_delay = 5
        await together(sup.rewrite({"a": NEW}), sup.rewrite({"a": OVERLAP}), apart=1)
        await trio.sleep(10)
        assert server.alive == [1]


async def test_a_crash_of_the_old_process_meanwhile_loses_no_waiting_call(autojump_clock):
    async with supervise(server := Versions()) as sup:
        server.start_delay = 5
        crash = after(0, server.processes[0].exit)
        *_, pid = await together(sup.rewrite({"a": NEW}), crash, pid_of(sup), apart=1)
        await trio.sleep(10)
        assert (pid, server.alive) == (2, [2])


async def test_a_replacement_for_memory_that_fails_waits_for_the_cooldown(autojump_clock):
    async with supervise(server := Versions(maxMemory="100MB")) as sup:
        await pid_of(sup)
        server.process.size, server.failing_starts = 2**30, 99
        await trio.sleep(50)
        assert (len(server.processes), server.alive) == (3, [1])


async def test_no_call_runs_in_a_project_that_has_been_left(tmp_path, autojump_clock):
    async with supervise(server := Versions()) as sup:
        server.start_delay, config = 5, config_of({"a": server}, {"a": OVERLAP})
        await sup._gateway.commands.reload(lambda old: (config, tmp_path), wait=False)
        assert await pid_of(sup) == 2


async def test_each_era_gets_its_replacement(autojump_clock):
    async with share(server := BothEras(**OVERLAP)) as join:
        peers = [await join(LEGACY), await join(MODERN)]
        before, server.start_delay = server.alive, 3
        await peers[0].gateway.commands.restart("a")
        with trio.fail_after(0.01):
            eras = [(await peer.call("a__read"))["content"][0]["text"] for peer in peers]
        await trio.sleep(1)
        assert eras == sorted(server.eras) == ["legacy", "modern"]
        assert set(before).isdisjoint(server.alive)


@pytest.mark.parametrize("revisions", [[LEGACY], [LEGACY, MODERN]])
async def test_no_legacy_client_waits_for_a_modern_servers_upgrade(revisions, autojump_clock):
    async with share(server := Versions(modern=True)) as join:
        peer, *_ = [await join(revision) for revision in revisions]
        await peer.call("a__read")
        server.start_delay, config = 3, config_of({"a": server}, {"a": NEW})
        await peer.gateway.commands.reload(lambda old: (config, None), wait=False)
        for _ in range(10):
            with trio.fail_after(0.01):
                await peer.call("a__read")
            await trio.sleep(1)
        assert [server.args[pid - 1] for pid in server.alive] == [("new",)]


async def test_a_process_that_outlives_a_bad_release_gets_no_call_under_old_roots(autojump_clock):
    async def ask_at_start(process, request):
        if process.pid not in roots:
            roots[process.pid] = None
            roots[process.pid] = (await process.ask("roots/list"))["result"]["roots"][0]["uri"]
        return await process.usual(request)

    roots, server = {}, Versions(on={"tools/list": ask_at_start})
    async with supervise(server, roots=["file:///old"]) as sup:
        await pid_of(sup)
        config = config_of({"a": server}, {"a": OVERLAP | {"args": ["bad"]}}, roots=["file:///old"])
        await sup._gateway.commands.reload(lambda old: (config, None))
        await sup._gateway.commands.set_roots([{"uri": "file:///new"}])
        assert roots[await pid_of(sup)] == "file:///new"
