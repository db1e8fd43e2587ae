"""Calls that ask questions or run as tasks, recorded in one era and replayed to either."""

import pytest
import trio

from mcpsup import ServerError, testing
from tests.support.memory import META, MODERN, outcome, supervise, text
from tests.support.recordings import Trace
from tests.support.sessions import LEGACY, connect

SURE = {
    "method": "elicitation/create",
    "params": {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}},
}
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 9}}
YES, NO = {"action": "accept", "content": {"sure": True}}, {"action": "decline"}
SAID = {"role": "assistant", "content": {"type": "text", "text": "hm"}, "model": "m"}
TASKS = {"tasks": {"requests": {"tools": {"call": {}}}}, "extensions": {META + "tasks": {}}}


def record_asking(trace, result, *rounds):
    """A call of `put` with one question and its answer in each round."""
    id = trace.start("put")
    for number, (question, answer) in enumerate(rounds):
        if trace.modern:
            state = {"requestState": f"state {number}"}
            asks = {"resultType": "input_required", "inputRequests": {"q": question}}
            trace.answer(id, asks | state)
            id = trace.send("tools/call", {"name": "put", "inputResponses": {"q": answer}, **state})
        else:
            trace.line("received", {"id": id, **question})
            trace.line("sent", {"id": id, "result": answer})
    trace.answer(id, result)


def record_task(trace):
    """A call of `put` that became a task, asked once, and outlasted its connection."""
    state, related = {"taskId": "t"}, {"_meta": {META + "related-task": {"taskId": "t"}}}
    if trace.modern:
        trace.answer(trace.start("put"), {"resultType": "task", "status": "working", **state})
        for _ in range(2):
            asks = {"status": "input_required", "inputRequests": {"q": SURE}}
            trace.pair("tasks/get", state, state | asks)
        trace.pair("tasks/update", state | {"inputResponses": {"q": YES}}, {})
        trace.connection = 2
        trace.pair("tasks/get", state, state | {"status": "completed", "result": text("done")})
    else:
        working = state | {"status": "working"}
        trace.pair("tools/call", {"name": "put", "task": {}}, {"task": working})
        trace.line("received", {"id": 1, **SURE, "params": SURE["params"] | related})
        trace.line("sent", {"id": 1, "result": YES | related})
        trace.connection = 2
        trace.pair("tasks/get", state, state | {"status": "completed"})
        trace.pair("tasks/result", state, text("done") | related)


def answering(*answers):
    async def answer(question):
        answer.asked.append(question.params)
        if isinstance(given := answers[len(answer.asked) - 1], Exception):
            raise given
        return given

    answer.asked = []
    return answer


async def test_the_users_answer_chooses_among_the_recorded_outcomes(either):
    record_asking(either, "deleted", (SURE, YES))
    record_asking(either, "kept", (SURE, NO))
    user = answering(NO | {"content": None}, YES, YES)
    async with supervise({"a": testing.Replay(either.save())}, on_elicit=user) as sup:
        texts = [(await sup.call_tool("a__put")).text for _ in range(3)]
    assert texts == ["kept", "deleted", "deleted"] and user.asked[0]["message"] == "Sure?"


async def test_an_answer_that_was_not_recorded_does_not_get_the_outcome_of_another(either):
    record_asking(either, "deleted", (SURE, YES))
    replay = testing.Replay(either.save())
    async with supervise({"a": replay}, on_elicit=answering(NO)) as sup:
        error = await outcome(sup.call_tool("a__put"))
    assert 'answers[0].action is "decline", and was "accept"' in error.message
    assert replay.unrecorded == [error.message]


async def test_an_error_in_place_of_an_answer_is_no_consent(either):
    record_asking(either, "deleted", (SURE, YES))
    user = answering(ServerError(-1, "nobody is there"))
    async with supervise({"a": testing.Replay(either.save())}, on_elicit=user) as sup:
        assert isinstance(await outcome(sup.call_tool("a__put")), ServerError)


async def test_any_answer_fits_one_that_was_masked(either):
    masked = "[redacted]" if either.modern else YES | {"content": {"sure": "[redacted]"}}
    record_asking(either, "logged in", (SURE, masked))
    if either.modern:
        either.lines[-2]["message"]["params"]["requestState"] = "[redacted]"
    user = answering(YES)
    async with supervise({"a": testing.Replay(either.save())}, on_elicit=user) as sup:
        assert (await sup.call_tool("a__put")).text == "logged in" and user.asked


async def test_a_model_is_asked_again_and_may_say_something_else(either):
    record_asking(either, "done", (SAMPLE, SAID), (SURE, YES))
    model = answering(SAID | {"model": "other"})
    servers = {"a": testing.Replay(either.save())}
    async with supervise(servers, on_sample=model, on_elicit=answering(YES)) as sup:
        assert (await sup.call_tool("a__put")).text == "done" and len(model.asked) == 1


async def test_a_client_that_cannot_be_asked_gets_the_outcomes(either):
    record_asking(either, "deleted", (SURE, YES), (SAMPLE, SAID))
    record_asking(either, "kept", (SURE, NO))
    async with supervise({"a": testing.Replay(either.save())}) as sup:
        assert [(await sup.call_tool("a__put")).text for _ in range(2)] == ["deleted", "kept"]


async def test_a_question_is_left_out_if_it_is_not_sure_whose_it_was(trace):
    first, second = trace.start("get"), trace.start("put")
    trace.line("received", {"id": 1, **SURE})
    trace.line("sent", {"id": 1, "result": YES})
    trace.answer(first, "got")
    trace.answer(second, "put")
    async with supervise({"a": testing.Replay(trace.save())}, on_elicit=answering(NO)) as sup:
        assert [(await sup.call_tool(f"a__{one}")).text for one in ("get", "put")] == ["got", "put"]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_client_is_asked_in_the_form_of_its_own_era(either, revision):
    record_asking(either, "deleted", (SURE, YES))
    servers = {"a": testing.Replay(either.save())}
    async with connect(servers, revision, capabilities={"elicitation": {}}, only="a") as peer:
        id = await peer.start("tools/call", name="put")
        if revision == MODERN:
            asks = (await peer.expect(id=id))["result"]
            again = {"inputResponses": dict.fromkeys(asks["inputRequests"], YES)}
            id = await peer.start(
                "tools/call", name="put", requestState=asks["requestState"], **again
            )
        else:
            await peer.write(id=(await peer.expect(method=SURE["method"]))["id"], result=YES)
        assert (await peer.expect(id=id))["result"]["content"] == text("deleted")["content"]


async def test_a_cancelled_call_withdraws_its_question_and_is_not_unrecorded(trace, autojump_clock):
    record_asking(trace, "deleted", (SURE, YES))
    replay = testing.Replay(trace.save())
    async with connect({"a": replay}, capabilities={"elicitation": {}}, only="a") as peer:
        id = await peer.start("tools/call", name="put")
        question = await peer.expect(method=SURE["method"])
        await peer.write(method="notifications/cancelled", params={"requestId": id})
        await peer.expect(method="notifications/cancelled")
        await peer.write(id=question["id"], result={"action": "cancel"})
        await trio.sleep(1)
    assert replay.unrecorded == []


async def test_a_task_gives_its_question_and_outcome_to_a_client_without_tasks(tmp_path, modern):
    record_task(trace := Trace(tmp_path / "a.jsonl", modern=modern, **TASKS))
    user = answering(YES)
    async with supervise({"a": testing.Replay(trace.save())}, on_elicit=user) as sup:
        assert (await sup.call_tool("a__put")).raw == text("done")
    assert user.asked == [SURE["params"]]


async def test_a_legacy_client_that_asks_for_a_task_gets_one(tmp_path, modern):
    record_task(trace := Trace(tmp_path / "a.jsonl", modern=modern, **TASKS))
    async with connect({"a": testing.Replay(trace.save())}, only="a") as peer:
        created = await peer.request("tools/call", name="put", task={"ttl": 60_000})
        about = {"taskId": created["result"]["task"]["taskId"]}
        result = (await peer.request("tasks/result", **about))["result"]
        assert (await peer.request("tasks/get", **about))["result"]["status"] == "completed"
    assert result["content"] == text("done")["content"]


async def test_a_modern_client_with_tasks_gets_one_with_its_question(tmp_path, modern):
    record_task(trace := Trace(tmp_path / "a.jsonl", modern=modern, **TASKS))
    trace.lines[3]["message"]["result"]["tools"][1]["execution"] = {"taskSupport": "optional"}
    offered = {"elicitation": {}, "extensions": TASKS["extensions"]}
    servers = {"a": testing.Replay(trace.save())}
    async with connect(servers, MODERN, capabilities=offered, only="a") as peer:
        state = await peer.call("put")
        about, asked = {"taskId": state["taskId"]}, []
        while state["status"] in ("working", "input_required"):
            state = (await peer.request("tasks/get", **about))["result"]
            for key, question in state.get("inputRequests", {}).items():
                asked.append(question)
                await peer.request("tasks/update", inputResponses={key: YES}, **about)
    assert asked == [SURE] and state["result"]["content"] == text("done")["content"]


async def test_a_task_that_had_not_ended_fails_with_that_reason(trace):
    trace.pair("tools/call", {"name": "put", "task": {}}, {"task": {"taskId": "t"}})
    async with supervise({"a": testing.Replay(trace.save())}) as sup:
        assert "its task had not ended" in (await outcome(sup.call_tool("a__put"))).message
