"""Real servers, recorded with `trace -o`, and replayed to the official Python SDK in both eras."""

import contextlib
import signal
import subprocess
from pathlib import Path

import mcp
import pytest

from mcpsup import open_supervisor, testing
from tests.support.processes import MCPSUP, PATIENCE, until

HERE = Path(__file__).parent
NPM = HERE / "node_modules/.bin"
PEER = HERE / "differential"


async def everything(client, call):
    await call("get-tiny-image")
    await call("get-structured-content", location="Chicago")
    await call("get-sum", a="no number")
    await call("trigger-long-running-operation", duration=0.2, steps=2)
    await call("trigger-sampling-request", prompt="Say something.")
    await call("trigger-elicitation-request")
    yield (await client.get_prompt("args-prompt", {"city": "Oslo"})).messages
    yield (await client.read_resource("demo://resource/dynamic/blob/1")).contents
    prompt = mcp.types.PromptReference(type="ref/prompt", name="completable-prompt")
    yield (await client.complete(prompt, {"name": "department", "value": "E"})).completion
    with pytest.raises(mcp.MCPError) as raised:
        await client.read_resource("demo://resource/dynamic/text/none")
    yield raised.value.message


async def fastmcp(client, call):
    for tool in ("ask", "report", "fail", "count", "count", "interview"):
        await call(tool)
    yield await call("double", number=21)


SERVERS = {
    everything: [NPM / "mcp-server-everything"],
    fastmcp: [PEER / ".venv/bin/python", PEER / "fastmcp_server.py"],
}


@contextlib.asynccontextmanager
async def session(bench, mode, *arguments):
    """Gives a function that runs a script, and returns all that the client has seen."""
    seen, asked = [], set()  # the questions of one round come in any order

    async def on_progress(*report):
        seen.append(report)

    async def on_sample(context, params):
        asked.add(params.messages[0].content.text)
        content = mcp.types.TextContent(type="text", text="a sample")
        return mcp.types.CreateMessageResult(role="assistant", content=content, model="test")

    async def on_elicit(context, params):
        asked.add(params.message)
        return mcp.types.ElicitResult(action="accept", content={"name": "Ada"})

    async def on_roots(context):
        return mcp.types.ListRootsResult(roots=[{"uri": "file:///project", "name": "project"}])

    async def call(tool, **arguments):
        result = await client.call_tool(tool, arguments, progress_callback=on_progress)
        seen.append((result.content, result.structured_content, result.is_error))

    async def play(script):
        seen.append([(one.name, one.input_schema) for one in (await client.list_tools()).tools])
        return [[one async for one in script(client, call)], seen, asked]

    env = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    server = mcp.StdioServerParameters(
        command=MCPSUP[0], args=[*MCPSUP[1:], *map(str, arguments)], env=bench.env | env
    )
    callbacks = {"sampling_callback": on_sample, "elicitation_callback": on_elicit}
    async with mcp.Client(server, mode=mode, list_roots_callback=on_roots, **callbacks) as client:
        yield play


@contextlib.asynccontextmanager
async def recorded(bench):
    path = bench.folder / "recording.jsonl"
    tracer = bench.spawn([*MCPSUP, "trace", "-o", path], stdout=subprocess.DEVNULL)
    await until(lambda: path.exists() and path.stat().st_size)
    yield path
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait(PATIENCE) == 0


@pytest.mark.parametrize(("script", "mode"), [(everything, "legacy"), (fastmcp, "auto")])
async def test_a_replay_gives_either_era_what_the_real_server_gave(bench, script, mode):
    async with (
        session(bench, mode, "wrap", "--", *SERVERS[script]) as play,
        recorded(bench) as path,
    ):
        real = await play(script)
    for replay_mode in ("legacy", "auto"):
        async with session(bench, replay_mode, "replay", path) as play:
            assert await play(script) == real


async def test_a_recording_with_a_secret_and_a_crash_is_replayed_in_a_test(bench):
    host = bench.serve(bench.config(env={"API_KEY": "hunter2hunter2"}))
    async with recorded(bench) as path:
        first = host.text("a__pid")
        host.text("a__echo", text="key=hunter2hunter2&page=1")
        host.request("tools/call", name="a__exit")
        second = host.text("a__pid")
    replay = testing.Replay(path)
    async with open_supervisor(testing.config({"a": replay})) as sup:
        assert [(await sup.call_tool("a__pid")).text for _ in "123"] == [first, second, second]
        echoed = await sup.call_tool("a__echo", {"text": "key=another&page=1"})
    assert (echoed.text, replay.unrecorded) == ("key=[redacted]&page=1", [])
