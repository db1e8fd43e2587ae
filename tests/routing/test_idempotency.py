"""Tool calls with the same idempotency key run once, and all get that outcome."""

import asyncio

import pytest
import trio
from msgspec import Raw

from mcpsup import (
    CallEnded,
    Declined,
    NotFound,
    ServerHung,
    aio,
    sync,
    testing,
)
from mcpsup.routing.idempotency import store
from mcpsup.routing.idempotency.digests import digest
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client
from tests.support.memory import (
    MODERN,
    Server,
    answer,
    asking,
    ignore,
    outcome,
    refuse,
    supervise,
    text,
    together,
)
from tests.support.sessions import LEGACY, Peer, connect, share
from tests.support.tasks import EXTENSION, TaskServer

KEY = "mcpsup/idempotencyKey"
CAN_ANSWER = {"elicitation": {}}
ACCEPT = {"action": "accept"}
ERAS = pytest.mark.parametrize("revision", [LEGACY, MODERN])


def write(sup, key="k", timeout=None, **arguments):
    return outcome(sup.call_tool("a__write", arguments, timeout=timeout, idempotency_key=key))


def keyed(key="k", tool="a__write", **arguments):
    return {"name": tool, "arguments": arguments, "_meta": {KEY: key}}


async def send(peer, params, **more):
    return await peer.request("tools/call", **params, **more)


async def send_twice(peer, params):
    ids = [await peer.start("tools/call", **params) for _ in range(2)]
    return [await peer.expect(id=id) for id in ids]


async def send_and_leave(peer, params, **more):
    await peer.start("tools/call", **params, **more)
    await trio.sleep(1)
    peer.session.close()


def said(response):
    return response["result"]["content"][0]["text"]


def runs(server):
    return len(server.received("tools/call"))


def counting(**settings):
    """A server whose every answer is another."""

    async def handler(process, request):
        number, arguments = runs(server), request["params"].get("arguments", {})
        await trio.sleep(arguments.get("sleep", 0))
        return text(f"run {number}" + " " * arguments.get("size", 0))

    return (server := Server(on={"tools/call": handler}, **settings))


async def test_a_repeated_key_gets_the_stored_result(autojump_clock):
    async with supervise(server := counting()) as sup:
        results = [await write(sup, key) for key in ("k", "k", "other", None, None, "k")]
    assert [one.text[-1] for one in results] == list("112341")
    assert server.calls("write")[0]["params"]["_meta"][KEY] == "k"


async def test_a_repeated_key_joins_the_running_call_with_its_progress(autojump_clock):
    steps = []
    async with supervise(server := Server(timeout=2)) as sup:
        again = sup.call_tool(
            "write", {"ticks": 5}, server="a", idempotency_key="k", on_progress=steps.append
        )
        results = await together(write(sup, ticks=5), again, apart=1.5)
    assert [one.text for one in results] == ["write"] * 2
    assert ([one.progress for one in steps], runs(server)) == ([1, 2, 3, 4], 1)


@pytest.mark.parametrize("sleep", [0, 5], ids=["stored", "running"])
@pytest.mark.parametrize(("tool", "n"), [("a__write", 2), ("a__put", 1), ("b__write", 1)])
async def test_a_key_is_refused_with_another_tool_or_other_arguments(
    sleep, tool, n, autojump_clock
):
    async with supervise(servers := {"a": Server(), "b": Server()}) as sup:
        other = sup.call_tool(tool, {"n": n, "sleep": sleep}, idempotency_key="k")
        first, second = await together(write(sup, n=1, sleep=sleep), other, apart=1)
    assert (first.text, second.code) == ("write", -32602)
    assert "another tool or other arguments" in second.message
    assert sum(map(runs, servers.values())) == 1


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (b'{"a": 1, "b": {"c": 2, "d": 3}}', b'{"b":{"d":3,"c":2},"a":1}', True),
        (b'["\\u00e9", 1.0, 1.50, 1e2]', '["é", 1, 1.5, 100]'.encode(), True),
        (b"[1, 2]", b"[2, 1]", False),
        (b"1", b"true", False),
        (b"1.5", b'"1.5"', False),
        (b"0.10000000000000000000001", b"0.10000000000000000000002", False),
        (b"1e400", b"1e401", False),
        (b"1e99999999999999999999999", b"2e99999999999999999999999", False),
    ],
)
def test_arguments_are_compared_as_json_values(one, other, is_same):
    assert (digest(Raw(one)) == digest(Raw(other))) == is_same


@pytest.mark.parametrize("key", ["", "x" * 257, 7, True, {"a": 1}, ["k"]], ids=lambda k: str(k)[:9])
async def test_a_malformed_key_is_refused(key, autojump_clock):
    async with connect(server := Server()) as peer:
        error = (await send(peer, keyed(key)))["error"]
    async with supervise(server) as sup:
        assert isinstance(await write(sup, key), ValueError)
        assert not (await sup.toolbox().run("a__write", meta={KEY: key})).ok
    assert (error["code"], runs(server)) == (-32602, 0)
    assert "1 to 256 characters" in error["message"]


async def test_null_is_no_key_and_other_methods_have_none(autojump_clock):
    async with connect(server := Server()) as peer:
        for _ in range(2):
            await send(peer, keyed(None))
            await peer.request("prompts/get", name="a__greet", _meta={KEY: "k"})
    assert runs(server) == len(server.received("prompts/get")) == 2


async def test_a_failure_that_may_have_run_is_stored(autojump_clock):
    async with supervise(server := Server()) as sup:
        first, again = [await write(sup, crash=1) for _ in range(2)]
    assert (again.kind, str(again), runs(server)) == ("outcome_unknown", str(first), 1)


async def test_a_servers_error_is_stored(autojump_clock):
    async with supervise(server := Server(on={"tools/call": refuse(5, "no", [1])})) as sup:
        errors = [await write(sup) for _ in range(2)]
    assert [one.args for one in errors] == [(5, "no", [1])] * 2
    assert runs(server) == 1


async def test_a_call_that_did_not_run_frees_its_key(autojump_clock):
    async with supervise(server := Server()) as sup:
        await sup.stop("a")
        assert (await write(sup, n=1)).kind == "unavailable"
        await sup.start("a")
        assert (await write(sup, n=2)).text == "write"
        await sup.stop("a")
        assert (await write(sup, n=2)).text == "write"
    assert runs(server) == 1


@pytest.mark.parametrize(
    "handler",
    [refuse(-32042), answer(text("no") | {"_meta": {"mcpsup/failure": {"mayHaveRun": False}}})],
    ids=["a URL must be visited", "another mcpsup"],
)
async def test_a_servers_word_that_the_call_did_not_run_frees_its_key(handler, autojump_clock):
    async with supervise(server := Server(on={"tools/call": handler})) as sup:
        await write(sup)
        server.on = {}
        assert (await write(sup)).text == "write"


async def test_a_call_that_is_given_up_before_it_was_sent_is_never_sent(autojump_clock):
    async with supervise(server := Server(maxConcurrency=1)) as sup:

        async def give_up():
            with trio.move_on_after(1):
                await write(sup)

        await together(write(sup, None, sleep=5), give_up())
        await trio.sleep(10)
    assert runs(server) == 1


async def test_a_retry_that_times_out_in_the_queue_is_told_whether_the_call_may_yet_run(
    autojump_clock,
):
    async with supervise(server := Server(maxConcurrency=1)) as sup:
        calls = write(sup, None, sleep=5), write(sup), write(sup, timeout=1)
        _, first, retry = await together(*calls)
    assert (first.text, retry.may_have_run, runs(server)) == ("write", True, 2)


@pytest.mark.parametrize("pause", [0, 60], ids=["joins", "comes later"])
@pytest.mark.parametrize("how", ["cancel", "own timeout", "server's timeout"])
async def test_a_retry_collects_the_answer_that_its_caller_gave_up_on(how, pause, autojump_clock):
    async with supervise(server := counting(timeout=8 if how == "server's timeout" else 99)) as sup:
        with trio.move_on_after(1 if how == "cancel" else 99):
            failure = await write(sup, timeout=1 if how == "own timeout" else None, sleep=12)
            assert failure.kind == "timeout" and "same idempotency key" in failure.message
        await trio.sleep(pause)
        assert (await write(sup, sleep=12)).text == "run 1"
    assert not server.received("notifications/cancelled")


async def test_each_retry_has_its_own_deadline_and_the_call_ends_at_max_timeout(autojump_clock):
    server = Server(on={"tools/call": ignore}, timeout=4, maxTimeout=10)
    async with supervise(server) as sup:
        began, ends = trio.current_time(), []
        for _ in range(4):
            ends.append(((failure := await write(sup)).kind, round(trio.current_time() - began)))
        await trio.sleep(1)
    assert ends == [("timeout", 4), ("timeout", 8), ("timeout", 10), ("timeout", 10)]
    assert '"maxTimeout"' in failure.message
    assert runs(server) == len(server.received("notifications/cancelled")) == 1


async def test_a_call_that_goes_on_does_not_hide_a_hang(autojump_clock):
    async with supervise(server := Server(timeout=5)) as sup:
        await write(sup, sleep=9999)
        server.freeze()
        await trio.sleep(60)
        assert sup.seen(ServerHung)
        assert (await write(sup, sleep=9999)).kind == "outcome_unknown"


@pytest.mark.parametrize(("sleep", "kind"), [(8, None), (9999, "timeout")])
async def test_a_restart_waits_for_a_call_that_goes_on_but_not_for_long(
    sleep, kind, autojump_clock
):
    async with supervise(server := Server(timeout=5)) as sup:
        await write(sup, sleep=sleep)
        with trio.fail_after(11):
            await sup.restart("a")
        assert getattr(await write(sup, sleep=sleep), "kind", None) == kind
    assert runs(server) == 1


@ERAS
@pytest.mark.parametrize("anonymous", [False, True])
async def test_a_retry_joins_from_a_new_connection(revision, anonymous, autojump_clock):
    async with share(server := counting()) as join:
        await send_and_leave(await join(revision), keyed(sleep=5))
        for _ in range(2):
            retry = await join(MODERN if anonymous else LEGACY, anonymous=anonymous)
            assert said(await send(retry, keyed(sleep=5))) == "run 1"
    assert runs(server) == 1


async def test_each_client_of_a_stateful_server_has_its_own_keys(autojump_clock):
    async with share(counting(stateful=True)) as join:
        one, other = await join(), await join()
        answers = [said(await send(peer, keyed())) for peer in (one, other, one, other)]
    assert answers == ["run 1", "run 2"] * 2


async def test_a_key_shows_nothing_of_a_server_that_the_client_may_not_use(autojump_clock):
    async with connect({"a": counting(), "b": counting()}) as peer, trio.open_nursery() as nursery:
        await send(peer, keyed())
        confined, view = Peer(LEGACY, {}), View(peer.gateway, only=frozenset("b"))
        confined.session = Session(view, Client(), confined.take, nursery)
        await confined.greet()
        assert "Unknown tool" in (await send(confined, keyed()))["error"]["message"]
        assert said(await send(confined, keyed(tool="b__write"))) == "run 1"
        assert said(await send(peer, keyed())) == "run 1"


async def test_a_stored_result_is_not_given_while_its_tool_is_denied(autojump_clock):
    async with supervise(server := Server()) as sup:
        await write(sup)
        await sup.rewrite({"a": {"denyTools": ["write"]}})
        assert isinstance(await write(sup), NotFound)
        await sup.rewrite({"a": {}})
        assert (await write(sup)).text == "write"
    assert runs(server) == 1


async def test_every_caller_gets_the_restart_notice_once(autojump_clock):
    async with connect(server := Server(restoreTools=["put"])) as peer:
        await peer.call("a__put")
        server.kill()
        results = await send_twice(peer, keyed(sleep=1))
        results.append(await send(peer, keyed(sleep=1)))
    _, notice = results[0]["result"]["content"]
    assert "put" in notice["text"]
    assert [one["result"] for one in results] == [results[0]["result"]] * 3


async def test_a_stored_result_has_the_links_and_digits_of_the_first(autojump_clock):
    link = {"type": "resource_link", "uri": "x://1", "name": "n"}
    result = {"content": [link], "structuredContent": {"n": 1.5}, "_meta": {"x": [1]}, "more": 1}
    servers = {name: Server(on={"tools/call": answer(result)}) for name in "ab"}
    async with connect(servers) as peer:
        await peer.call("b__write")
        first, *others = await send_twice(peer, keyed())
        others.append(await send(peer, keyed()))
    assert [one["result"] for one in others] == [first["result"]] * 2


async def test_a_result_too_large_to_keep_is_not_made_again(monkeypatch, autojump_clock):
    monkeypatch.setattr(store, "MAX_OUTCOME_BYTES", 1000)
    async with supervise(server := counting()) as sup:
        first, again = [await write(sup, size=1000) for _ in range(2)]
    assert first.text.startswith("run 1")
    assert (again.kind, again.may_have_run, runs(server)) == ("bad_reply", True, 1)
    assert "has run, and was not repeated" in again.message


async def test_a_client_displaces_only_its_own_results(monkeypatch, autojump_clock):
    monkeypatch.setattr(store, "MAX_BYTES", 10_000)
    async with share(server := counting()) as join:
        quiet, greedy, late = await join(), await join(), await join()
        await send(quiet, keyed("quiet", size=1000))
        for number in range(20):
            await send(greedy, keyed(str(number), size=1000))
        await send(late, keyed("late", size=1000))
        found = [
            said(await send(late, keyed(key, size=1000))) for key in ("quiet", "19", "late", "0")
        ]
    assert [one.strip() for one in found[:3]] == ["run 1", "run 21", "run 22"]
    assert "was not repeated" in found[3] and runs(server) == 22


async def test_a_client_with_too_many_keys_loses_none_and_leaves_room_for_others(
    monkeypatch, autojump_clock
):
    monkeypatch.setattr(store, "MAX_KEYS", 10)
    async with share(server := counting()) as join:
        greedy, other = await join(), await join()
        answers = [said(await send(greedy, keyed(key))) for key in "0123450"]
        assert "too many idempotency keys" in answers[5] and answers[6] == "run 1"
        assert said(await send(other, keyed("mine"))) == "run 6"
        await trio.sleep(store.KEPT_FOR + 5)
        assert said(await send(greedy, keyed("0"))) == "run 7"
    assert runs(server) == 7


# Questions.


async def converse(peer, params, response=None):
    """Answer what the call asks, in the client's era."""
    if peer.revision == LEGACY:
        id = await peer.start("tools/call", **params)
        question = await peer.expect(method="elicitation/create")
        await peer.write(id=question["id"], result=ACCEPT)
        return await peer.expect(id=id)
    asked = (response or await send(peer, params))["result"]
    responses = dict.fromkeys(asked["inputRequests"], ACCEPT)
    return await send(peer, params, inputResponses=responses, requestState=asked["requestState"])


@ERAS
@pytest.mark.parametrize("modern", [False, True])
async def test_a_call_with_a_question_is_one_call(revision, modern, autojump_clock):
    server = Server(modern=modern, on=asking("elicitation/create"))
    async with connect(server, revision, capabilities=CAN_ANSWER) as peer:
        first = await converse(peer, keyed())
        assert "accept" in said(first)
        assert (await send(peer, keyed()))["result"] == first["result"]
    assert runs(server) == 1 + modern


async def test_no_round_of_a_call_runs_twice(autojump_clock):
    server = Server(modern=True, on=asking("elicitation/create"))
    async with share(server) as join:
        peer = await join(MODERN, capabilities=CAN_ANSWER, anonymous=True)
        asked, again = [await send(peer, keyed()) for _ in range(2)]
        assert asked["result"] == again["result"]
        assert "waits for input" in (await send(await join(), keyed()))["error"]["message"]
        answers = [said(await converse(peer, keyed(), asked)) for _ in range(2)]
    assert answers == [str(ACCEPT)] * 2 and runs(server) == 2


async def test_a_server_that_says_not_yet_is_asked_again(autojump_clock):
    server = Server(modern=True)
    server.on = {"tools/call": answer({"resultType": "input_required", "requestState": "s"})}
    async with connect(server, MODERN) as peer:
        await send(peer, keyed())
        await send(peer, keyed(), requestState="s")
        server.on = {}
        assert said(await send(peer, keyed(), requestState="s")) == "write"


def asking_after(seconds):
    async def handler(process, request):
        await trio.sleep(seconds)
        return await asking("elicitation/create")["tools/call"](process, request)

    return Server(on={"tools/call": handler})


@pytest.mark.parametrize("first", [LEGACY, MODERN])
@ERAS
@pytest.mark.parametrize("asks_after", [0, 3, 10], ids=["before", "between", "after"])
async def test_a_question_goes_to_the_retry(first, revision, asks_after, autojump_clock):
    async with share(server := asking_after(asks_after)) as join:
        caller = await join(first, capabilities=CAN_ANSWER, anonymous=first == MODERN)
        await send_and_leave(caller, keyed())
        await trio.sleep(5)
        retry = await join(revision, capabilities=CAN_ANSWER, anonymous=revision == MODERN)
        assert "accept" in said(await converse(retry, keyed()))
    assert runs(server) == 1


async def test_the_question_of_a_cancelled_call_does_not_go_to_another_calls_retry(autojump_clock):
    async def ask_late(process, request):
        await trio.sleep(request["params"]["arguments"].get("after", 100))
        return text(await process.ask("elicitation/create", {"message": "Who?"}))

    async with share(Server(on={"tools/call": ask_late}, forwardCancel=False)) as join:
        first, retry = [await join(capabilities=CAN_ANSWER) for _ in range(2)]
        id = await first.start("tools/call", name="a__read", arguments={"after": 5})
        await trio.sleep(1)
        await first.write(method="notifications/cancelled", params={"requestId": id})
        for peer in (first, retry):
            await peer.start("tools/call", **keyed())
        await trio.sleep(10)
        assert "Who?" not in str(retry.heard)


async def test_a_question_is_refused_if_nobody_who_can_answer_comes_back(autojump_clock):
    async with share(server := asking_after(3)) as join:
        bystander, unable = await join(capabilities=CAN_ANSWER), await join()
        await send_and_leave(await join(capabilities=CAN_ANSWER), keyed())
        assert "the caller has left" in (await send(unable, keyed()))["error"]["message"]
    assert bystander.heard == unable.heard == [] and runs(server) == 1


# Tasks.


@pytest.mark.parametrize("pause", [0, 100], ids=["running", "ended"])
@pytest.mark.parametrize("modern", [False, True])
async def test_a_retry_gets_a_task_of_its_own_for_the_same_call(modern, pause, autojump_clock):
    params = keyed(tool="job", work=30)
    async with share(server := TaskServer(modern=modern, timeout=8), "a") as join:
        await send_and_leave(await join(), params, task={})
        await trio.sleep(pause)
        retry, plain = await join(), await join()
        id = (await send(retry, params, task={}))["result"]["task"]["taskId"]
        results = await together(retry.request("tasks/result", taskId=id), send(plain, params))
    assert [said(one) for one in results] == ["done"] * 2 and len(server.tasks) == 1


async def test_a_task_that_nobody_holds_is_cancelled_after_max_timeout(autojump_clock):
    params = keyed(tool="a__job", work=9999)
    async with share(server := TaskServer(modern=True, maxTimeout=200)) as join:
        await send_and_leave(await join(MODERN, capabilities=EXTENSION), params)
        await trio.sleep(199)
        assert not server.received("tasks/cancel")
        await trio.sleep(2)
        assert "maxTimeout" in said(await send(await join(), params))
    assert len(server.received("tasks/cancel")) == runs(server) == 1


async def test_at_a_shutdown_a_retry_of_a_running_call_is_not_said_not_to_have_run(autojump_clock):
    async with share(server := Server(maxConcurrency=1)) as join:
        one, other = await join(), await join()
        calls = [keyed("sent", sleep=5), keyed("waiting")]
        ids = [(p, await p.start("tools/call", **call)) for p in (one, other) for call in calls]
        await trio.sleep(1)
        other.session.refuse_unsent()
        answers = [await peer.expect(id=id) for peer, id in ids]
    assert ["result" in one for one in answers] == [True, False] * 2 and runs(server) == 1


# The library.


async def test_the_log_has_every_request_and_the_late_answer_and_the_call_counts_once(
    autojump_clock,
):
    async with supervise(Server()) as sup:
        await write(sup, "secret", timeout=1, sleep=2)
        await trio.sleep(5)
        await write(sup, "secret", sleep=2)
        assert sup.status()["a"].calls == 1
    expected = [("timeout", 1), ("ok", 1), ("ok", 0)]
    assert [(one.outcome, one.attempts) for one in sup.seen(CallEnded)] == expected
    assert "secret" not in repr(sup.seen(object))


async def test_a_toolbox_sends_meta_and_asks_for_approval_of_every_retry(autojump_clock):
    verdicts = [False, True, True, False]
    async with supervise(server := counting()) as sup:
        box = sup.toolbox(approve=lambda tool, arguments: verdicts.pop(0))
        ends = [await box.run("a__write", meta={"x": 1}, idempotency_key="k") for _ in range(4)]
    assert [one.output for one in ends[1:3]] == ["run 1"] * 2
    assert isinstance(ends[0].error, Declined) and isinstance(ends[3].error, Declined)
    assert [one["params"]["_meta"]["x"] for one in server.calls("write")] == [1]


async def test_two_different_keys_for_one_call_are_refused(autojump_clock):
    async with supervise(Server()) as sup:
        with pytest.raises(ValueError, match="different keys"):
            await sup.call_tool("a__write", meta={KEY: "one"}, idempotency_key="two")


def test_the_bridges_take_keys():
    async def in_asyncio(config):
        async with aio.open_supervisor(config) as sup:
            first = await sup.call_tool("a__write", idempotency_key="k")
            return first.text, (await sup.toolbox().run("a__write", idempotency_key="k")).output

    assert asyncio.run(in_asyncio(testing.config({"a": counting()}))) == ("run 1", "run 1")
    with sync.open_supervisor(testing.config({"a": counting()})) as sup:
        assert sup.call_tool("a__write", meta={KEY: "k"}).text == "run 1"
        assert sup.toolbox().run("a__write", idempotency_key="k").output == "run 1"
