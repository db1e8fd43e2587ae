"""Tasks, between clients and servers of either era."""

import pytest
import trio

from mcpsup import CallFailed, ServerError
from mcpsup.sidecar import task_store
from tests.support.memory import META, MODERN, outcome, supervise, text
from tests.support.sessions import LEGACY, connect, share
from tests.support.tasks import EXTENSION, QUESTION, RELATED, TaskServer

ABLE = EXTENSION | {"elicitation": {}}


@pytest.fixture(params=[LEGACY, MODERN])
def revision(request):
    return request.param


async def begin(peer, name="a__job", **arguments):
    result = (await peer.request("tools/call", name=name, arguments=arguments, task={}))["result"]
    if peer.revision == MODERN:
        assert result["resultType"] == "task" and "ttlMs" in result and "ttl" not in result
        return result["taskId"]
    assert result.keys() == {"task"} and "ttl" in result["task"] and "ttlMs" not in result["task"]
    return result["task"]["taskId"]


async def get(peer, id):
    response = await peer.request("tasks/get", taskId=id)
    return response.get("result") or {"status": response["error"]["code"]}


async def status(peer, id):
    return (await get(peer, id))["status"]


async def fetch(peer, id):
    """The task's `result` or `error`, as a response has them."""
    if peer.revision != MODERN:
        return await peer.request("tasks/result", taskId=id)
    with trio.fail_after(10**6):
        while (state := await get(peer, id))["status"] == "working":
            await trio.sleep(10)
    return state


async def test_a_task_is_made_polled_and_fetched(modern, revision, autojump_clock):
    async with connect(server := TaskServer(modern=modern), revision, capabilities=ABLE) as peer:
        offered = peer.greeting["capabilities"]
        assert ("tasks" in offered) != (META + "tasks" in offered["extensions"])
        id = await begin(peer, work=2)
        assert id not in server.tasks and await status(peer, id) == "working"
        await trio.sleep(2)
        assert await status(peer, id) == "completed"  # sooner than mcpsup would have polled
        result = (await fetch(peer, id))["result"]
        assert result["content"] == text("done")["content"]
        assert result.get("_meta") == (None if revision == MODERN else {RELATED: {"taskId": id}})


async def test_errors_keep_the_meaning_of_the_clients_form(modern, revision, autojump_clock):
    async with connect(TaskServer(modern=modern), revision, capabilities=ABLE) as peer:
        id = await begin(peer, outcome="tool_error")
        assert (await fetch(peer, id))["result"]["isError"]
        assert await status(peer, id) == ("completed" if revision == MODERN else "failed")
        id = await begin(peer, outcome="error")
        assert (await fetch(peer, id))["error"] == {"code": -1, "message": "it broke"}
        assert await status(peer, id) == "failed"


@pytest.mark.parametrize("client", ["2025-06-18", LEGACY, MODERN])
async def test_a_client_without_tasks_just_gets_the_result(modern, client, autojump_clock):
    async with connect(TaskServer(modern=modern), client) as peer:
        assert (await peer.call("a__job", work=500))["content"] == text("done")["content"]
        assert (await peer.call("a__maybe"))["content"] == text("at once")["content"]


async def test_in_front_of_one_server_a_modern_client_must_declare_tasks(autojump_clock):
    async with connect(TaskServer(modern=True), MODERN, only="a") as peer:
        assert (await peer.request("tools/call", name="job"))["error"]["code"] == -32021
        assert await status(peer, "any") == -32021
        assert (await peer.request("tasks/list"))["error"]["code"] == -32601


async def test_a_legacy_client_that_asks_for_a_task_gets_one_from_a_modern_server(autojump_clock):
    async with connect(TaskServer(modern=True)) as peer:
        id = await begin(peer, "a__read")
        assert await status(peer, id) == "completed"
        assert (await fetch(peer, id))["result"]["content"] == text("at once")["content"]


async def test_the_library_gets_the_result_and_answers_questions(modern, autojump_clock):
    server = TaskServer(modern=modern)
    async with supervise(server, on_elicit=lambda question: {"action": "decline"}) as sup:
        result = await sup.call_tool("a__job", {"work": 500, "ask": 2})
        assert result.raw == text("done decline decline")
        assert isinstance(await outcome(sup.call_tool("a__job", {"outcome": "error"})), ServerError)
        with trio.move_on_after(10):
            await sup.call_tool("a__job", {"work": 500})
        await trio.sleep(1)
        assert server.tasks["3"]["is_cancelled"]


async def test_a_waiting_caller_has_max_timeout_and_a_held_task_has_none(modern, autojump_clock):
    async with connect(TaskServer(modern=modern, timeout=4, maxTimeout=20)) as peer:
        id = await begin(peer, work=100)
        assert 'raise "maxTimeout"' in (await peer.call("a__job", work=100))["content"][0]["text"]
        assert (await fetch(peer, id))["result"]["content"] == text("done")["content"]


async def test_a_modern_client_answers_in_parts(autojump_clock):
    async with connect(TaskServer(modern=True), MODERN, capabilities=ABLE) as peer:
        id = await begin(peer, ask=2)
        first, second = (await get(peer, id))["inputRequests"]
        await peer.request("tasks/update", taskId=id, inputResponses={first: {"action": "accept"}})
        left = {second: {"method": "elicitation/create", "params": QUESTION}}
        assert (await get(peer, id))["inputRequests"] == left
        await peer.request("tasks/update", taskId=id, inputResponses={second: {"action": "cancel"}})
        assert (await fetch(peer, id))["result"]["content"] == text("done accept cancel")["content"]


async def test_a_question_finds_its_tasks_client_among_several(modern, revision, autojump_clock):
    async with share(TaskServer(modern=modern, maxTimeout=200)) as join:
        peer, other = [await join(revision, capabilities=ABLE) for _ in "12"]
        id, _ = await begin(peer, ask=1), await begin(other, work=10**5)
        await trio.sleep(500)  # its user takes longer than any timeout
        state, related = await get(peer, id), {"_meta": {RELATED: {"taskId": id}}}
        assert state["status"] == "input_required"
        if revision == MODERN:
            [(key, question)] = state["inputRequests"].items()
            assert question["params"] == QUESTION
            await peer.request(
                "tasks/update", taskId=id, inputResponses={key: {"action": "accept"}}
            )
        else:
            question = await peer.expect(method="elicitation/create")
            assert question["params"] == QUESTION | related
            await peer.write(id=question["id"], result={"action": "accept"} | related)
        assert (await fetch(peer, id))["result"]["content"] == text("done accept")["content"]
        assert not other.heard


async def test_a_cancellation_reaches_the_server(modern, revision, autojump_clock):
    async with connect(server := TaskServer(modern=modern), revision, capabilities=ABLE) as peer:
        id = await begin(peer, work=100)
        assert "result" in await peer.request("tasks/cancel", taskId=id)
        assert server.tasks["1"]["is_cancelled"] and await status(peer, id) == "cancelled"
        again = await peer.request("tasks/cancel", taskId=id)
        assert "result" in again if revision == MODERN else again["error"]["code"] == -32602


async def test_a_modern_task_whose_server_ignores_the_cancellation_completes(autojump_clock):
    async with connect(server := TaskServer(modern=True), MODERN, capabilities=ABLE) as peer:
        server.ignores_cancel = True
        await peer.request("tasks/cancel", taskId=(id := await begin(peer, work=100)))
        assert (await fetch(peer, id))["status"] == "completed"


async def test_ids_neither_collide_nor_cross_clients(modern, revision, autojump_clock):
    servers = {name: TaskServer(modern=modern) for name in "ab"}
    async with connect(servers, revision, capabilities=ABLE) as peer:
        slow, quick = await begin(peer, "a__job", work=100), await begin(peer, "b__job")
        assert [await status(peer, id) for id in (slow, quick, "1")] == [
            "working",
            "completed",
            -32602,
        ]
    async with share(TaskServer(modern=modern)) as join:
        owner, other, lister = [
            await join(one, capabilities=ABLE) for one in (revision, revision, LEGACY)
        ]
        id = await begin(owner, work=100)
        for method in ("tasks/get", "tasks/cancel"):
            assert (await other.request(method, taskId=id))["error"]["code"] == -32602
        own = await begin(lister)
        assert [
            one["taskId"] for one in (await lister.request("tasks/list"))["result"]["tasks"]
        ] == [own]


async def test_without_an_identity_a_task_outlives_its_request(modern, autojump_clock):
    async with share(TaskServer(modern=modern)) as join:
        first = await join(MODERN, capabilities=ABLE, anonymous=True)
        id = await begin(first, work=100)
        first.session.close()
        later = await join(MODERN, capabilities=ABLE, anonymous=True)
        assert (await fetch(later, id))["status"] == "completed"


async def test_a_client_that_leaves_has_its_tasks_cancelled(modern, autojump_clock):
    async with share(server := TaskServer(modern=modern)) as join:
        await begin(peer := await join(), work=100)
        peer.session.close()
        await trio.sleep(1)
        assert server.tasks["1"]["is_cancelled"]


async def test_a_task_lost_in_a_crash_fails_as_one_that_may_have_run(
    modern, revision, autojump_clock
):
    async with connect(server := TaskServer(modern=modern), revision, capabilities=ABLE) as peer:
        ended, lost = await begin(peer), await begin(peer, work=100)
        await trio.sleep(10)
        server.kill()
        await trio.sleep(1e-6)
        successors = [await begin(peer) for _ in "12"]  # which get the same ids from the server
        state = await get(peer, lost)
        assert state["status"] == "failed" and "may have run" in state["statusMessage"]
        response = await fetch(peer, lost)
        failure = (
            response.get("error", {}).get("data") or response["result"]["_meta"]["mcpsup/failure"]
        )
        assert failure == {"kind": "outcome_unknown", "server": "a", "mayHaveRun": True}
        assert {await status(peer, id) for id in (ended, *successors)} == {"completed"}
        assert len(server.tasks) == 2  # it was not made again, though its tool is read-only


async def test_a_task_that_its_server_keeps_through_a_restart_goes_on(modern, autojump_clock):
    async with (
        supervise(server := TaskServer(modern=modern)) as sup,
        trio.open_nursery() as nursery,
    ):
        server.is_durable = True

        async def kill():
            await trio.sleep(10)
            server.kill()

        nursery.start_soon(kill)
        assert (await sup.call_tool("a__job", {"work": 100})).text == "done"
        assert len(server.tasks) == 1 and len(server.processes) == 2


async def test_a_frozen_servers_task_fails_and_the_server_is_replaced(modern, autojump_clock):
    async with connect(server := TaskServer(modern=modern)) as peer:
        id = await begin(peer, work=10**5)
        server.freeze()
        assert (await fetch(peer, id))["result"]["_meta"]["mcpsup/failure"]["mayHaveRun"]
        await trio.sleep(60)
        assert server.alive == [2]


async def test_a_task_that_waits_for_its_user_excuses_no_hang_in_a_drain(autojump_clock):
    server = TaskServer(modern=True)
    async with connect(server, MODERN, capabilities=EXTENSION | {"elicitation": {}}) as peer:
        await peer.call("a__job", ask=1)
        await trio.sleep(22)
        server.freeze()
        with trio.fail_after(60):
            await peer.gateway.commands.restart("a")
        assert server.alive == [2]


async def test_a_creation_that_is_cut_off_is_not_replayed(autojump_clock):
    async with supervise(server := TaskServer()) as sup:
        assert isinstance(await outcome(sup.call_tool("a__job", {"crash": 1})), CallFailed)
        assert len(server.calls("job")) == 1


async def test_a_server_with_a_live_task_is_not_idle_and_takes_other_calls(modern, autojump_clock):
    async with connect(server := TaskServer(modern=modern, idleStop=10, maxConcurrency=1)) as peer:
        await begin(peer, work=1000)
        assert await peer.call("a__read") == text("at once") and trio.current_time() < 1
        await trio.sleep(990)
        assert server.alive == [1]
        await trio.sleep(60)
        assert not server.alive


async def test_a_drain_waits_for_tasks_within_max_timeout(modern, autojump_clock):
    async with connect(TaskServer(modern=modern, maxTimeout=200)) as peer:
        short, long = await begin(peer, work=1100), await begin(peer, work=5000)
        await trio.sleep(1000)
        await peer.gateway.commands.stop("a", now=False)
        assert trio.current_time() == pytest.approx(1200, abs=2)
        assert [await status(peer, id) for id in (short, long)] == ["completed", "failed"]


async def test_an_ended_task_is_kept_for_its_ttl(modern, revision, autojump_clock):
    async with connect(server := TaskServer(modern=modern), revision, capabilities=ABLE) as peer:
        server.ttl_ms = 300_000
        id = await begin(peer)
        await trio.sleep(299)
        assert await status(peer, id) == "completed"
        await trio.sleep(2)
        assert await status(peer, id) == -32602


async def test_tasks_and_their_results_are_bounded(monkeypatch, autojump_clock):
    monkeypatch.setattr(task_store, "MAX_TASKS", 2)
    async with connect(server := TaskServer()) as peer:
        first, second = await begin(peer, work=10), await begin(peer, work=20)
        assert (
            "did not run"
            in (await peer.request("tools/call", name="a__job", task={}))["error"]["message"]
        )
        assert len(server.tasks) == 2
        await fetch(peer, second)
        third = await begin(peer, work=10)  # in place of the one whose result was fetched
        assert [await status(peer, id) for id in (first, second)] == ["completed", -32602]
        monkeypatch.setattr(task_store, "MAX_KEPT_BYTES", 50)
        await fetch(peer, third)
        assert await status(peer, first) == -32602


async def test_a_modern_client_can_listen_for_its_tasks(modern, autojump_clock):
    async with connect(TaskServer(modern=modern), MODERN, capabilities=ABLE) as peer:
        id = await begin(peer, work=100)
        await peer.start("subscriptions/listen", notifications={"taskIds": [id, "other"]})
        await trio.sleep(110)
        [agreed] = peer.notifications("subscriptions/acknowledged")
        assert agreed["notifications"] == {"taskIds": [id]}
        assert peer.notifications("tasks")[-1]["result"]["content"] == text("done")["content"]


async def test_a_legacy_tasks_progress_and_status_reach_its_client(autojump_clock):
    async with connect(server := TaskServer()) as peer:
        call = {"name": "a__job", "arguments": {"work": 9}, "_meta": {"progressToken": "t"}}
        task = (await peer.request("tools/call", task={}, **call))["result"]["task"]
        token = server.calls("job")[0]["params"]["_meta"]["progressToken"]
        report = {"progressToken": token, "progress": 1}
        server.process.write(method="notifications/progress", params=report)
        news = [task | {"statusMessage": message} for message in ("half", "most")]
        for one in news:
            server.process.write(method="notifications/tasks/status", params=one | {"taskId": "1"})
        await trio.sleep(1)
        assert peer.notifications("progress") == [{"progressToken": "t", "progress": 1}]
        assert peer.notifications("tasks/status") == news


async def test_a_session_is_busy_with_a_task_for_max_timeout_at_most(autojump_clock):
    async with connect(TaskServer(maxTimeout=200)) as peer:
        await begin(peer, work=100)
        assert peer.session.is_busy
        await peer.session.drained()
        assert 100 <= trio.current_time() < 110 and not peer.session.is_busy
        await begin(peer, work=10**5)
        await peer.session.drained()
        assert trio.current_time() < 310 and not peer.session.is_busy


async def test_a_task_without_a_session_is_cancelled_once_nobody_asks(monkeypatch, autojump_clock):
    monkeypatch.setattr(task_store, "MAX_KEPT_FOR", 100)
    async with share(server := TaskServer(modern=True, protocol="modern")) as join:
        peer = await join(MODERN, capabilities=ABLE, anonymous=True)
        id = await begin(peer, ask=1)
        for _ in range(3):
            await trio.sleep(90)
            assert await status(peer, id) == "input_required"
        await trio.sleep(110)
        assert server.tasks["1"]["is_cancelled"]
