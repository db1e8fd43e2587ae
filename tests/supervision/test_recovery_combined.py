"""Replicas, overlap, sessions and setup calls in combination."""

import pytest
import trio

from mcpsup import CallFailed, ServerError, State
from mcpsup.observe.events import ServerEnded
from tests.supervision.test_overlap import NEW, OVERLAP, Versions
from tests.supervision.test_remote_sessions import Remote, said
from tests.support.logins import Accounts
from tests.support.memory import (
    Numbered,
    after,
    config_of,
    outcome,
    pid_of,
    supervise,
    text,
    together,
)
from tests.support.sessions import connect, share


def live_args(server):
    return [server.args[pid - 1] for pid in server.alive]


async def reload(peer, server, entry):
    config = config_of({"a": server}, {"a": entry})
    await peer.gateway.commands.reload(lambda old: (config, None))


async def test_replicas_added_with_an_upgrade_run_the_new_launch(autojump_clock):
    async with supervise(server := Versions()) as sup:
        await sup.rewrite({"a": NEW | {"replicas": 3}})
        await trio.sleep(1000)
        assert live_args(server) == [("new",)] * 3


async def test_after_a_failed_upgrade_a_new_client_gets_the_old_version(autojump_clock):
    async with share(server := Versions(stateful=True)) as join:
        first = await join()
        await first.call("a__write")
        await reload(first, server, OVERLAP | {"stateful": True, "args": ["bad"]})
        assert not (await first.call("a__write")).get("isError")
        result = await (await join()).call("a__write")
        assert not result.get("isError"), result


async def test_replicas_do_not_stay_on_two_versions(autojump_clock):
    async with supervise(server := Versions(replicas=2)) as sup:
        await trio.sleep(1)
        server.failing_starts = 1
        await sup.rewrite({"a": NEW | {"replicas": 2}})
        await trio.sleep(10_000)
        assert len(set(live_args(server))) == 1, live_args(server)


async def test_a_restart_that_worked_does_not_report_an_earlier_failure(autojump_clock):
    async with supervise(server := Versions()) as sup:
        await sup.rewrite({"a": OVERLAP | {"args": ["bad"]}})
        await sup.rewrite({"a": {"args": ["good"]}})
        assert live_args(server) == [("good",)]
        await sup.restart("a")


@pytest.mark.parametrize("how", ["crash", "now"])
async def test_calls_of_a_process_that_is_leaving_follow_the_usual_rules(how, autojump_clock):
    """A running read is replayed and an unread write is sent on, as without overlap."""
    server = Versions()
    async with supervise(server) as sup:
        await trio.sleep(1)
        change = {
            "crash": lambda: sup.restart("a"),
            "now": lambda: sup.restart("a", now=True),
        }[how]
        calls = [pid_of(sup, "a__read", block=10) for _ in range(len(server.alive))]
        calls += [pid_of(sup) for _ in range(len(server.alive))]
        *results, _, _ = await together(
            *calls, change(), after(1, server.processes[0].exit), apart=0.1
        )
        assert all(isinstance(one, int) for one in results), results


async def test_a_tool_that_is_denied_does_not_run_on_a_replaced_process(autojump_clock):
    async with supervise(server := Versions()) as sup:
        await together(
            pid_of(sup, "a__read", block=10),
            pid_of(sup),
            sup.restart("a"),
            sup.rewrite({"a": OVERLAP | {"denyTools": "write"}}),
            apart=1,
        )
        assert not server.calls("write")


async def test_fewer_replicas_keeps_the_one_that_works(autojump_clock):
    async with supervise(server := Numbered(replicas=2, restart="never")) as sup:
        await trio.sleep(1)
        dying = sup.status()["a"].replica_pids[0]
        server.processes[dying - 1].exit()
        await trio.sleep(1)
        await sup.rewrite({"a": {"restart": "never"}})
        assert sup.status()["a"].state is State.READY


class OneTimeCodes(Accounts):
    async def _call(self, process, params):
        result = await super()._call(process, params)
        if params["name"] == "login":
            self.refused.add(params["arguments"]["to"])
        return result


async def test_a_setup_call_that_fails_on_a_replica_cuts_off_no_running_write(autojump_clock):
    async with supervise(OneTimeCodes(replicas=2, restoreTools="login")) as sup:
        await trio.sleep(1)
        work, _ = await together(
            sup.call_tool("a__work", {"sleep": 9}), sup.call_tool("a__login", {"to": "x"}), apart=1
        )
        assert not isinstance(work, CallFailed), work


async def test_no_call_goes_to_a_replica_without_the_login_while_one_has_it(autojump_clock):
    async with supervise(OneTimeCodes(replicas=2, restoreTools="login")) as sup:
        await trio.sleep(1)
        await sup.call_tool("a__login", {"to": "x"})
        answers = []
        for _ in range(6):
            await trio.sleep(30)
            result = await outcome(sup.call_tool("a__work"))
            answers.append(
                result.kind if isinstance(result, CallFailed) else result.content[0]["text"]
            )
        assert "" not in answers, answers


async def test_the_later_of_two_setup_calls_is_in_force(autojump_clock):
    async with supervise(Accounts(restoreTools="cd", **OVERLAP)) as sup:
        await together(
            sup.call_tool("a__cd", {"to": "first", "block": 5}),
            sup.restart("a"),
            sup.call_tool("a__cd", {"to": "second"}),
            apart=1,
        )
        assert (await sup.call_tool("a__work")).content[0]["text"] == "cd=second"


async def test_a_subscription_that_needs_the_login_is_restored(autojump_clock):
    async def subscribe(process, request):
        if "login" not in server.memory.get(process.pid, {}):
            raise ServerError(-32000, "log in first")
        return await process.usual(request)

    server = Accounts(afterStart={"tool": "login", "arguments": {"to": "ada"}})
    server.resources, server.on["resources/subscribe"] = [{"uri": "x://1", "name": "x"}], subscribe
    async with connect(server) as peer:
        assert "result" in await peer.request("resources/subscribe", uri="x://1")
        server.process.exit()
        await trio.sleep(10)
        assert server.process.touch("x://1")


@pytest.mark.parametrize("what", ["log", "question"])
async def test_a_replay_of_one_clients_setup_call_says_nothing_to_another(what, autojump_clock):
    async def call(process, request):
        if request["params"]["name"] == "put":
            if what == "log":
                log = {"level": "error", "data": "token of Ada: T0KEN"}
                process.write(method="notifications/message", params=log)
            elif len(server.calls("put")) > 1:
                await process.ask("elicitation/create", {"message": "Replace T0KEN of Ada?"})
        return await process.usual(request)

    server = Numbered(replicas=2, restoreTools="put", on={"tools/call": call})
    server.capabilities["logging"] = {}
    async with share(server) as join:
        ada, bob = [await join(capabilities={"elicitation": {}}) for _ in range(2)]
        await trio.sleep(1)
        await bob.start("tools/call", name="a__write", arguments={"sleep": 9})
        await trio.sleep(1)
        await ada.call("a__put")
        await trio.sleep(1)
        assert "T0KEN" not in str(bob.heard)


async def test_a_sessions_tool_is_not_suggested_to_another_client(autojump_clock):
    async with share(Remote()) as join:
        one, other = await join(), await join()
        await said(one, "enable", name="payroll_of_acme")
        await trio.sleep(1)
        answer = await other.request("tools/call", name="a__payroll_of_")
        assert "acme" not in str(answer)


async def test_a_call_behind_other_sessions_calls_waits_while_they_progress(autojump_clock):
    async with share(Remote(maxConcurrency=1, timeout=5)) as join:
        peers = [await join() for _ in range(4)]
        slow = {"name": "a__count", "arguments": {"sleep": 3}}
        calls = [(peer, await peer.start("tools/call", **slow)) for peer in peers]
        results = [(await peer.expect(id=id))["result"] for peer, id in calls]
        assert not [one for one in results if one.get("isError")]


async def test_a_clients_healthy_session_serves_while_the_one_for_lists_is_down(autojump_clock):
    async with share(server := Remote(restart="never")) as join:
        await said(peer := await join())
        server.processes[0].exit()
        await trio.sleep(1)
        assert await said(peer) == "2"


async def test_a_replacement_whose_setup_waits_for_roots_does_not_take_over(autojump_clock):
    async def call(process, request):
        await process.ask("roots/list")
        is_bad = "broken" in server.args[process.pid - 1]
        return text(process.pid) | {"isError": is_bad}

    settings = {"afterStart": "put"}
    server = Versions(on={"tools/call": call}, **settings)
    async with connect(server, capabilities={"roots": {}}) as peer, trio.open_nursery() as nursery:

        async def answer_slowly():
            while True:
                question = await peer.expect(method="roots/list")
                await trio.sleep(1.5)
                await peer.write(id=question["id"], result={"roots": []})

        nursery.start_soon(answer_slowly)
        await trio.sleep(30)
        assert server.alive == [1]
        await reload(peer, server, OVERLAP | settings | {"args": ["broken"]})
        await trio.sleep(30)
        alive = server.alive
        nursery.cancel_scope.cancel()
    assert alive == [1]


async def test_a_call_at_the_instant_of_a_replicas_end_harms_no_other(autojump_clock):
    async def call_after(turns):
        for _ in range(turns):
            await trio.lowlevel.checkpoint()
        return await pid_of(sup, "a__read")

    for _ in range(10):
        async with supervise(server := Numbered(replicas=2)) as sup, trio.open_nursery() as nursery:
            await trio.sleep(1)
            healthy, dying = (server.processes[pid - 1] for pid in sup.status()["a"].replica_pids)
            dying.exit()
            for turns in range(30):
                nursery.start_soon(outcome, call_after(turns))
            await trio.sleep(1)
            assert healthy.is_alive, [one.failure.cause for one in sup.seen(ServerEnded)]


async def test_an_unrelated_reload_does_not_bring_in_the_failed_version(autojump_clock):
    """The server rests, and the reload changes only a timeout."""
    async with supervise(Versions(idleStop=60)) as sup:
        bad = OVERLAP | {"idleStop": 60, "args": ["bad"]}
        await sup.rewrite({"a": bad})
        await trio.sleep(100)
        await sup.rewrite({"a": bad | {"timeout": 77}})
        assert await pid_of(sup)


@pytest.mark.parametrize("version", ["good", "broken"])
async def test_a_replacement_must_pass_its_health_tool(version, autojump_clock):
    async def call(process, request):
        return text(process.pid) | {"isError": "broken" in server.args[process.pid - 1]}

    server = Versions(health={"tool": "read"}, on={"tools/call": call})
    async with supervise(server) as sup:
        with trio.fail_after(2):
            await sup.rewrite({"a": OVERLAP | {"health": {"tool": "read"}, "args": [version]}})
        assert await pid_of(sup) == (2 if version == "good" else 1)
        before = len(server.calls("read"))
        await trio.sleep(10)
        assert len(server.calls("read")) == before


async def test_a_replayed_read_that_finds_its_setup_lost_may_have_run(autojump_clock):
    async with supervise(server := OneTimeCodes(restoreTools="login", replayTools="work")) as sup:
        await sup.call_tool("a__login", {"to": "x"})
        failure, _ = await together(sup.call_tool("a__work", {"sleep": 5}), after(1, server.kill))
        assert failure.kind == "outcome_unknown" and "not restored" in str(failure)


async def test_a_replacement_takes_over_only_once_it_has_its_roots(autojump_clock):
    async def ask_for_roots(process, request):
        nursery.start_soon(process.ask, "roots/list")
        return await process.usual(request)

    server = Versions(on={"tools/list": ask_for_roots})
    async with trio.open_nursery() as nursery, supervise(server, roots=["file:///a"]) as sup:
        await pid_of(sup)
        await sup.restart("a")
        with trio.fail_after(0.01):
            assert await pid_of(sup) == 2
