"""Tasks under crashes, cancellations and limits, and with peers that get them wrong."""

import gc
import weakref

import pytest
import trio

from mcpsup import ServerError
from mcpsup.sidecar import task_store
from mcpsup.supervision.reply import Route
from tests.sidecar.test_tasks import ABLE, begin, fetch, get, status
from tests.support.memory import MODERN, Server, answer, ignore, refuse, text
from tests.support.sessions import LEGACY, connect, share
from tests.support.tasks import QUESTION, RELATED, TaskServer

in_both_forms = pytest.mark.parametrize("revision", [LEGACY, MODERN])


def slow_down(server, method, seconds, *, after=False):
    """The server waits before it acts on such a request, or after that and before it answers."""
    usual = server.on[method]

    async def handler(process, request):
        await trio.sleep(0 if after else seconds)
        result = await usual(process, request)
        await trio.sleep(seconds if after else 0)
        return result

    server.on[method] = handler


def distort(server, change):
    usual = server._state
    server._state = lambda task: change(usual(task))


def failure_of(response):
    return response.get("error", {}).get("data") or response["result"]["_meta"]["mcpsup/failure"]


@pytest.mark.parametrize("created_at", [None, "the same second"])
async def test_a_lost_task_is_not_taken_for_a_new_one_with_its_id(
    modern, created_at, autojump_clock
):
    async with share(server := TaskServer(modern=modern)) as join:
        distort(server, lambda state: state | {"createdAt": created_at})
        slow_down(server, "tasks/get", 1)
        loser, other = await join(), await join()
        lost = await begin(loser, work=100)
        server.kill()
        await trio.sleep(1e-6)
        new = await begin(other, work=20)
        assert failure_of(await fetch(loser, lost))["kind"] == "outcome_unknown"
        assert (await fetch(other, new))["result"]["content"] == text("done")["content"]


@pytest.mark.parametrize("how", ["cancels", "leaves"])
async def test_giving_up_a_lost_task_spares_the_new_one_with_its_id(modern, how, autojump_clock):
    async with share(server := TaskServer(modern=modern)) as join:
        slow_down(server, "tasks/get", 1)
        slow_down(server, "tasks/cancel", 1)
        loser, other = await join(MODERN, capabilities=ABLE), await join()
        lost = await begin(loser, work=100)
        server.kill()
        if how == "cancels":
            await loser.start("tasks/cancel", taskId=lost)
        await trio.sleep(1e-6)
        new = await begin(other, work=20)
        if how == "leaves":
            loser.session.close()
        assert "result" in await fetch(other, new)


async def test_a_task_that_outlasts_a_restart_can_be_cancelled_meanwhile(modern, autojump_clock):
    async with connect(server := TaskServer(modern=modern), MODERN, capabilities=ABLE) as peer:
        server.is_durable, server.start_delay = True, 3
        id = await begin(peer, work=100)
        server.kill()
        await peer.request("tasks/cancel", taskId=id)
        assert (await fetch(peer, id))["status"] == "cancelled"


@in_both_forms
async def test_a_task_that_is_announced_after_its_call_was_cancelled_is_cancelled(
    modern, revision, autojump_clock
):
    async with connect(server := TaskServer(modern=modern), revision, capabilities=ABLE) as peer:
        slow_down(server, "tools/call", 2, after=True)
        id = await peer.start("tools/call", name="a__job", arguments={"work": 100}, task={})
        await trio.sleep(1)
        await peer.write(method="notifications/cancelled", params={"requestId": id})
        await trio.sleep(2)
        assert server.tasks["1"].get("is_cancelled")


async def test_a_server_hears_of_a_cancellation_once(modern, autojump_clock):
    async with connect(server := TaskServer(modern=modern)) as peer:
        server.ignores_cancel = True
        await peer.request("tasks/cancel", taskId=await begin(peer, work=100))
        await trio.sleep(1)
        assert len(server.received("tasks/cancel")) == 1


async def test_what_a_task_says_after_its_client_has_left_reaches_no_other(autojump_clock):
    async with share(server := TaskServer()) as join:
        gone, other = [await join(capabilities=ABLE) for _ in "12"]
        await begin(gone, work=10**5)
        gone.session.close()
        await trio.sleep(1000)
        await begin(other, work=10**5)
        related = {"_meta": {RELATED: {"taskId": "1"}}}
        log = {"level": "error", "data": "secret"}
        server.process.write(method="notifications/message", params=log | related)
        with trio.move_on_after(1):
            assert "error" in await server.process.ask("elicitation/create", QUESTION | related)
        await trio.sleep(1)
        assert not other.heard


async def test_a_final_status_never_changes(autojump_clock):
    async with connect(server := TaskServer()) as peer:
        slow_down(server, "tasks/result", 20)
        id = await begin(peer)
        first = await status(peer, id)
        server.kill()
        await trio.sleep(5)
        assert (first, await status(peer, id)) == ("working", "failed")


async def test_a_pushed_end_is_passed_on_once_the_result_is_there(autojump_clock):
    async with connect(server := TaskServer()) as peer:
        await begin(peer, work=1)
        await trio.sleep(1)
        state = server._state(server.tasks["1"])
        server.process.write(method="notifications/tasks/status", params=state)
        await trio.sleep(1)
        assert [one["status"] for one in peer.notifications("tasks/status")] == ["completed"]


async def test_a_task_whose_result_never_comes_times_out(autojump_clock):
    async with connect(server := TaskServer()) as peer:
        server.on["tasks/result"] = ignore
        assert failure_of(await fetch(peer, await begin(peer)))["kind"] == "timeout"


async def test_a_result_counts_though_its_server_forgets_the_task_on_giving_it(autojump_clock):
    async def give_and_forget(process, request):
        server.tasks.clear()
        await trio.sleep(7)
        return text("done")

    async with connect(server := TaskServer(), capabilities=ABLE) as peer:
        server.on["tasks/result"] = give_and_forget
        response = await fetch(peer, await begin(peer, ask=1))
        assert response["result"]["content"] == text("done")["content"]


async def test_a_task_outlasts_a_queue_of_other_calls_at_its_server(modern, autojump_clock):
    async with connect(server := TaskServer(modern=modern, timeout=10)) as peer:
        id = await begin(peer, work=100)
        for _ in range(8):
            await peer.start("tools/call", name="a__read", arguments={"block": 4})
        assert (await fetch(peer, id))["result"]["content"] == text("done")["content"]
        assert len(server.processes) == 1


@pytest.mark.parametrize("is_over", [True, False])
async def test_a_refused_answer_ends_only_a_task_that_still_needs_it(is_over, autojump_clock):
    async def update(process, request):
        server.tasks["1"]["open"] *= not is_over
        raise ServerError(-32602, "not wanted")

    async with connect(server := TaskServer(modern=True), capabilities=ABLE) as peer:
        server.on["tasks/update"] = update
        id = await begin(peer, ask=1)
        question = await peer.expect(method="elicitation/create")
        await peer.write(id=question["id"], result={"action": "accept"})
        assert ("result" if is_over else "error") in await fetch(peer, id)


async def test_a_question_that_waits_for_a_stream_ends_with_its_task(autojump_clock):
    async with connect(server := TaskServer(), capabilities=ABLE) as peer:
        peer.session._to_client._send = lambda message: None  # as on HTTP, it is not the call's
        await begin(peer, work=10)
        related = {"_meta": {RELATED: {"taskId": "1"}}}
        with trio.fail_after(100):
            assert "error" in await server.process.ask("elicitation/create", QUESTION | related)


async def test_a_server_that_pushes_on_each_poll_is_not_polled_for_it(autojump_clock):
    async def get_and_push(process, request):
        state = server._state(server.tasks["1"])
        if len(server.received("tasks/get")) < 50:
            process.write(method="notifications/tasks/status", params=state)
        return state

    async with connect(server := TaskServer(), capabilities=ABLE) as peer:
        server.on["tasks/get"] = get_and_push
        await begin(peer, ask=1)
        await trio.sleep(9)
        assert len(server.received("tasks/get")) < 5


async def test_polls_are_bounded_however_many_tasks_want_no_pause(autojump_clock):
    async with connect(server := TaskServer()) as peer:
        distort(server, lambda state: state | {"pollInterval": 0})
        for _ in range(40):
            await begin(peer, work=100)
        await trio.sleep(0.5)
        assert len(server.received("tasks/get")) <= 150


@in_both_forms
@pytest.mark.parametrize("wrong", [None, 1.5, "5", [], {}, True])
async def test_a_tasks_fields_reach_its_client_with_the_right_types(
    modern, revision, wrong, autojump_clock
):
    times = ("ttl", "ttlMs", "pollInterval", "pollIntervalMs", "createdAt", "lastUpdatedAt")
    async with connect(server := TaskServer(modern=modern), revision, capabilities=ABLE) as peer:
        spoiled = dict.fromkeys([*times, "statusMessage"], wrong) | {"status": "pending"}
        distort(server, lambda state: state | spoiled)
        state = await get(peer, await begin(peer, work=100))
        ttl, interval = times[revision == MODERN : 4 : 2]
        assert state["status"] == "working"
        assert type(state[ttl]) in (int, type(None)) and type(state.get(interval, 0)) is int
        texts = state["createdAt"], state["lastUpdatedAt"], state.get("statusMessage", "")
        assert set(map(type, texts)) == {str}


async def test_a_clients_ttl_of_the_wrong_type_is_not_echoed(autojump_clock):
    async with connect(TaskServer(modern=True)) as peer:
        response = await peer.request("tools/call", name="a__read", task={"ttl": "long"})
        assert response["result"]["task"]["ttl"] is None


async def test_a_task_without_a_status_is_a_bad_reply(modern, autojump_clock):
    async with connect(server := TaskServer(modern=modern)) as peer:
        server.on |= {"tasks/get": answer({}), "tasks/result": ignore}
        assert failure_of(await fetch(peer, await begin(peer)))["kind"] == "bad_reply"


@pytest.mark.parametrize("result_type", ["task", 5, {"a": 1}])
async def test_a_broken_type_of_result_is_not_relayed(result_type, autojump_clock):
    server = Server(modern=True, on={"tools/call": answer({"resultType": result_type})})
    async with connect(server, MODERN, capabilities=ABLE) as peer:
        assert (await peer.call("a__read"))["_meta"]["mcpsup/failure"]["kind"] == "bad_reply"


async def test_an_extensions_own_member_called_task_is_no_task(autojump_clock):
    made = {"task": {"taskId": "7", "title": "Buy milk"}}
    async with connect(Server(on={"todo/add": answer(made)}), only="a") as peer:
        assert (await peer.request("todo/add", task={"title": "Buy milk"}))["result"] == made


async def test_a_lost_task_of_an_extensions_request_is_an_error(autojump_clock):
    async with connect(server := TaskServer(), only="a") as peer:
        server.on["x/run"] = answer({"task": {"taskId": "7", "status": "working"}})
        id = (await peer.request("x/run", task={}))["result"]["task"]["taskId"]
        assert (await fetch(peer, id))["error"]["data"]["mayHaveRun"]


async def test_tasks_that_are_asked_for_at_once_keep_to_the_limit(monkeypatch, autojump_clock):
    monkeypatch.setattr(task_store, "MAX_TASKS", 2)
    async with connect(server := TaskServer()) as peer:
        for _ in range(5):
            await peer.start("tools/call", name="a__job", arguments={"work": 10}, task={})
        await trio.sleep(20)
        assert len(server.tasks) == 2
        assert await begin(peer)


async def test_one_clients_results_do_not_push_out_anothers(monkeypatch, autojump_clock):
    monkeypatch.setattr(task_store, "MAX_KEPT_BYTES", 2000)
    async with share(TaskServer()) as join:
        modest, greedy = await join(), await join()
        kept = await begin(modest)
        await trio.sleep(10)
        first = await begin(greedy)
        await trio.sleep(10)  # tasks that end at the same instant do so in any order
        for _ in range(49):
            await begin(greedy)
        await trio.sleep(10)
        assert (await status(modest, kept), await status(greedy, first)) == ("completed", -32602)


async def test_errors_count_among_what_is_kept(monkeypatch, autojump_clock):
    monkeypatch.setattr(task_store, "MAX_KEPT_BYTES", 2000)
    async with connect(server := TaskServer()) as peer:
        server.on["tasks/result"] = refuse(-1, "no", "x" * 1500)
        first = await begin(peer)
        await trio.sleep(10)
        await begin(peer)
        await trio.sleep(10)
        assert await status(peer, first) == -32602


async def test_an_ended_task_does_not_keep_its_arguments(monkeypatch, autojump_clock):
    class Params(dict):
        pass

    def route(server, name, params):
        kept.append(weakref.ref(params := Params(params)))
        return Route(server, name, params)

    kept = []
    monkeypatch.setattr("mcpsup.routing.router.Route", route)
    async with connect(TaskServer()) as peer:
        await fetch(peer, id := await begin(peer))
        await trio.sleep(1000)
        gc.collect()
        assert await status(peer, id) == "completed" and kept[0]() is None


async def test_a_client_cannot_tie_its_call_to_a_servers_task(autojump_clock):
    async with share(server := TaskServer()) as join:
        await begin(await join(), work=100)
        other = await join()
        await other.request("tools/call", name="a__read", _meta={RELATED: {"taskId": "1"}})
        assert RELATED not in server.calls("read")[0]["params"]["_meta"]


async def test_a_legacy_server_that_names_an_odd_revision_keeps_its_tasks(autojump_clock):
    async def initialize(process, request):
        return await process.usual(request) | {"protocolVersion": "DRAFT-2025-v3"}

    (server := TaskServer()).on["initialize"] = initialize
    async with connect(server, only="a") as peer:
        assert await status(peer, await begin(peer, "job")) == "completed"


async def test_a_task_from_before_a_restart_excuses_no_silence(modern, autojump_clock):
    async def freeze_on_the_poll(process, request):
        process.frozen = process.number == 2
        return await usual(process, request)

    health = {"interval": 2, "timeout": 1}
    async with connect(server := TaskServer(modern=modern, health=health, timeout=100)) as peer:
        await begin(peer, work=1000)
        usual, server.on["tasks/get"] = server.on["tasks/get"], freeze_on_the_poll
        server.kill()
        await trio.sleep(20)
        assert server.alive == [3]
