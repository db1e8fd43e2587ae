"""On Windows, nothing that a server started is left behind."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from mcpsup import open_supervisor
from mcpsup.platform import own_process, process_groups
from mcpsup.platform.process_tree import ProcessScanner
from tests.support.processes import alive, freeze, kill, until, wait_for
from tests.support.wrappers import wrapped

MEMORY = Path(__file__).parent / ".installed/node_modules/@modelcontextprotocol/server-memory"
# As npx does, it runs the package's own batch file through cmd.
NPX = """
const [shim, script] = process.argv.slice(2);
const line = `""${shim}" "${script}""`;
const options = {stdio: "inherit", windowsVerbatimArguments: true};
require("child_process").spawn("cmd.exe", ["/d", "/s", "/c", line], options)
  .on("exit", process.exit);
"""


def family(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def are_gone(processes):
    return not any(one.is_running() for one in processes)


def named(processes, name):
    return [one for one in processes if one.name().removesuffix(".exe") == name]


def test_server_memory_behind_npx_survives_its_kill_and_goes_with_mcpsup(bench):
    (folder := bench.folder / "Program Files").mkdir()
    (folder / "npx.js").write_text(NPX)
    shim = wrapped(folder / "server", ["node"])["command"]
    entry = wrapped(folder / "npx", ["node", str(folder / "npx.js"), shim])
    entry["args"].append(str(MEMORY / "dist/index.js"))
    entry["env"] = {"MEMORY_FILE_PATH": str(bench.folder / "memory.json")}
    host = bench.serve({"mcpServers": {"m": entry}})
    wait_for(lambda: host.request("tools/list")["result"]["tools"])  # the chain starts slowly
    entity = {"name": "Jürgen", "entityType": "person", "observations": []}
    host.text("m__create_entities", entities=[entity])

    first = family(host.process.pid)
    chain = named(first, "cmd") + named(first, "node")
    assert len(chain) == 4
    next(one for one in named(first, "node") if not named(one.children(), "cmd")).kill()
    wait_for(lambda: are_gone(chain))
    assert json.loads(host.text("m__read_graph"))["entities"][0]["name"] == "Jürgen"

    second = family(host.process.pid)
    assert len(named(second, "node")) == 2
    for one in named(second, "node"):
        one.suspend()  # so that the end of their input cannot be what ends them
    host.process.kill()
    wait_for(lambda: are_gone(second))


@pytest.mark.parametrize("ending", ["stop", "crash", "hang"])
async def test_every_descendant_ends_with_its_server_even_one_that_broke_away(bench, ending):
    entry = wrapped(bench.folder / "run", bench.command(spin=True))
    config = bench.config(**entry, stopTimeout=0.2, health={"interval": 0.1, "timeout": 0.5})
    async with open_supervisor(config) as sup:
        pids = [(await sup.call_tool("a__spawn", {"detached": one})).text for one in (False, True)]
        server = (await sup.call_tool("a__pid")).text
        await (
            sup.stop("a") if ending == "stop" else (kill if ending == "crash" else freeze)(server)
        )
        await until(lambda: not any(map(alive, [server, *pids])))
        assert sup.status()["a"].detached_pids == ()


async def test_a_stop_closes_stdin_first_and_lets_the_server_finish(bench):
    async with open_supervisor(bench.config(**wrapped(bench.folder / "run", bench.command()))):
        pass
    assert bench.events() == ["start", "end of input"]


async def test_memory_counts_the_whole_job(bench):
    async with open_supervisor(bench.config()) as sup:
        leader = sup.status()["a"].pid
        child = int((await sup.call_tool("a__spawn", {"detached": True})).text)
        assert {leader, child} <= set(process_groups.living_members([leader]))
        assert await ProcessScanner().measure(leader) > psutil.Process(leader).memory_info().rss
    assert process_groups.living_members([leader]) == []


async def test_restarts_leak_no_descriptor_and_no_process(bench):
    before = own_process.open_descriptors(), psutil.Process().children()
    async with open_supervisor(bench.config(restart={"maxRestarts": 99, "backoff": 0})) as sup:
        for _ in range(3):
            await kill((await sup.call_tool("a__pid")).text)
    await until(lambda: (own_process.open_descriptors(), psutil.Process().children()) == before)


def test_a_server_inherits_no_handle_of_its_host(bench):
    program = """
import os, sys, trio, mcpsup
async def main():
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    async with mcpsup.open_supervisor(sys.argv[1], strict=True):
        os.close(writing)
        sys.stdout.write(repr(os.read(reading, 1)))  # which would wait for the server to end
trio.run(main)
"""
    host = bench.spawn([sys.executable, "-c", program, bench.write(bench.config())], stdout=-1)
    assert host.communicate(timeout=20)[0] == b"b''"
