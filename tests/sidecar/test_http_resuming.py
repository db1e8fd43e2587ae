"""A legacy client that loses a stream gets the rest of it, or a clear answer that it cannot."""

import json

import pytest
import trio
import trio.testing

from mcpsup.sidecar.http import replay_buffer, unsent_budget
from tests.support.memory import Server, asking, text, tool
from tests.support.memory_http import serving


async def sized(process, request):
    arguments = request["params"]["arguments"]
    await trio.sleep(arguments.get("sleep", 0))
    return text("x" * arguments["size"])


async def rest_of(client, last):
    return await (await client.get(last)).messages()


@pytest.mark.parametrize("away", [0, 10, 290])
@pytest.mark.parametrize("revision", ["2025-11-25", "2025-06-18"])
async def test_a_cut_call_gets_only_its_own_later_events_and_runs_once(
    autojump_clock, revision, away
):
    async with serving(server := Server()) as site:
        client = await site.join(revision)
        await client.start_and_lose(ticks=5)
        last = await client.start_and_lose(ticks=3)
        await trio.sleep(away)
        *progress, answer = await rest_of(client, last)
    expected = [0, 1, 2] if revision == "2025-11-25" else [1, 2]
    assert [one["params"]["progress"] for one in progress] == expected
    assert (answer["id"], answer["result"]) == (2, text("write"))
    assert len(server.calls("write")) == 2 and not server.received("notifications/cancelled")


@pytest.mark.parametrize("revision", ["2025-11-25", "2025-06-18", "2025-03-26"])
async def test_only_a_client_that_knows_the_priming_event_gets_it(autojump_clock, revision):
    async with serving(Server()) as site:
        client = await site.join(revision)
        exchange = await client.start(ticks=1)
        first, second = await exchange.event(), await exchange.event()
        assert (await client.start()).headers["content-type"] == "application/json"
    assert (first["data"] == "") == (revision == "2025-11-25")
    assert first["retry"] == "1500" and first["id"] != second["id"]


async def test_a_stream_can_be_cut_again_and_a_new_connection_replaces_a_dead_one(autojump_clock):
    async with serving(Server()) as site:
        client = await site.join()
        dead = await client.get(await client.start_and_lose(sleep=5))
        rest = await rest_of(client, (await dead.event())["id"])
        assert [one["id"] for one in rest] == [1] and await dead.messages() == []


async def test_a_question_waits_for_the_client_to_resume(autojump_clock):
    ask = asking("elicitation/create")["tools/call"]

    async def ask_later(process, request):
        await trio.sleep(1)
        return await ask(process, request)

    async with serving(Server(on={"tools/call": ask_later})) as site:
        client = await site.join(elicitation={})
        last = await client.start_and_lose()
        await trio.sleep(5)
        question = await (resumed := await client.get(last)).message()
        await client.post({"id": question["id"], "result": {"action": "decline"}})
        assert "decline" in json.dumps(await resumed.messages())


@pytest.mark.parametrize("why", ["age", "size", "replica"])
async def test_an_answer_that_is_gone_is_an_error_that_says_it_may_have_run(
    autojump_clock, monkeypatch, why
):
    monkeypatch.setattr(replay_buffer, "MAX_KEPT_FOR_A_SESSION", 10_000)
    async with serving(Server(on={"tools/call": sized})) as site:
        client = await site.join()
        last = await client.start_and_lose(sleep=1, size=10_000 if why == "size" else 1)
        await trio.sleep(302 if why == "age" else 2)
        if why == "replica":
            site.restart()
        event = await (await client.get(last)).event()
        assert (await client.get(event["id"])).status == 204
    answer = json.loads(event["data"])
    assert answer["id"] == 1 and answer["error"]["data"]["mayHaveRun"]


async def test_a_lost_request_whose_id_is_too_long_to_name_gets_a_status(autojump_clock):
    async with serving(Server()) as site:
        client, params = await site.join(), {"name": "a__write", "arguments": {"sleep": 1}}
        exchange = await client.post({"id": "x" * 500, "method": "tools/call", "params": params})
        last = (await exchange.event())["id"]
        site.restart()
        assert len(last) < 100 and (await client.get(last)).status == 410


@pytest.mark.parametrize("revision", ["2025-11-25", "2025-06-18"])
async def test_a_client_is_told_not_to_come_back_for_a_cancelled_call(autojump_clock, revision):
    async with serving(Server()) as site:
        client = await site.join(revision)
        last = (await (exchange := await client.start(ticks=9)).event())["id"]
        await client.post({"method": "notifications/cancelled", "params": {"requestId": 1}})
        while event := await exchange.event():
            last = event["id"]
        assert (await client.get(last)).status == 204


async def test_an_id_that_is_made_up_or_of_another_session_is_refused(autojump_clock):
    async with serving(Server()) as site:
        client, other = await site.join(), await site.join()
        last, own = await client.start_and_lose(sleep=1), await other.start_and_lose(sleep=1)
        for id in (last, "7", "é", own.replace(".1.", ".99."), own + "." * 9000):
            assert (await other.get(id)).status == 400
        borrowed = f"{own.split('.')[0]}.{last.split('.', 1)[1]}"
        assert ["error" in one for one in await rest_of(other, borrowed)] == [True]
        await site.send("DELETE", "/mcp", client.headers)
        assert (await client.get(last)).status == 404


@pytest.mark.parametrize("limit", ["MAX_KEPT_FOR_A_SESSION", "MAX_KEPT_IN_TOTAL"])
async def test_answers_that_were_sent_make_way_for_one_that_is_awaited(
    autojump_clock, monkeypatch, limit
):
    monkeypatch.setattr(replay_buffer, limit, 30_000)
    async with serving(Server(on={"tools/call": sized})) as site:
        client = await site.join()
        last = await client.start_and_lose(sleep=1, size=10_000)
        for _ in range(5):
            await client.call(sleep=1, size=10_000)
        assert "result" in (await rest_of(client, last))[0]


async def test_nothing_is_kept_past_its_age(autojump_clock):
    async with serving(Server()) as site:
        client = await site.join()
        await client.call(ticks=2)
        await client.start_and_lose(ticks=2)
        await trio.sleep(310)
        streams = site.app.sessions.find(site.app.main, client.headers["mcp-session-id"]).streams
        assert not streams._streams and not streams.buffer._kept


@pytest.mark.parametrize("resumes", [True, False])
async def test_the_get_stream_brings_what_was_missed_once(autojump_clock, resumes):
    async with serving(server := Server()) as site:
        client = await site.join()
        last = (await (stream := await client.get()).event())["id"]
        await stream.cut()
        server.tools = [tool("new")]
        server.process.announce()
        await trio.sleep(5)
        stream = await client.get(last if resumes else None)
        await site.send("DELETE", "/mcp", client.headers)
        assert [one["method"] for one in await stream.messages()] == [
            "notifications/tools/list_changed"
        ]


async def test_a_get_stream_that_is_lost_starts_again_with_news_of_every_list(autojump_clock):
    async with serving(Server()) as site:
        client = await site.join()
        last = (await (await client.get()).event())["id"]
        site.restart()
        stream = await client.get(last)
        heard = {(await stream.message())["method"].split("/")[1] for _ in range(3)}
    assert heard == {"tools", "prompts", "resources"}


async def test_a_get_stream_that_was_replaced_does_not_take_its_place_back(autojump_clock):
    async with serving(Server()) as site:
        client = await site.join()
        first, _ = await client.get(), await client.get()
        while event := await first.event():
            last = event["id"]
        assert (await client.get(last)).status == 204


@pytest.mark.parametrize("sleep", [0, 1], ids=["plain", "stream"])
async def test_unsent_output_is_bounded_in_total_and_a_reader_is_spared(
    autojump_clock, monkeypatch, sleep
):
    monkeypatch.setattr(unsent_budget, "MAX_UNSENT_IN_TOTAL", 700_000)
    async with serving(Server(on={"tools/call": sized})) as site:
        params = {"name": "a__write", "arguments": {"size": 300_000, "sleep": sleep}}
        call, stalled = {"id": 1, "method": "tools/call", "params": params}, []
        for _ in range(3):
            client = await site.join()
            stalled.append(await client.post(call, pair=trio.testing.lockstep_stream_pair))
            await trio.sleep(2)
        assert await (await site.join()).call(size=300_000) == text("x" * 300_000)
        sizes = [sum([len(data) async for data in one.stream]) for one in stalled]
        assert [size > 200_000 for size in sizes] == [False, False, True]
        assert site.app.unsent_budget._total == 0
