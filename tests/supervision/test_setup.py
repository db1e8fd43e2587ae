"""A restart brings back the same server, or says what it could not."""

import pytest
import trio

from mcpsup import (
    Event,
    LogMessage,
    ServerEnded,
    ServerError,
    State,
    Warned,
    check_server,
    open_supervisor,
    testing,
)
from mcpsup.supervision.catalog_store import file_of
from mcpsup.supervision.setup import setup_log
from tests.supervision.test_roots import HAS_ROOTS, Files
from tests.support.logins import Accounts, AccountsOfBothEras
from tests.support.memory import (
    MODERN,
    Server,
    asking,
    config_of,
    ignore,
    names,
    outcome,
    refuse,
    supervise,
    text,
    together,
    tool,
)
from tests.support.sessions import LEGACY, connect, share

LOGIN = {"tool": "login", "arguments": {"to": "hunter2"}}
SETUP = ["login", "cd"]


def said(result):
    return result["content"][0]["text"]


async def crash(sup, server):
    server.kill()


async def restart(sup, server):
    await sup.restart("a")


async def stop_and_start(sup, server):
    await sup.stop("a")
    await sup.start("a")


async def relaunch(sup, server):
    await sup.rewrite({"a": server.settings | {"args": ["--new"]}})


async def rest(sup, server):
    await trio.sleep(100)


@pytest.mark.parametrize(
    ("replace", "settings"),
    [
        (crash, {}),
        (restart, {}),
        (stop_and_start, {}),
        (relaunch, {}),
        (rest, {"idleStop": 50}),
        (rest, {"idleStop": 50, "start": "lazy"}),
        (crash, {"standby": True}),
        (crash, {"stateful": True}),
    ],
)
async def test_every_process_is_set_up_before_its_first_call(
    replace, settings, modern, autojump_clock
):
    server = Accounts(modern=modern, afterStart=[LOGIN], restoreTools=["cd"], **settings)
    async with supervise(server) as sup:
        await sup.call_tool("a__cd", {"to": "here"})
        await trio.sleep(1)
        await replace(sup, server)
        result = await sup.call_tool("a__work")
        assert (result.restarted, result.restored) == (True, ("login", "cd"))
        assert server.ran(1) == ["login hunter2", "cd here"]
        assert server.ran(2) == ["login hunter2", "cd here", "work"]
        assert not server.ran(3)  # a standby


async def test_a_lost_session_is_set_up_again(remote):
    async with open_supervisor(remote.config(restoreTools="write"), strict=True) as sup:
        await sup.call_tool("a__write", {"text": "in"})
        remote.sessions.clear()
        assert (await sup.call_tool("a__read")).restored == ("write",)
    calls = [one.message["params"]["name"] for one in remote.seen("tools/call")]
    assert calls == ["write", "read", "write", "read"]  # the first read found the session gone


async def test_the_latest_successful_calls_are_restored_in_the_order_made(autojump_clock):
    async with supervise(server := Accounts(restoreTools=["log*", "a__cd"])) as sup:
        server.refused.add("wrong")
        await sup.call_tool("a__login", {"to": "old"})
        slow = sup.call_tool("a__cd", {"to": "here", "sleep": 5})
        await together(slow, sup.call_tool("a__login", {"to": "new"}))
        await sup.call_tool("a__login", {"to": "wrong"})
        await outcome(sup.call_tool("a__login", {"to": "late", "sleep": 500}))
        assert len(server.ran(1)) == 5
        server.kill()
        await sup.call_tool("a__work")
        assert server.ran(2) == ["cd here", "login new", "work"]


async def test_a_caller_cannot_change_what_was_remembered(autojump_clock):
    async with supervise(server := Accounts(restoreTools=SETUP)) as sup:
        await sup.call_tool("a__login", {"to": "ada", "more": (more := ["one"])})
        more.append("two")
        await sup.restart("a")
        assert server.calls("login")[-1]["params"]["arguments"]["more"] == ["one"]


async def test_setup_follows_roots_log_level_and_subscriptions(autojump_clock):
    async def note_root(process, request):
        roots.append(process.root)
        return text("")

    roots, server = [], Files(afterStart="write", on={"tools/call": note_root})
    server.capabilities |= {"logging": {}, "resources": {"subscribe": True}}
    async with supervise(server, roots=["file:///one"]) as sup:
        await sup.subscribe("notes://a")
        await sup.set_log_level("debug")
        await sup.restart("a")
    methods = [one.get("method") for one in server.journal if one["pid"] == 2]
    assert {"logging/setLevel", "resources/subscribe"} < set(methods[: methods.index("tools/call")])
    assert roots == ["file:///one"] * 2


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
@pytest.mark.parametrize("asks", ["at its start", "in a call", "in a round"])
async def test_a_setup_that_needs_the_hosts_roots_gets_them(revision, asks, autojump_clock):
    if asks == "at its start":
        server = Files(afterStart="write")
    else:
        server = Server(afterStart="write", modern=asks == "in a round", on=asking("roots/list"))
    roots = {"roots": [{"uri": "file:///host"}]}
    async with connect(server, revision, capabilities=HAS_ROOTS) as peer:
        await peer.request("tools/list")
        assert trio.current_time() < 3
        if revision == MODERN:
            await trio.sleep(300)
            result = await peer.call("a__read")
            while "inputRequests" in result:
                answers = dict.fromkeys(result["inputRequests"], roots)
                again = {"requestState": result["requestState"], "inputResponses": answers}
                result = (await peer.request("tools/call", name="a__read", arguments={}, **again))[
                    "result"
                ]
        else:
            id = await peer.start("tools/call", name="a__read", arguments={})
            for _ in range(1 if asks == "at its start" else 2):
                await peer.write(id=(await peer.expect(method="roots/list"))["id"], result=roots)
            result = (await peer.expect(id=id, method=None))["result"]
        assert "file:///host" in said(result) and len(server.processes) == 1
        assert server.received("tools/call")[0]["params"]["name"] == "write"


async def die(process, request):
    process.exit()


FAULTS = {
    "reported an error: [redacted] is not accepted": {},
    "failed: [redacted]? (error -32000)": {"tools/call": refuse(-32000, "hunter2?")},
    "asked a question": asking("elicitation/create"),
    "gave no answer in 60 s": {"tools/call": ignore},
    "during the setup call": {"tools/call": die},
}


@pytest.mark.parametrize("cause", FAULTS)
async def test_no_call_runs_on_a_process_whose_setup_failed(cause, modern, autojump_clock):
    server = Accounts(afterStart=LOGIN, modern=modern, on=FAULTS[cause], timeout=1000)
    server.refused.add("hunter2")
    async with supervise(server, wait=False, on_elicit=lambda _: {"action": "accept"}) as sup:
        failure = await outcome(sup.call_tool("work", server="a"))
        assert failure.kind == "unavailable" and cause in str(failure) and '"login"' in str(failure)
        assert sup.status()["a"].state is State.FAILED and sup.status()["a"].last_failure.remedy
        assert not server.calls("work") and "hunter2" not in repr(sup.seen(Event))


async def test_progress_renews_a_setup_calls_time_and_a_slow_one_keeps_its_own(autojump_clock):
    first = {"tool": "cd", "arguments": {"ticks": 20}}
    server = Accounts(afterStart=first, restoreTools="login", connectTimeout=5)
    async with supervise(server) as sup:
        await sup.call_tool("a__login", {"to": "ada", "block": 30})
        server.kill()
        assert "login=ada" in (await sup.call_tool("a__work")).text
        assert len(server.processes) == 2


async def test_a_fault_that_passes_loses_nothing(autojump_clock):
    async with supervise(server := Accounts(restoreTools=SETUP)) as sup:
        await sup.call_tool("a__login", {"to": "ada"})
        for _ in range(3):
            await trio.sleep(100)
            server.refused.add("ada")
            server.kill()
            await trio.sleep(0.4)
            server.refused.clear()
            assert (await sup.call_tool("a__work")).text == "login=ada"


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("is_fatal", [False, True])
async def test_a_call_that_cannot_succeed_again_is_given_up_openly(
    stateful, is_fatal, autojump_clock
):
    async def die_of_it(process, request):
        if request["params"]["arguments"].get("to") == "123456":
            process.exit()
        return await process.usual(request)

    async with supervise(server := Accounts(restoreTools=SETUP, stateful=stateful)) as sup:
        await sup.call_tool("a__login", {"to": "123456"})
        await sup.call_tool("a__cd", {"to": "here"})
        server.refused.add("123456")
        server.on = {"tools/call": die_of_it} if is_fatal else {}
        server.kill()
        for refusal in await together(*(sup.call_tool("a__work") for _ in range(3))):
            assert refusal.kind == "state_lost" and '"login"' in str(refusal)
        assert not server.calls("work") and len(server.calls("login")) == 1 + 3
        assert "given up" in sup.seen(ServerEnded)[-1].failure.remedy
        assert "123456" not in repr(sup.seen(Event))
        assert (await sup.call_tool("a__work")).text == "cd=here"
        await sup.call_tool("a__login", {"to": "654321"})
        await sup.restart("a")
        result = await sup.call_tool("a__work")
        assert (result.text, result.not_restored) == ("cd=here login=654321", ())


async def test_each_client_hears_of_a_loss_unless_it_is_mended(autojump_clock):
    async with share(server := Accounts(restoreTools=SETUP)) as join:
        peers = [await join() for _ in range(3)]
        for peer in peers:
            await peer.call("a__login", to="code")
        server.refused.add("code")
        server.kill()
        await trio.sleep(10)
        for peer in peers[:2]:
            assert "was not restored" in said(await peer.call("a__work"))
        assert not (await (await join(MODERN, anonymous=True)).call("a__work")).get("isError")
        await peers[2].call("a__login", to="fresh")
        assert said(await peers[2].call("a__work")) == "login=fresh"


async def test_the_notice_names_tools_and_no_arguments(autojump_clock):
    async with connect(server := Accounts(restoreTools=SETUP)) as peer:
        await peer.call("a__login", to="hunter2")
        server.kill()
        notice = (await peer.call("a__work"))["content"][-1]["text"]
        assert 'setup was restored: "login".' in notice and "hunter2" not in notice
        assert len((await peer.call("a__work"))["content"]) == 1


async def test_a_stateful_client_gets_back_its_own_setup_only(autojump_clock):
    async with share(server := Accounts(restoreTools=SETUP, stateful=True)) as join:
        ada, bob, eve = await join(), await join(), await join()
        await ada.call("a__login", to="ada")
        await bob.call("a__login", to="bob")
        await eve.call("a__work")
        for process in list(server.processes):
            process.exit()
        assert said(await ada.call("a__work")) == "login=ada"
        assert said(await bob.call("a__work")) == "login=bob"
        assert "its state is gone" in said(await eve.call("a__work"))
        assert said(await eve.call("a__work")) == ""


async def test_a_stateful_server_that_was_removed_has_lost_what_it_remembered(autojump_clock):
    async with supervise(
        server := Accounts(afterStart=LOGIN, restoreTools="cd", stateful=True)
    ) as sup:
        await sup.call_tool("a__cd", {"to": "here"})
        await sup.rewrite({})
        await sup.rewrite({"a": server.settings})
        assert (await outcome(sup.call_tool("a__work"))).kind == "state_lost"


@pytest.mark.parametrize("rule", [{"denyTools": ["a__login"]}, {"allowTools": ["cd", "work"]}])
async def test_a_tool_that_is_now_denied_is_not_called_again(rule, autojump_clock):
    async with supervise(server := Accounts(restoreTools=SETUP)) as sup:
        await sup.call_tool("a__login", {"to": "ada"})
        await sup.call_tool("a__cd", {"to": "here"})
        await sup.rewrite({"a": server.settings | rule})
        server.kill()
        result = await sup.call_tool("a__work")
        assert (result.restored, result.not_restored) == (("cd",), ("login",))
        assert server.ran(2) == ["cd here", "work"]


async def test_a_reload_changes_what_is_set_up(autojump_clock):
    async with supervise(server := Accounts(afterStart=LOGIN)) as sup:
        await sup.rewrite({"a": server.settings | {"restoreTools": "cd"}})
        await sup.call_tool("a__cd", {"to": "here"})
        other = {"tool": "login", "arguments": {"to": "bob"}}
        await sup.rewrite({"a": server.settings | {"afterStart": other}})
        assert (await sup.call_tool("a__work")).text == "cd=here login=bob"
        await sup.rewrite({"a": server.settings | {"restoreTools": []}})
        server.kill()
        assert (await sup.call_tool("a__work")).text == "login=bob"


async def test_a_password_does_not_follow_a_name_to_another_host(autojump_clock):
    server = Accounts(restoreTools=SETUP, command="", url="http://127.0.0.1:1/mcp")
    async with supervise(server) as sup:
        await sup.call_tool("a__login", {"to": "ada"})
        await sup.rewrite({"a": server.settings | {"url": "http://127.0.0.1:2/mcp"}})
        result = await sup.call_tool("a__work")
        assert (result.text, result.not_restored) == ("", ("login",))


async def test_tools_that_need_the_login_stay_listed_through_a_restart(autojump_clock):
    async def listing(process, request):
        is_in = server.memory.get(process.pid)
        return {"tools": server.tools if is_in else [tool("login")]}

    async def log_in(process, request):
        result = await process.usual(request)
        process.announce()
        return result

    on = {"tools/list": listing, "tools/call": log_in}
    async with supervise(server := Accounts(restoreTools=SETUP, denyTools="x", on=on)) as sup:
        await sup.call_tool("a__login", {"to": "ada", "sleep": 3})
        await trio.sleep(1)
        await sup.call_tool("a__cd", {"to": "here"})
        server.kill()
        await trio.sleep(1)
        assert "a__work" in await names(sup)
        assert (await sup.call_tool("a__work")).text == "cd=here login=ada"


# Several processes that share one log.


async def both_eras(join):
    peers = await join(LEGACY), await join(MODERN)
    for peer in peers:
        await peer.call("a__work")
    return peers


async def test_a_setup_call_goes_to_every_process_before_any_later_call(autojump_clock):
    async with share(server := AccountsOfBothEras(restoreTools=SETUP)) as join:
        old = await join(LEGACY)
        await old.call("a__cd", to="here")
        new = await join(MODERN)
        assert said(await new.call("a__work")) == "cd=here"
        await new.call("a__login", to="ada", sleep=5)
        assert said(await old.call("a__work")) == "cd=here login=ada"
        assert list(map(server.ran, server.alive)) == [
            ["cd here", "login ada", "work"],
            ["cd here", "work", "login ada"],
        ]


@pytest.mark.parametrize("second", SETUP)
@pytest.mark.parametrize("sleeps", [(1, 1), (1, 5), (5, 1)])
async def test_concurrent_setup_calls_leave_all_in_one_state(second, sleeps, autojump_clock):
    async with share(server := AccountsOfBothEras(restoreTools=SETUP)) as join:
        old, new = peers = await both_eras(join)
        await together(
            old.call("a__login", to="ada", sleep=sleeps[0]),
            new.call(f"a__{second}", to="bob", sleep=sleeps[1]),
        )
        assert len({said(await peer.call("a__work")) for peer in peers}) == 1
        length = 2 if second == "login" else 3
        one, other = map(server.ran, server.alive)
        assert one[-length:] == other[-length:]


async def test_a_process_that_cannot_catch_up_is_ended(autojump_clock):
    async with share(server := AccountsOfBothEras(restoreTools=SETUP)) as join:
        old, new = await both_eras(join)
        first, second = server.alive

        async def refuse_on_second(process, request):
            if process.pid == second:
                raise ServerError(-32000, "no")
            return await process.usual(request)

        server.on = {"tools/call": refuse_on_second}
        await old.call("a__login", to="ada")
        assert said(await new.call("a__work")) == "login=ada"
        assert server.alive == [first, second + 1] and server.ran(second) == ["work", "login ada"]


async def test_a_process_that_is_busy_catching_up_is_not_hung(autojump_clock):
    async with share(server := AccountsOfBothEras(restoreTools=SETUP)) as join:
        old, new = await both_eras(join)
        alive = server.alive
        await old.call("a__login", to="ada", block=100)
        assert said(await new.call("a__work")) == "login=ada" and server.alive == alive


# Arguments may be passwords.


async def test_what_a_server_prints_or_logs_of_them_is_masked(tmp_path, autojump_clock):
    async def chatter(process, request):
        line = f"got {request['params']['arguments']}"
        process.receiver.on_output("stderr", line)
        if process.pid > 1:
            process.write(method="notifications/message", params={"level": "error", "data": line})
        return await process.usual(request)

    server = Accounts(restoreTools=SETUP, on={"tools/call": chatter})
    async with supervise(server) as sup:
        await sup.set_log_level("debug")
        await sup.call_tool("a__login", {"to": "ada", "deep": [{"pin": 90210, "word": "hunter2"}]})
        await sup.restart("a")
        await trio.sleep(1)
        seen = repr(sup.seen(Event))
        assert "[redacted]" in sup.seen(LogMessage)[0].data and seen.count("got {") == 3
        assert "hunter2" not in seen and "90210" not in seen


async def test_the_audit_log_has_neither_them_nor_their_echo(tmp_path):
    audit = {"path": str(path := tmp_path / "audit"), "arguments": True, "outputChars": 99}
    async with supervise(Accounts(restoreTools="login"), auditLog=audit) as sup:
        await sup.call_tool("a__cd", {"to": "here"})
        await sup.call_tool("a__login", {"to": "hunter2"})
        await outcome(sup.call_tool("a__logn", {"to": "hunter2"}))
    written = path.read_text()
    assert '"here"' in written and "a__login" in written and "hunter2" not in written


async def test_what_is_remembered_is_bounded_and_a_loss_is_told(monkeypatch, autojump_clock):
    monkeypatch.setattr(setup_log, "MAX_BYTES", 100)
    async with supervise(server := Accounts(restoreTools=SETUP)) as sup:
        await sup.call_tool("a__cd", {"to": "here"})
        await sup.call_tool("a__login", {"to": "small"})
        await sup.call_tool("a__login", {"to": "large" * 20})
        assert "large" in (await sup.call_tool("a__work")).text
        server.kill()
        assert "too large" in str(await outcome(sup.call_tool("a__work")))
        assert server.ran(2) == ["cd here"]


async def test_wrong_names_and_patterns_are_reported(autojump_clock):
    server = Accounts(afterStart="logn", restoreTools=["cd", "open*"], health={"tool": "wrk"})
    async with supervise(server) as sup:
        assert [one.message for one in sup.seen(Warned)] == [
            'restoreTools: "open*" matches no tool.',
            'afterStart: the server lists no tool "logn". Did you mean "login"?',
            'health.tool: the server lists no tool "wrk". Did you mean "work"?',
        ]


def test_a_changed_after_start_is_another_launch_with_the_same_saved_catalog():
    one, other = (
        config_of({"a": Server()}, {"a": entry}).servers["a"]
        for entry in ({}, {"afterStart": LOGIN})
    )
    assert one.launch != other.launch and file_of(one) == file_of(other)
    assert "hunter2" not in repr((other, other.launch))


@pytest.mark.parametrize("tool", ["work", "login"])
async def test_check_calls_the_health_tool(tool):
    server = Accounts(health={"tool": {"tool": tool, "arguments": {"to": tool}}})
    server.refused.add("login")
    report = await check_server(testing.config({"a": server}))
    assert report.ok == (tool == "work")
    assert report.ok or 'the health.tool call "login"' in report.status.last_failure.cause
