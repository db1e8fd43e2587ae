"""Published servers and the official clients, over the network."""

import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import mcp
import pytest

from mcpsup import open_supervisor
from tests.support.processes import wait_for

HERE = Path(__file__).parent
NODE = ["node", "--require", str(HERE.parent / "support" / "loopback.cjs")]
FIXTURE = str(HERE.parent / "conformance" / "fixture_server.py")
BOTH_ERAS = {
    era: {"command": sys.executable, "args": [FIXTURE, era]} for era in ("legacy", "modern")
}
ASKING = [f"{era}__test_streaming_elicitation" for era in BOTH_ERAS]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(("mode", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_server_everything_is_restarted_mid_run(bench, mode, path):
    def start():
        command = [*NODE, HERE / "node_modules" / ".bin" / "mcp-server-everything", mode]
        process = bench.spawn(command, stdout=subprocess.DEVNULL)
        wait_for(lambda: is_open(port))
        return process

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    bench.env["PORT"] = str(port)
    server, steps = start(), []
    async with open_supervisor(
        {"mcpServers": {"e": {"url": f"http://127.0.0.1:{port}/{path}"}}}
    ) as sup:
        arguments = {"duration": 0.3, "steps": 3}
        await sup.call_tool(
            "e__trigger-long-running-operation", arguments, on_progress=steps.append
        )
        await sup.subscribe((await sup.list_resources())[0].uri)
        server.kill()
        server.wait()
        start()
        with sup.events() as events:
            # This one is not read-only, so it may be sent only once.
            assert (await sup.call_tool("e__toggle-subscriber-updates")).restarted
            async for event in events:
                if event.name == "resource_updated":
                    break
    assert [step.progress for step in steps] == [1, 2, 3]


@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_python_sdk_is_asked_by_servers_of_both_eras(bench, mode, revision):
    async def on_elicit(context, params):
        return mcp.types.ElicitResult(action="accept", content={"name": "Ada"})

    async def converse(url):
        async with mcp.Client(url, mode=mode, elicitation_callback=on_elicit) as client:
            assert client.protocol_version == revision
            for name in ASKING:
                assert "Ada" in (await client.call_tool(name, {})).content[0].text

    # On trio, the SDK's HTTP client leaves async generators unclosed.
    asyncio.run(converse(bench.listen({"mcpServers": BOTH_ERAS}).url + "/mcp"))


@pytest.mark.parametrize(
    ("kind", "address"),
    [
        ("modern", "http://{}/mcp"),
        ("http", "http://{}/mcp"),
        ("sse", "http://{}/sse"),
        ("ws", "ws://{}/mcp"),
    ],
)
def test_the_typescript_sdks_are_asked_by_servers_of_both_eras(bench, kind, address):
    url = address.format(f"127.0.0.1:{bench.listen({'mcpServers': BOTH_ERAS}).port}")
    done = subprocess.run(
        [*NODE, HERE / "client.mjs", kind, url], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert list(seen["answers"]) == ASKING and all("Ada" in one for one in seen["answers"].values())
    assert (seen.get("revision") == "2026-07-28") == (kind == "modern")
