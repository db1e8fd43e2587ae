"""Many clients of one server: nothing crosses, and what each asked for outlives a restart."""

from pathlib import Path

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from mcpsup import LogMessage, NotFound, ResourceUpdated
from tests.support.memory import META, MODERN, Server, asking, outcome, refuse, supervise, text
from tests.support.sessions import LEGACY, connect, share

TIMEOUT = 120
CAN_ELICIT = {"elicitation": {}}
both_eras = pytest.mark.parametrize("revision", [LEGACY, MODERN])


def chatty(modern):
    async def log(process, request):
        if not modern or META + "logLevel" in request["params"]["_meta"]:
            for level in ("debug", "warning", "error"):
                process.write(method="notifications/message", params={"level": level, "data": 1})
        return text("done")

    server = Server(modern=modern, on={"tools/call": log})
    server.capabilities["logging"] = {}
    return server


def levels(peer):
    heard, peer.heard = peer.notifications("message"), []
    return [message["level"] for message in heard]


async def watch(peer, uri):
    if peer.revision == LEGACY:
        await peer.request("resources/subscribe", uri=uri)
    else:
        await peer.start("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
        agreed = await peer.expect(method="notifications/subscriptions/acknowledged")
        assert agreed["params"]["notifications"] == {"resourceSubscriptions": [uri]}


async def test_clients_with_the_same_ids_and_tokens_share_one_handshake_and_nothing_else(
    autojump_clock,
):
    server = Server()
    async with share(server) as join:
        peers = {2: await join(), 5: await join()}
        for ticks, peer in peers.items():
            await peer.start(
                "tools/call", name="a__read", arguments={"ticks": ticks}, _meta={"progressToken": 1}
            )
        await peers[2].write(method="notifications/cancelled", params={"requestId": 2})
        await peers[5].expect(id=2)
        assert not peers[2].heard and len(peers[5].notifications("progress")) == 5
    assert len(server.received("initialize")) == 1


@both_eras
async def test_subscriptions_are_each_clients_own_and_outlive_a_restart(
    revision, modern, autojump_clock
):
    server = Server(modern=modern, protocol="modern" if modern else "legacy")
    async with share(server) as join:
        first, second, bystander = await join(revision), await join(revision), await join()
        await watch(first, "x://1")
        await watch(second, "x://1")
        first.session.close()
        await trio.sleep(1)
        assert server.process.touch("x://1")
        server.process.exit()
        await bystander.call("a__read")
        assert server.process.touch("x://1")
        await wait_all_tasks_blocked()
        assert [one["uri"] for one in second.notifications("resources/updated")] == ["x://1"] * 2
        assert not first.heard and not bystander.heard
        second.session.close()
        await trio.sleep(1)
        assert not server.process.touch("x://1")


async def test_a_refused_subscription_is_neither_acknowledged_nor_restored(autojump_clock):
    server = Server(on={"resources/subscribe": refuse(-32601)})
    async with connect(server, MODERN) as peer:
        await peer.start("subscriptions/listen", notifications={"resourceSubscriptions": ["x://1"]})
        agreed = await peer.expect(method="notifications/subscriptions/acknowledged")
        assert agreed["params"]["notifications"] == {}
        await peer.gateway.commands.restart("a", now=True)
    assert len(server.received("resources/subscribe")) == 1


async def test_each_client_gets_the_log_level_that_it_asked_for(modern, autojump_clock):
    server = chatty(modern)
    async with share(server) as join:
        terse, modern_peer = await join(), await join(MODERN)
        await terse.request("logging/setLevel", level="error")
        server.process.exit()
        await terse.call("a__read")
        assert levels(terse) == ["error"]
        await trio.sleep(TIMEOUT)
        await modern_peer.call("a__read")
        assert levels(modern_peer) == []
        await modern_peer.request("tools/call", name="a__read", _meta={META + "logLevel": "info"})
        assert levels(modern_peer) == ["warning", "error"]
        assert levels(terse) == []
    told = [(one["pid"], one["params"]["level"]) for one in server.received("logging/setLevel")]
    assert told[-2:] == ([] if modern else [(2, "error"), (2, "info")])


async def test_a_question_that_two_clients_could_have_caused_is_refused(autojump_clock):
    server = Server()
    async with share(server) as join:
        peers = [await join(capabilities=CAN_ELICIT) for _ in range(2)]
        assert "error" in await server.process.ask("elicitation/create"), (
            "nor is it anyone's without a call"
        )
        for peer in peers:
            await peer.start("tools/call", name="a__write", arguments={"sleep": 9})
        await trio.sleep(1)
        assert "error" in await server.process.ask("elicitation/create")
        assert not any(peer.heard for peer in peers)


@both_eras
async def test_a_shared_server_gets_roots_from_the_config_only(revision, modern, autojump_clock):
    async with share(
        Server(modern=modern, on=asking("roots/list")), roots=["file:///ours"]
    ) as join:
        peer = await join(revision, capabilities={"roots": {}})
        assert "file:///ours" in (await peer.call("a__read"))["content"][0]["text"]


async def test_a_sole_clients_roots_and_their_changes_reach_a_server_that_waits_for_them(
    autojump_clock,
):
    async def list_after_roots(process, request):
        await process.ask("roots/list")
        return await process.usual(request)

    server = Server(on={"tools/list": list_after_roots})
    async with connect(server, capabilities={"roots": {"listChanged": True}}) as peer:
        question = await peer.expect(method="roots/list")
        await peer.write(id=question["id"], result={"roots": []})
        assert (await peer.request("tools/list"))["result"]["tools"] and trio.current_time() == 0
        await peer.write(method="notifications/roots/list_changed")
        await trio.sleep(1)
    assert server.received("notifications/roots/list_changed")


async def test_a_url_question_needs_that_mode_and_its_end_reaches_the_client_that_was_asked(
    nursery, autojump_clock
):
    server, visit = Server(), {"mode": "url", "url": "https://example.com", "elicitationId": "v"}
    async with share(server) as join:
        forms, able = (
            await join(capabilities=CAN_ELICIT),
            await join(capabilities={"elicitation": {"url": {}}}),
        )
        await forms.start("tools/call", name="a__write", arguments={"sleep": 2})
        await trio.sleep(1)
        assert "url elicitation" in str(await server.process.ask("elicitation/create", visit))
        await forms.expect(id=2)
        forms.session.close()
        await able.start("tools/call", name="a__write", arguments={"sleep": 2})
        await trio.sleep(1)
        nursery.start_soon(server.process.ask, "elicitation/create", visit)
        assert (await able.expect(method="elicitation/create"))["params"] == visit
        server.process.write(
            method="notifications/elicitation/complete", params={"elicitationId": "v"}
        )
        await wait_all_tasks_blocked()
        assert able.notifications("elicitation/complete") and not forms.heard


@both_eras
async def test_completion_is_routed_by_prompt_or_template(revision, modern, autojump_clock):
    server = Server(modern=modern)
    server.resource_templates = [{"uriTemplate": "t://{id}", "name": "t"}]
    without = Server(on={"completion/complete": refuse(-32601)})

    async def complete(**ref):
        reply = await peer.request(
            "completion/complete", ref=ref, argument={"name": "x", "value": ""}
        )
        return reply["result"]["completion"]["values"]

    async with connect({"b": without, "a": server}, revision) as peer:
        assert await complete(type="ref/prompt", name="a__greet") == [
            str({"type": "ref/prompt", "name": "greet"})
        ]
        assert "t://{id}" in str(await complete(type="ref/resource", uri="t://{id}"))
        assert await complete(type="ref/prompt", name="b__greet") == []


async def test_a_stateful_server_has_a_process_for_each_client_until_it_goes(autojump_clock):
    server = Server(stateful=True)
    async with share(server) as join:
        first, second, nameless = (
            await join(),
            await join(MODERN),
            await join(MODERN, anonymous=True),
        )
        for peer in (first, second, first):
            await peer.call("a__read")
        assert [call["pid"] for call in server.calls("read")] == [2, 3, 2]
        assert "no identity" in str(await nameless.call("a__read"))
        first.session.close()
        await trio.sleep(1)
        assert [process.stopped_gently for process in server.processes] == [None, True, None]


async def test_a_stateful_servers_status_counts_its_clients_processes(autojump_clock):
    async with share(Server(stateful=True)) as join:
        peer = await join()
        await peer.call("a__read", crash=1)
        await trio.sleep(1)
        status = peer.gateway.servers.status()["a"]
        peer.session.close()
        await trio.sleep(1)
        assert peer.gateway.servers.status()["a"].restarts == 1
    assert (status.pid, status.client_pids, status.restarts) == (1, (3,), 1)
    assert status.last_failure.exit_status == 1


async def test_a_stateful_server_replays_nothing_and_says_once_that_its_state_is_lost(
    autojump_clock,
):
    async with share(Server(stateful=True)) as join:
        peer = await join()
        results = [await peer.call("a__read", crash=1) for _ in range(3)]
    failures = [result.get("_meta", {}).get("mcpsup/failure", {}).get("kind") for result in results]
    assert failures == ["outcome_unknown", "state_lost", None] and len(results[2]["content"]) == 1


async def test_the_library_subscribes_logs_completes_and_sets_roots(modern, autojump_clock):
    server = chatty(modern)
    async with supervise(server, roots=[]) as sup:
        await sup.subscribe("x://1")
        await sup.set_log_level("error")
        await sup.restart("a")
        await sup.call_tool("a__read")
        server.process.touch("x://1")
        await wait_all_tasks_blocked()
        assert sup.seen(ResourceUpdated) == [ResourceUpdated(server="a", uri="x://1")]
        assert sup.seen(LogMessage) == [
            LogMessage(server="a", severity="error", logger=None, data=1)
        ]
        await sup.unsubscribe("x://1")
        assert "greet" in (await sup.complete("who", prompt="a__greet")).values[0]
        assert not server.process.touch("x://1")
        await sup.set_roots(["/new"])
        server.on = asking("roots/list")
        assert Path("/new").absolute().as_uri() in (await sup.call_tool("a__read")).text
    assert len(server.received("notifications/roots/list_changed")) == (not modern)


async def test_a_cancelled_calls_question_does_not_go_to_another_client(autojump_clock):
    server = Server()
    async with share(server) as join:
        first, second = await join(capabilities=CAN_ELICIT), await join(capabilities=CAN_ELICIT)
        id = await first.start("tools/call", name="a__write", arguments={"sleep": 60})
        await trio.sleep(1)
        await first.write(method="notifications/cancelled", params={"requestId": id})
        await second.call("a__read")
        await second.start("tools/call", name="a__write", arguments={"sleep": 60})
        await trio.sleep(1)
        with trio.fail_after(1):
            assert "error" in await server.process.ask("elicitation/create")


async def test_a_client_that_left_at_its_question_keeps_nobody_from_being_asked(autojump_clock):
    async with share(Server(on=asking("elicitation/create"))) as join:
        for _ in range(2):
            peer = await join(capabilities=CAN_ELICIT)
            id = await peer.start("tools/call", name="a__write")
            await peer.expect(method="elicitation/create")
            await peer.write(method="notifications/cancelled", params={"requestId": id})
            await peer.expect(method="notifications/cancelled")
            peer.session.close()


async def test_a_closed_session_starts_no_process(autojump_clock):
    server = Server(stateful=True)
    async with share(server) as join:
        peer = await join()
        peer.session.close()
        assert "error" in await peer.request("tools/call", name="a__write")
    assert len(server.processes) == 1


async def test_a_failed_subscribe_does_not_end_an_earlier_one(autojump_clock):
    async with supervise(server := Server()) as sup:
        await sup.subscribe("notes://a")
        server.on["resources/subscribe"] = refuse(-32603)
        await outcome(sup.subscribe("notes://a"))
        await trio.sleep(1)
        assert server.process.touch("notes://a")


async def test_a_timed_out_calls_question_does_not_go_to_another_client(autojump_clock):
    async with share(server := Server(timeout=10)) as join:
        first, second = await join(capabilities=CAN_ELICIT), await join(capabilities=CAN_ELICIT)
        await first.call("a__write", sleep=60)
        await second.start("tools/call", name="a__write", arguments={"sleep": 60})
        await trio.sleep(1)
        with trio.fail_after(1):
            assert "error" in await server.process.ask("elicitation/create")


async def test_the_queued_calls_of_a_client_that_leaves_are_never_sent(autojump_clock):
    async with share(server := Server(maxConcurrency=1)) as join:
        peer = await join()
        for _ in range(5):
            await peer.start("tools/call", name="a__write", arguments={"sleep": 60})
        await trio.sleep(1)
        peer.session.close()
        await trio.sleep(1)
    assert len(server.calls("write")) == 1


@pytest.mark.parametrize(
    ("subscribed", "is_told"),
    [("x://a", True), ("x://a/", True), ("x://a/b", True), ("x://a/bc", False), ("x://", True)],
)
async def test_an_update_reaches_the_subscriptions_above_it(subscribed, is_told, autojump_clock):
    async with supervise(server := Server()) as sup:
        await sup.subscribe(subscribed)
        server.process.write(method="notifications/resources/updated", params={"uri": "x://a/b#c"})
        await trio.sleep(1)
        assert bool(sup.seen(ResourceUpdated)) == is_told


async def test_a_subscription_is_not_guessed_for_a_server_of_other_schemes(autojump_clock):
    listing, off = Server(), Server(disabled=True)
    listing.resources = [{"uri": "mine://1", "name": "one"}]
    async with supervise({"a": listing, "b": off}) as sup:
        await sup.subscribe("mine://unlisted")
        with pytest.raises(NotFound):
            await sup.subscribe("theirs://1")


async def test_a_question_outlives_the_unrelated_call_that_carries_it(nursery, autojump_clock):
    async def ask():
        answers.append(await server.process.ask("elicitation/create", {"message": "Who?"}))

    server, answers = Server(), []
    async with connect(server, MODERN, capabilities=CAN_ELICIT) as peer:
        await peer.start("tools/call", name="a__write", arguments={"sleep": 9})
        brief = await peer.start("tools/call", name="a__read", arguments={"sleep": 2})
        await trio.sleep(1)
        nursery.start_soon(ask)
        parked = (await peer.expect(id=brief))["result"]
        await trio.sleep(3)
        responses = {key: {"action": "decline"} for key in parked["inputRequests"]}
        rounds = {"requestState": parked["requestState"], "inputResponses": responses}
        again = await peer.request("tools/call", name="a__read", arguments={"sleep": 2}, **rounds)
        await trio.sleep(1)
    assert again["result"]["content"] and answers[0]["result"] == {"action": "decline"}


async def test_an_unsubscribe_does_not_overtake_its_subscribe(autojump_clock):
    server, slow = Server(), Server()
    server.resources, slow.start_delay = [{"uri": "x://1", "name": "one"}], 20
    async with connect({"a": server, "slow": slow}, startupWait=1) as peer:
        await peer.start("tools/call", name="slow__read")
        await trio.sleep(1)
        await peer.start("resources/subscribe", uri="x://1")
        await peer.start("resources/unsubscribe", uri="x://1")
        await trio.sleep(1)
        assert server.process.watched == {"x://1": False}
