import gc
import weakref

import pytest
import trio

from mcpsup import CallEnded, Closed, NotFound, Progress, ServerError
from tests.support.memory import (
    Server,
    answer,
    asking,
    outcome,
    refuse,
    supervise,
    text,
    together,
)


def cancelled_ids(server):
    return [note["params"]["requestId"] for note in server.received("notifications/cancelled")]


async def test_a_timeout_cancels_the_call_and_spares_the_server(modern, autojump_clock):
    server = Server(modern=modern, timeout="2s")
    async with supervise(server) as sup:
        failure = await outcome(sup.call_tool("a__write", {"sleep": 5}))
        assert (failure.kind, failure.may_have_run, trio.current_time()) == ("timeout", True, 2)
        await trio.sleep(10)  # the late reply comes, and is dropped
        assert (await sup.call_tool("a__read")).text == "read"
    assert cancelled_ids(server) == [server.calls("write")[0]["id"]]
    assert len(server.processes) == 1


async def test_progress_renews_the_timeout_even_if_the_caller_asked_for_none(autojump_clock):
    async with supervise(Server(timeout=1.5, maxTimeout=20)) as sup:
        assert (await sup.call_tool("a__write", {"ticks": 10})).text == "write"
        assert (await outcome(sup.call_tool("a__write", {"ticks": 99}))).kind == "timeout"
        assert trio.current_time() == 30


async def test_a_calls_own_timeout_replaces_the_servers(autojump_clock):
    async with supervise(Server(timeout=1, maxTimeout=2)) as sup:
        assert (await sup.call_tool("a__write", {"sleep": 5}, timeout=6)).text == "write"
        assert (
            await outcome(sup.call_tool("a__write", {"sleep": 5}, timeout=0.5))
        ).kind == "timeout"


async def test_progress_reaches_its_own_caller_whose_callback_may_be_slow_or_broken(autojump_clock):
    seen = []

    async def slow(progress):
        await trio.sleep_forever()

    async with supervise(Server()) as sup:
        callbacks = [seen.append, slow, lambda progress: 1 / 0]
        calls = [sup.call_tool("a__read", {"ticks": 2}, on_progress=one) for one in callbacks]
        assert [result.text for result in await together(*calls)] == ["read"] * 3
    assert seen == [Progress(0), Progress(1)]


@pytest.mark.parametrize("forward", [True, False])
async def test_cancelling_the_caller_cancels_the_call(forward, autojump_clock):
    server = Server(forwardCancel=forward)
    async with supervise(server) as sup:
        with trio.move_on_after(1):
            await sup.call_tool("a__write", {"sleep": 5})
        await sup.call_tool("a__read")
        assert sup.status()["a"].running == 0
    assert cancelled_ids(server) == [server.calls("write")[0]["id"]] * forward
    assert [event.outcome for event in sup.seen(CallEnded)] == ["cancelled", "ok"]


async def test_a_full_queue_refuses_at_once_and_a_withdrawn_call_frees_its_place(autojump_clock):
    server = Server(maxConcurrency=2, maxQueue=1)
    async with supervise(server) as sup:
        calls = [
            sup.call_tool("a__write", {"sleep": 9, "key": key}, timeout=limit)
            for key, limit in enumerate([99, 99, 1.5, 99, 99])
        ]
        results = await together(*calls, apart=1)
    assert [getattr(result, "kind", "ok") for result in results] == [
        "ok",
        "ok",
        "unavailable",
        "overloaded",
        "ok",
    ]
    assert [call["params"]["arguments"]["key"] for call in server.calls("write")] == [0, 1, 4]


async def test_a_burst_within_the_limits_is_all_answered(autojump_clock):
    async with supervise(Server()) as sup, trio.open_nursery() as nursery:
        for _ in range(256 + 1024):
            nursery.start_soon(sup.call_tool, "a__read", {"sleep": 1})
    assert [event.outcome for event in sup.seen(CallEnded)] == ["ok"] * 1280
    assert trio.current_time() == 5


async def test_a_stuck_server_delays_no_other(autojump_clock):
    stuck, other = Server(maxQueue=5, maxConcurrency=1), Server()
    async with supervise({"stuck": stuck, "other": other}) as sup, trio.open_nursery() as nursery:
        stuck.process.frozen = True
        for _ in range(50):
            nursery.start_soon(outcome, sup.call_tool("stuck__write"))
        await sup.call_tool("other__read")
        await sup.list_tools()
        assert trio.current_time() == 0


async def test_calls_made_before_the_first_start_share_it(autojump_clock):
    server = Server()
    server.start_delay = 20
    async with supervise(server, wait=False) as sup:
        results = await together(*(sup.call_tool("a__write", {"key": key}) for key in range(50)))
    assert {result.text for result in results} == {"write"} and len(server.processes) == 1
    assert [call["params"]["arguments"]["key"] for call in server.calls("write")] == list(range(50))


async def test_an_unknown_name_waits_only_for_servers_that_could_own_it(autojump_clock):
    late = Server(timeout=30)
    late.start_delay = 50
    async with supervise({"a": Server(), "late": late}, startupWait=1) as sup:
        with pytest.raises(NotFound, match='Did you mean "a__read"'):
            await sup.call_tool("a__raed")
        assert trio.current_time() == 1
        failure = await outcome(sup.call_tool("late__read"))
        assert (failure.kind, failure.server, trio.current_time()) == ("unavailable", "late", 31)
        assert isinstance(await outcome(sup.call_tool("late__nothing")), NotFound)
        assert trio.current_time() == pytest.approx(50, abs=0.2)


async def test_a_name_of_a_server_that_never_started_says_why(autojump_clock):
    server = Server(restart="never")
    server.failing_starts = 1
    async with supervise(server) as sup:
        with pytest.raises(NotFound, match="last words"):
            await sup.call_tool("a__read")
        assert (await outcome(sup.call_tool("read", server="a"))).kind == "unavailable"


async def test_a_servers_own_error_passes_through(autojump_clock):
    async with supervise(Server(on={"tools/call": refuse(-7, "nope", {"why": 1})})) as sup:
        with pytest.raises(ServerError) as raised:
            await sup.call_tool("a__read")
    assert (raised.value.code, raised.value.message, raised.value.data) == (-7, "nope", {"why": 1})


@pytest.mark.parametrize("result", [None, 7, {"resultType": "task"}])
async def test_an_unusable_answer_fails_that_call_alone(result, autojump_clock):
    server = Server(on={"tools/call": answer(result)})
    async with supervise(server) as sup:
        assert (await outcome(sup.call_tool("a__read"))).kind == "bad_reply"
    assert len(server.processes) == 1


async def test_stray_and_doubled_answers_are_dropped(autojump_clock):
    async def sloppy(process, request):
        for id in (None, 999, "x", [request["id"]]):
            process.write(id=id, result=text("wrong"))
        process.write(error={"code": -32601, "message": "an answer to a notification"})
        process.write(id=str(request["id"]), result=text("right"))
        return text("again")

    async with supervise(Server(on={"tools/call": sloppy})) as sup:
        assert [(await sup.call_tool("a__read")).text for _ in range(2)] == ["right", "right"]


async def test_arguments_that_are_not_json_are_the_callers_error(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        with pytest.raises(TypeError):
            await sup.call_tool("a__write", {"key": object()})
        await sup.call_tool("a__read", meta={"traceparent": "t"})
    assert len(server.processes) == 1
    assert server.calls("read")[0]["params"]["_meta"]["traceparent"] == "t"


async def test_closing_ends_every_call_and_says_which_may_have_run(autojump_clock):
    outcomes = []

    async def call(sup):
        outcomes.append(await outcome(sup.call_tool("a__write", {"sleep": 99})))

    async with trio.open_nursery() as nursery, supervise(Server(maxConcurrency=1)) as sup:
        nursery.start_soon(call, sup)
        nursery.start_soon(call, sup)
        await trio.sleep(1)
    waiting, sent = outcomes
    assert isinstance(waiting, Closed) and sent.kind == "outcome_unknown"
    for late in (sup.call_tool("a__read"), sup.list_tools(), sup.start("a"), sup.ping()):
        assert isinstance(await outcome(late), Closed)


async def test_a_call_that_was_given_up_does_not_keep_its_arguments(autojump_clock):
    class Payload(list):
        pass

    async with supervise(Server()) as sup:
        payload = Payload()
        watched = weakref.ref(payload)
        await outcome(sup.call_tool("a__write", {"sleep": 99, "data": payload}, timeout=1))
        await sup.call_tool("a__read")
        del payload
        gc.collect()
        assert watched() is None


async def test_an_answer_with_only_an_id_fails_at_once(autojump_clock):
    async def bare(process, request):
        process.write(id=request["id"])
        await trio.sleep_forever()

    async with supervise(Server(on={"tools/call": bare})) as sup:
        assert (await outcome(sup.call_tool("a__read"))).kind == "bad_reply"


async def test_a_refused_question_is_no_progress_that_renews_later_calls(autojump_clock):
    async def refuse_late(question):
        await trio.sleep(8)
        raise ServerError(-1, "no")

    async def ask_or_hang(process, request):
        if request["params"]["name"] == "read":
            await trio.sleep_forever()
        return await asking("elicitation/create")["tools/call"](process, request)

    server = Server(modern=True, on={"tools/call": ask_or_hang}, timeout=10)
    async with supervise(server, on_elicit=refuse_late) as sup:
        _, hung = await together(sup.call_tool("a__write"), sup.call_tool("a__read"))
        assert hung.kind == "timeout" and trio.current_time() < 11
