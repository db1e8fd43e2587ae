"""The official Python SDK, through `mcpsup serve`, to five published servers."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import mcp
import psutil
import pytest

from tests.support.processes import MCPSUP, alive, kill, until

NPM = Path(__file__).with_name("node_modules") / ".bin"
PYPI = Path(sys.executable).parent


@pytest.fixture
def project(bench):
    folder = bench.folder / "project"
    folder.mkdir()
    (folder / "note.txt").write_text("a note")
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


def servers(project):
    """Each server's entry, one call to it, and something that its answer must hold."""
    entity = {"name": "Ada", "entityType": "person", "observations": []}
    memory = project.parent / "memory.jsonl"
    memory.write_text(json.dumps({"type": "entity", **entity}))
    return {
        "everything": (
            {"command": str(NPM / "mcp-server-everything")},
            "echo",
            {"message": "hi"},
            "hi",
        ),
        "memory": (
            {"command": str(NPM / "mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(memory)}},
            *("read_graph", {}, "Ada"),
        ),
        "filesystem": (
            {"command": str(NPM / "mcp-server-filesystem"), "args": [str(project)]},
            *("write_file", {"path": str(project / "new.txt"), "content": "x"}, "new.txt"),
        ),
        "time": (
            {"command": str(PYPI / "mcp-server-time")},
            "get_current_time",
            {"timezone": "UTC"},
            "UTC",
        ),
        "git": (
            {"command": str(PYPI / "mcp-server-git")},
            "git_status",
            {"repo_path": str(project)},
            "note.txt",
        ),
    }


def sidecar(bench, entries):
    path = bench.write({"mcpServers": entries, "startupWait": 40})
    return mcp.StdioServerParameters(command=MCPSUP[0], args=[*MCPSUP[1:], "serve", "-c", path])


def descendants():
    return [one for one in psutil.Process().children(recursive=True) if alive(one.pid)]


@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_each_server_is_killed_and_its_next_call_succeeds(bench, project, mode, revision):
    cases, family = servers(project), set()
    entries = {name: case[0] for name, case in cases.items()}
    async with mcp.Client(sidecar(bench, entries), mode=mode) as client:
        assert client.protocol_version == revision
        assert '<server name="everything">' in client.instructions
        listed = {tool.name for tool in (await client.list_tools()).tools}
        for name, (entry, tool, arguments, expected) in cases.items():
            assert f"{name}__{tool}" in listed
            before = await client.call_tool(f"{name}__{tool}", arguments)
            family.update(descendants())
            [process] = [one for one in descendants() if entry["command"] in one.cmdline()[:2]]
            await kill(process.pid)
            after = await client.call_tool(f"{name}__{tool}", arguments)
            for result in (before, after):
                assert not result.is_error and expected in result.content[0].text
            assert "restarted" in after.content[-1].text
        family.update(descendants())
    assert len(family) >= 12, "mcpsup, its guardian, and two of each server"
    await until(lambda: not any(alive(process.pid) for process in family))


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_prompts_resources_progress_and_questions_cross(bench, project, mode):
    steps = []

    async def on_progress(progress, total, message):
        steps.append(progress)

    async def on_sample(context, params):
        content = mcp.types.TextContent(type="text", text="a sampled answer")
        return mcp.types.CreateMessageResult(role="assistant", content=content, model="test")

    parameters = sidecar(bench, {"e": servers(project)["everything"][0]})
    async with mcp.Client(parameters, mode=mode, sampling_callback=on_sample) as client:
        assert (await client.get_prompt("e__simple-prompt")).messages
        listed = (await client.list_resources()).resources[0].uri
        template = (await client.list_resource_templates()).resource_templates[0].uri_template
        for uri in (listed, template.format(resourceId=1)):
            assert (await client.read_resource(uri)).contents[0].uri == uri
        arguments = {"duration": 0.3, "steps": 3}
        await client.call_tool(
            "e__trigger-long-running-operation", arguments, progress_callback=on_progress
        )
        sampled = await client.call_tool("e__trigger-sampling-request", {"prompt": "?"})
        assert "a sampled answer" in sampled.content[0].text
    assert steps[:2] == [1, 2]


def test_they_come_through_chaos(bench, project):
    cases = servers(project)
    path = bench.write({"mcpServers": {name: case[0] for name, case in cases.items()}})
    calls = [("--call", f"{name}__{case[1]}", json.dumps(case[2])) for name, case in cases.items()]
    command = [*MCPSUP, "chaos", "-c", path, "--duration", "20s", "--seed", "1", "--json"]
    done = subprocess.run([*command, *itertools.chain(*calls)], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["violations"]) == (0, []), done.stderr
    assert all(server["timeline"] and server["answered"] for server in report["servers"].values())
