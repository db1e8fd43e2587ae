"""Real parts that once made a write land in the wrong folder, or run five times."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import mcp
import pytest

from mcpsup import open_supervisor
from tests.support.memory import outcome
from tests.support.processes import MCPSUP, kill, wait_for

FILESYSTEM = str(Path(__file__).with_name("node_modules") / ".bin" / "mcp-server-filesystem")
ROUNDS = 5


@pytest.fixture
def folders(bench):
    """The one that server-filesystem is started on, and two roots."""
    made = [bench.folder.resolve() / name for name in ("own", "one", "two")]
    for folder in made:
        folder.mkdir()
    return made


def written(folders):
    return [sorted(path.name for path in folder.iterdir()) for folder in folders]


def files_entry(folders):
    return {"command": FILESYSTEM, "args": [str(folders[0])], "restart": {"maxRestarts": 100}}


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_write_straight_after_a_kill_lands_in_the_hosts_root(bench, folders, mode):
    async def list_roots(context):
        return mcp.types.ListRootsResult(roots=[mcp.types.Root(uri=folders[1].as_uri())])

    path = bench.write({"mcpServers": {"files": files_entry(folders)}})
    parameters = mcp.StdioServerParameters(
        command=MCPSUP[0], args=[*MCPSUP[1:], "serve", "-c", path], env=bench.env
    )
    async with mcp.Client(parameters, mode=mode, list_roots_callback=list_roots) as client:
        for number in range(ROUNDS):
            arguments = {"path": str(number), "content": "x"}
            assert not (await client.call_tool("files__write_file", arguments)).is_error
            await kill(json.loads(bench.run("status", "--json").stdout)["servers"]["files"]["pid"])
        assert (
            bench.run("call", "-c", path, "files__write_file", "path=x", "content=x").returncode
            == 0
        )
    assert written(folders) == [["x"], [str(number) for number in range(ROUNDS)], []]


async def test_a_write_straight_after_set_roots_lands_in_that_root(folders):
    async with open_supervisor({"mcpServers": {"files": files_entry(folders)}}) as sup:
        for number in range(2 * ROUNDS):
            await sup.set_roots([folders[1 + number % 2]])
            if number >= ROUNDS:
                await kill(sup.status()["files"].pid)
            await sup.call_tool("files__write_file", {"path": str(number), "content": "x"})
        assert sup.status()["files"].restarts == ROUNDS
    assert written(folders) == [[], list("02468"), list("13579")]


# The official SDK's server. It runs the write, and dies before it answers.
DYING_SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")

@server.tool()
def order() -> str:
    with open(sys.argv[2], "a") as orders:
        orders.write("order\\n")
    os._exit(1)

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), json_response=True)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def varnish(bench):
    """Puts a stock Varnish in front of a port, and gives its URL once that port answers."""

    def start(backend):
        port, folder = free_port(), bench.stack.enter_context(tempfile.TemporaryDirectory())
        addresses = ["-a", f"127.0.0.1:{port}", "-b", f"127.0.0.1:{backend}", "-T", "none"]
        bench.spawn([shutil.which("varnishd"), "-F", "-j", "none", "-n", folder, *addresses])
        wait_for(lambda: status_of(f"http://127.0.0.1:{port}/other") == 404)
        return f"http://127.0.0.1:{port}/mcp"

    return start


def status_of(url):
    try:
        return httpx.post(url).status_code
    except httpx.HTTPError:
        return None


async def test_a_write_whose_server_drops_the_connection_behind_varnish_runs_once(remote, varnish):
    remote.on["tools/call"] = remote.effects.append
    config = remote.config(url=varnish(remote.base.rpartition(":")[2]))
    async with open_supervisor(config, strict=True) as sup:
        failure = await outcome(sup.call_tool("a__write"))
    assert (failure.kind, len(remote.effects)) == ("outcome_unknown", 1)
    assert "HTTP 503" in str(failure)


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
async def test_a_write_whose_server_dies_behind_varnish_runs_once(bench, varnish, protocol):
    port, orders = free_port(), bench.folder / "orders"
    bench.spawn([sys.executable, "-c", DYING_SERVER, str(port), orders], stdout=subprocess.DEVNULL)
    config = {"mcpServers": {"shop": {"url": varnish(port), "protocol": protocol}}}
    async with open_supervisor(config, strict=True) as sup:
        failure = await outcome(sup.call_tool("shop__order"))
    assert (failure.kind, orders.read_text()) == ("outcome_unknown", "order\n")
    assert "HTTP 503" in str(failure)
