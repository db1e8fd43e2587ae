"""What a replayed server gives, to the library and to clients of each revision."""

import asyncio
import re
from pathlib import Path

import pytest
import trio

import mcpsup.aio
import mcpsup.sync
from mcpsup import testing
from tests.support.memory import META, MODERN, outcome, supervise, text, tool
from tests.support.recordings import Trace
from tests.support.sessions import connect

ROOT = Path(__file__).parents[2]
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
WHOLE = {"content": [IMAGE], "structuredContent": {"n": [1.5]}, "isError": True, "_meta": {"x": 1}}


def replay(trace, **settings):
    return {"a": testing.Replay(trace.save(), **settings)}


def test_the_example_in_the_docs_passes(tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/replay.md").read_text(), re.DOTALL)
    trace = Trace(tmp_path / "time.jsonl", server="time")
    trace.pair("tools/list", {}, {"tools": [tool("get_current_time")]})
    trace.call("get_current_time", {"timezone": "UTC"}, '{"timezone": "UTC"}')
    trace.save()
    exec(code, names := {"__file__": str(tmp_path / "test_agent.py")})
    [test] = [one for name, one in names.items() if name.startswith("test_")]
    test()


async def test_the_server_is_described_and_listed_as_recorded(either, autojump_clock):
    async with mcpsup.open_supervisor(testing.config(replay(either))) as sup:
        assert [one.name for one in await sup.list_tools()] == ["a__get", "a__put"]
        assert [one.name for one in await sup.list_prompts()] == ["a__greet"]
        assert [one.uri for one in await sup.list_resources()] == ["note://1"]
        assert [one.uri_template for one in await sup.list_resource_templates()] == ["note://{n}"]
        status = sup.status()["a"]
    assert (status.instructions, status.revision == MODERN) == ("Get first.", either.modern)


async def test_results_and_errors_of_each_kind_of_call_are_whole(either, autojump_clock):
    contents = {"contents": [{"uri": "note://7", "blob": "aGk="}]}
    prompt = {"messages": [{"role": "user", "content": IMAGE}]}
    completed = {"ref": {"type": "ref/prompt", "name": "greet"}}
    completed["argument"] = {"name": "who", "value": "A"}
    either.call("get", {}, WHOLE)
    either.refuse(either.start("put"), -32099, "full", data={"free": 0})
    either.pair("resources/read", {"uri": "note://7"}, contents)
    either.pair("prompts/get", {"name": "greet", "arguments": {"who": "Ada"}}, prompt)
    either.pair("completion/complete", completed, {"completion": {"values": ["Ada"]}})
    async with supervise(replay(either)) as sup:
        assert (await sup.call_tool("a__get")).raw == WHOLE
        error = await outcome(sup.call_tool("a__put"))
        assert (error.code, error.message, error.data) == (-32099, "full", {"free": 0})
        assert (await sup.read_resource("note://7")).raw == contents
        assert (await sup.get_prompt("a__greet", {"who": "Ada"})).raw == prompt
        assert (await sup.complete("who", "A", prompt="a__greet")).values == ["Ada"]


def test_it_runs_under_asyncio_and_threads(trace):
    trace.call("get", {}, "got")

    async def main():
        async with mcpsup.aio.open_supervisor(testing.config(replay(trace))) as sup:
            return await sup.call_tool("a__get")

    with mcpsup.sync.open_supervisor(testing.config(replay(trace))) as sup:
        assert sup.call_tool("a__get").text == asyncio.run(main()).text == "got"


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-11-25", MODERN])
async def test_a_client_of_any_revision_gets_its_own_form(either, revision, autojump_clock):
    audio = {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"}
    either.call("get", {}, {"content": [audio]})
    async with connect(replay(either), revision, only="a") as peer:
        result = await peer.call("get")
    meta = peer.greeting.get("_meta", {})
    assert meta.get(META + "serverInfo", peer.greeting.get("serverInfo"))["name"] == "recorded a"
    assert result["content"][0]["type"] == ("text" if revision == "2024-11-05" else "audio")
    assert ("resultType" in result) == (revision == MODERN)


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
async def test_a_calls_progress_and_logs_come_with_the_new_callers_token(
    either, revision, autojump_clock
):
    slow = either.start("put")
    quick = either.start("get")
    either.notify("progress", progressToken=slow, progress=1, total=2)
    either.notify("progress", progressToken=quick, progress=9)
    either.answer(quick, "got")
    either.notify("message", level="warning", data="nearly full")
    either.answer(slow, "put")
    either.notify("message", level="warning", data="of no call")
    async with connect(replay(either), revision, only="a") as peer:
        meta = {"progressToken": "mine", META + "logLevel": "info"}
        await peer.request("tools/call", name="put", _meta=meta)
    assert peer.notifications("progress") == [{"progress": 1, "total": 2, "progressToken": "mine"}]
    assert [one["data"] for one in peer.notifications("message")] == ["nearly full"]


@pytest.mark.parametrize("announced", ["during", "after", "never"])
async def test_a_list_changes_with_the_call_that_changed_it(either, announced, autojump_clock):
    either.call("get", {}, "got")
    id = either.start("put")
    if announced == "during":
        either.notify("tools/list_changed")
    either.answer(id, "put")
    if announced == "after":
        either.notify("tools/list_changed")
    either.pair("tools/list", {}, {"tools": [tool("get")], "nextCursor": "2"})
    either.pair("tools/list", {"cursor": "2"}, {"tools": [tool("new")]})
    either.call("new", {}, "fresh")
    async with supervise(replay(either)) as sup:
        await sup.call_tool("a__get")
        assert [one.own_name for one in await sup.list_tools()] == ["get", "put"]
        await sup.call_tool("a__put")
        assert [one.own_name for one in await sup.list_tools()] == ["get", "new"]
        assert (await sup.call_tool("a__new")).text == "fresh"


async def test_a_list_that_changed_before_any_call_is_the_first_one(trace, autojump_clock):
    trace.notify("tools/list_changed")
    trace.pair("tools/list", {}, {"tools": [tool("late")]})
    async with supervise(replay(trace)) as sup:
        assert [one.own_name for one in await sup.list_tools()] == ["late"]


async def test_a_subscriber_hears_of_the_update_that_a_call_caused(
    tmp_path, modern, autojump_clock
):
    trace = Trace(tmp_path / "a.jsonl", modern=modern, resources={"subscribe": True})
    trace.call("put", {}, "put")
    trace.notify("resources/updated", uri="note://1")
    async with supervise(replay(trace)) as sup:
        await sup.subscribe("note://1")
        await sup.call_tool("a__put")
        await trio.sleep(1)
        assert [one.uri for one in sup.seen(mcpsup.ResourceUpdated)] == ["note://1"]


async def test_faults_strike_a_replay_too_and_it_keeps_its_place(either, autojump_clock):
    for answer in "123":
        either.call("put", {}, answer)
    servers = replay(either)
    async with supervise(servers) as sup:
        assert (await sup.call_tool("a__put")).text == "1"
        servers["a"].crash_during("put")
        assert (await outcome(sup.call_tool("a__put"))).kind == "outcome_unknown"
        assert (await sup.call_tool("a__put")).text == "3"
    assert len(servers["a"].calls("put")) == 3


async def test_a_function_takes_the_place_of_a_recorded_tool(trace, autojump_clock):
    trace.call("get", {}, "recorded")
    trace.call("put", {}, "put")
    trace.pair("tools/list", {}, {"tools": [tool("put")]})
    servers = replay(trace)

    @servers["a"].tool
    def get():
        return "own"

    async with supervise(servers) as sup:
        await sup.call_tool("a__put")
        assert [one.own_name for one in await sup.list_tools()] == ["put", "get"]
        assert (await sup.call_tool("a__get")).raw == text("own")
