"""What holds in all four frameworks, judged by what the server and the model really got."""

import asyncio
import itertools
import json

import pytest

from mcpsup import aio, testing
from tests.interop.frameworks.drivers import DRIVERS
from tests.interop.frameworks.shop_server import PDF, SVG, WAV
from tests.support.processes import wait_for

TEA = ("a__order", {"item": "tea"})


@pytest.fixture(params=DRIVERS)
def driver(request):
    return DRIVERS[request.param]


def cancellations(bench):
    return [one for one in bench.journal() if one.get("method") == "notifications/cancelled"]


def test_cancelling_a_run_cancels_its_call_at_the_server(driver, play, model, bench):
    async def scene(box):
        run = asyncio.create_task(driver.run(box))
        await asyncio.to_thread(wait_for, lambda: bench.calls("wait"))
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        await asyncio.to_thread(wait_for, lambda: cancellations(bench))

    model.script = ["a__wait"]
    play(scene)
    [call] = [one for one in bench.journal() if one.get("method") == "tools/call"]
    assert [one["params"]["requestId"] for one in cancellations(bench)] == [call["id"]]


@pytest.mark.parametrize("answer", [True, False])
def test_a_write_waits_for_a_person_and_a_read_does_not(answer, driver, play, model, bench):
    async def scene(box):
        resume = await driver.pause(box)
        assert bench.calls("pid") and not bench.calls("order")
        await resume(answer)

    model.script = ["a__pid", TEA]
    play(scene, approve=driver.approve)
    assert bench.calls("order") == [{"item": "tea"}] * answer
    assert ("order 1" in model.results()[-1]) == answer


def test_a_state_that_is_resumed_twice_writes_once(driver, play, model, bench):
    async def scene(box):
        resume = await driver.pause(box)
        for _ in range(2):
            model.requests.clear()
            await resume(True)
            assert "order 1" in model.results()[-1]

    model.script = [TEA]
    play(scene, approve=driver.approve)
    assert len(bench.calls("order")) == 1


def test_two_paused_runs_that_look_alike_both_write(driver, play, model, bench):
    async def scene(box):
        for resume in [await driver.pause(box), await driver.pause(box)]:
            await resume(True)

    model.script, model.ids = [TEA, TEA], itertools.repeat("call_0")
    play(scene, approve=driver.approve)
    assert len(bench.calls("order")) == 2 and "order 2" in model.results()[-1]


def test_an_id_that_another_run_has_used_is_a_new_call(driver, play, model, bench):
    async def scene(box):
        for number, item in enumerate(["tea", "tea", "milk"], 1):
            model.script = [("a__order", {"item": item})]
            await driver.run(box)
            assert f"order {number}" in model.results()[-1]

    model.ids = itertools.repeat("call_0")
    play(scene)


@pytest.mark.parametrize("name", ["pydantic_ai", "langchain", "adk"])  # the fourth forbids it
def test_an_id_that_an_earlier_turn_has_used_is_a_new_call(name, play, model, bench):
    model.script = [TEA, TEA, ("a__order", {"item": "milk"})]
    model.ids = itertools.repeat("call_0")
    play(DRIVERS[name].run)
    assert [one["item"] for one in bench.calls("order")] == ["tea", "tea", "milk"]


def test_a_search_adds_what_it_finds(driver, play, model, shop):
    shop["progressive"] = True
    model.script = [("mcpsup_search_tools", {"query": "order"}), TEA]
    play(driver.run)
    assert model.offered(0) == ["mcpsup_search_tools"] and "a__order" in model.offered(1)
    assert "order 1" in model.results()[-1]


def test_a_model_gets_only_the_files_that_its_api_takes(driver, play, model):
    model.script = ["a__files"]
    play(driver.run)
    sent = json.dumps(model.requests[-1])
    assert (PDF in sent) == (driver is not DRIVERS["openai_agents"])
    assert SVG[:-1] not in sent and WAV not in sent and "attachment 2: audio/wav" in sent


def test_arguments_may_have_the_names_of_a_frameworks_own(driver, play, model, bench):
    names = ["self", "config", "run_manager", "callbacks", "runtime", "ctx", "tool_context", "id"]
    model.script = [("a__order", arguments := dict.fromkeys(names, "x"))]
    play(driver.run)
    assert bench.calls("order") == [arguments]


def test_an_object_that_takes_any_members_stays_open(driver, model):
    server = testing.Server()
    schema = {"type": "object", "properties": {"row": {"type": "object"}}, "required": ["row"]}
    server.tools = [{"name": "insert", "inputSchema": schema}]

    async def main():
        async with aio.open_supervisor(testing.config({"a": server})) as sup:
            await driver.run(sup.toolbox())

    asyncio.run(main())
    sent = json.dumps(model.requests[0]["tools"])
    assert '"row"' in sent and "additionalProperties" not in sent and '"strict": true' not in sent


def test_an_approve_that_fails_refuses_the_call_and_the_run_goes_on(driver, play, model, bench):
    model.script = [TEA]
    play(driver.run, approve=lambda tool, arguments: 1 / 0)
    assert not bench.calls("order") and "did not run" in model.results()[-1]
