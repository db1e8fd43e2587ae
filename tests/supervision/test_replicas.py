"""Replicas share a server's calls, and fail alone."""

import pytest
import trio

from mcpsup import ServerEnded, ServerError, State
from tests.support.eras import BothEras
from tests.support.memory import (
    MODERN,
    Numbered,
    after,
    config_of,
    outcome,
    pid_of,
    refuse,
    supervise,
    text,
    together,
)
from tests.support.sessions import LEGACY, connect, share


async def test_calls_run_side_by_side(autojump_clock):
    async with supervise(Numbered(replicas=4)) as sup:
        await trio.sleep(1)
        began = trio.current_time()
        pids = await together(*(pid_of(sup, block=1) for _ in range(8)))
        assert trio.current_time() - began == pytest.approx(2, abs=0.01)
        assert sorted(pids) == [1, 1, 2, 2, 3, 3, 4, 4]
        assert sorted(sup.status()["a"].replica_pids) == [1, 2, 3, 4]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_busy_replica_is_passed_over(is_cancelled, autojump_clock):
    async with supervise(server := Numbered(replicas=2)) as sup, trio.open_nursery() as nursery:
        await trio.sleep(1)
        nursery.start_soon(
            outcome, sup.call_tool("a__write", {"block": 5}, timeout=9 - 8.5 * is_cancelled)
        )
        await trio.sleep(1)
        [busy] = server.pids_of("tools/call")
        assert busy not in [await pid_of(sup) for _ in range(4)]


async def test_a_waiting_call_goes_to_the_first_replica_with_room(autojump_clock):
    async with supervise(Numbered(replicas=2, maxConcurrency=1)) as sup:
        await trio.sleep(1)
        slow, *quick = await together(*(pid_of(sup, sleep=time) for time in (50, 1, 1, 1, 1)))
        assert slow not in quick


async def test_a_crash_costs_only_that_processs_calls_under_the_usual_rules(autojump_clock):
    async with supervise(server := Numbered(replicas=2)) as sup:
        await trio.sleep(1)
        server.start_delay = 20
        calls = [pid_of(sup, f"a__{name}", sleep=2) for name in ("write", "write", "read", "read")]
        kill = after(1, lambda: server.processes[server.pids_of("tools/call")[0] - 1].exit())
        lost, spared, *reads, _ = await together(*calls, kill)
        assert lost.kind == "outcome_unknown" and reads == [spared, spared]
        assert sup.status()["a"].state is State.READY and trio.current_time() < 10
        await trio.sleep(30)
        assert sorted(server.alive) == [spared, 3] and len(server.calls("write")) == 2


async def test_a_read_that_kills_is_replayed_once_and_not_on_every_replica(autojump_clock):
    async with supervise(server := Numbered(replicas=4)) as sup:
        await trio.sleep(1)
        failure = await outcome(sup.call_tool("a__read", {"crash": 9}))
        assert failure.kind == "outcome_unknown" and len(server.calls("read")) == 2


async def test_the_calls_of_a_replica_that_is_given_up_go_to_the_others(autojump_clock):
    server = Numbered(replicas=2, maxConcurrency=1, restart="never")
    async with supervise(server) as sup:
        await trio.sleep(1)
        calls = [pid_of(sup, "a__read", sleep=2) for _ in range(4)]
        *pids, _ = await together(*calls, after(1, server.processes[0].exit))
        assert pids == [2] * 4
        server.processes[1].exit()
        await trio.sleep(1)
        assert sup.status()["a"].state is State.FAILED
        await sup.start("a")
        assert len(server.alive) == 2


async def test_replicas_may_crash_together(autojump_clock):
    async with supervise(server := Numbered(replicas=8)) as sup:
        await trio.sleep(1)
        crash = after(1, lambda: [process.exit() for process in server.processes])
        *pids, _ = await together(*(pid_of(sup, "a__read", sleep=2) for _ in range(8)), crash)
        assert min(pids) > 8
        causes = [one.failure.cause for one in sup.seen(ServerEnded)]
        assert causes == ["it exited with status 1"] * 8


async def test_bad_input_is_not_ill_health(autojump_clock):
    server = Numbered(replicas=2, on={"tools/call": refuse(-32602)})
    async with supervise(server) as sup:
        for _ in range(40):
            await trio.sleep(1)
            assert isinstance(await outcome(pid_of(sup)), ServerError)
        assert server.alive == [1, 2] and server.pids_of("tools/call").count(1) == 20


async def test_the_answer_to_a_question_goes_to_the_process_that_asked(autojump_clock):
    async def ask(process, request):
        if state := request["params"].get("requestState"):
            return text(state == str(process.pid))
        return {"resultType": "input_required", "requestState": str(process.pid)}

    server = Numbered(replicas=3, modern=True, on={"tools/call": ask})
    async with connect(server, MODERN) as peer:
        await trio.sleep(1)
        for state in [(await peer.call("a__write"))["requestState"] for _ in range(3)][::-1]:
            answer = await peer.request("tools/call", name="a__write", requestState=state)
            assert answer["result"]["content"][0]["text"] == "True"


async def test_a_setup_call_reaches_every_replica_before_any_later_call(autojump_clock):
    async with supervise(server := Numbered(replicas=3, restoreTools="put")) as sup:
        await trio.sleep(1)
        await pid_of(sup, "a__put", sleep=1)
        await together(*(pid_of(sup, sleep=5) for _ in range(6)))
        await trio.sleep(5)
        await together(*(pid_of(sup, sleep=5) for _ in range(3)))
        calls = [one for one in server.journal if one.get("method") == "tools/call"]
        for pid in (1, 2, 3):
            first, *later = [one["params"]["name"] for one in calls if one["pid"] == pid]
            assert (first, set(later)) == ("put", {"write"})


async def test_a_subscription_and_a_log_level_hold_on_every_replica(autojump_clock):
    server = Numbered(replicas=2)
    server.resources, server.capabilities["logging"] = [{"uri": "x://1", "name": "x"}], {}
    async with connect(server) as peer:
        await trio.sleep(1)
        await peer.request("resources/subscribe", uri="x://1")
        await peer.request("logging/setLevel", level="debug")
        server.processes[0].exit()
        await trio.sleep(1)
        assert all(process.touch("x://1") for process in server.processes[1:])
        assert set(server.pids_of("logging/setLevel")) >= {2, 3}
        await peer.request("resources/unsubscribe", uri="x://1")
        await trio.sleep(1)
        assert not any(process.touch("x://1") for process in server.processes[1:])


async def test_a_reload_changes_their_number_and_loses_no_call(autojump_clock):
    async with supervise(server := Numbered(replicas=1)) as sup:
        await sup.rewrite({"a": {"replicas": 3, "maxConcurrency": 1}})
        await trio.sleep(1)
        assert server.alive == [1, 2, 3]
        calls = [pid_of(sup, sleep=2) for _ in range(6)]
        *pids, _ = await together(*calls, sup.rewrite({"a": {"maxConcurrency": 1}}))
        assert sorted(pids) == [1, 1, 1, 1, 2, 3] and server.alive == [1]


async def test_no_waiting_call_runs_on_a_replica_that_is_about_to_be_relaunched(autojump_clock):
    settings = {"replicas": 2, "maxConcurrency": 1}
    async with supervise(Numbered(**settings)) as sup:
        await trio.sleep(1)
        calls = [pid_of(sup, sleep=2) for _ in range(4)]
        *pids, _ = await together(*calls, sup.rewrite({"a": settings | {"args": ["new"]}}))
        assert sorted(pids[:2]) == [1, 2] and set(pids[2:]) <= {3, 4}


async def test_they_stop_rest_and_wake_together(autojump_clock):
    async with supervise(server := Numbered(replicas=3, idleStop=60)) as sup:
        await trio.sleep(100)
        assert (sup.status()["a"].state, server.alive) == (State.IDLE, [])
        await pid_of(sup)
        await trio.sleep(1)
        assert len(server.alive) == 3
        await sup.stop("a")
        await sup.rewrite({"a": {"replicas": 4}})
        assert (sup.status()["a"].state, server.alive) == (State.STOPPED, [])


@pytest.mark.parametrize("revisions", [(LEGACY, MODERN), (MODERN, LEGACY)])
async def test_each_era_has_its_replicas(revisions, autojump_clock):
    async with share(server := BothEras(replicas=2)) as join:
        for revision in revisions:
            peer, era = await join(revision), "modern" if revision == MODERN else "legacy"
            for _ in range(4):
                assert (await peer.call("a__read"))["content"] == text(era)["content"]
                await trio.sleep(1)
        assert sorted(server.eras) == ["legacy", "legacy", "modern", "modern"]


async def test_a_replica_is_not_probed_while_it_catches_up_on_a_setup_call(autojump_clock):
    health = {"tool": "read", "interval": 2}
    async with supervise(server := Numbered(replicas=2, restoreTools="put", health=health)) as sup:
        await trio.sleep(1)
        first = await pid_of(sup, "a__put", sleep=10)
        await trio.sleep(9)
        calls = [one for one in server.journal if one.get("method") == "tools/call"]
        assert [one["params"]["name"] for one in calls if one["pid"] != first][-1] == "put"


async def test_a_broken_replica_that_is_given_up_hands_its_calls_over(autojump_clock):
    async def call(process, request):
        await trio.sleep(process.pid)
        return text("gone") | {"isError": True} if process.pid == 1 else text(process.pid)

    restart = {"policy": "never", "onError": "gone"}
    server = Numbered(replicas=2, maxConcurrency=1, restart=restart, on={"tools/call": call})
    async with supervise(server) as sup:
        await trio.sleep(1)
        results = await together(*(sup.call_tool("a__write") for _ in range(6)))
        assert sorted(one.text for one in results) == [*"22222", "gone"]


async def test_running_calls_finish_when_their_eras_replicas_are_given_up(autojump_clock):
    async with share(server := BothEras(replicas=2)) as join:
        peers = [await join(revision) for revision in (LEGACY, MODERN)]
        for peer in peers:
            await peer.call("a__read")
        await trio.sleep(1)
        slow = {"name": "a__write", "arguments": {"sleep": 5}}
        calls = [await peer.start("tools/call", **slow) for peer in peers]
        await trio.sleep(1)
        server.failing_starts = 99
        config = config_of({"a": server}, {"a": server.settings | {"args": ["new"]}})
        await peer.gateway.commands.reload(lambda old: (config, None), wait=False)
        for peer, id in zip(peers, calls, strict=True):
            assert not (await peer.expect(id=id))["result"].get("isError")


async def test_a_restart_fails_once_each_replica_has_been_given_up(autojump_clock):
    """They fail at different times, and so some are always on their next try."""
    restart = {"maxRestarts": 3, "cooldown": 1, "backoff": 1}
    async with supervise(server := Numbered(replicas=2, restart=restart)) as sup:
        await trio.sleep(1)
        busy = pid_of(sup, sleep=6)
        server.failing_starts, server.start_delay = 10**6, 2
        with trio.fail_after(60):
            _, failure = await together(busy, sup.restart("a"), apart=0.1)
        assert "status 1" in str(failure) and sup.status()["a"].state is State.FAILED
