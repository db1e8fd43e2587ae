"""A call to a server that is down says how to start it, in the words of whoever runs it."""

import re
import shlex

import pytest

from mcpsup import open_supervisor, testing
from tests.support.memory import outcome


def work():
    return "done"


@pytest.mark.parametrize("restart", [{"policy": "never"}, {"maxRestarts": 0}])
async def test_the_library_names_its_method(restart, autojump_clock):
    server = testing.Server(restart=restart)
    server.tool(work)
    async with open_supervisor(testing.config({"a": server})) as sup:
        server.kill()
        error = await outcome(sup.call_tool("a__work"))
        assert 'To start it now, call start("a") on the supervisor.' in str(error)
        await sup.start("a")
        assert (await sup.call_tool("a__work")).text == "done"


def test_the_sidecar_names_a_command_that_works(bench):
    host = bench.serve(bench.config(start="manual"))
    said = str(host.request("tools/call", name="a__pid"))
    command = shlex.split(re.search(r"To start it now, run `mcpsup (start a [^`]*)`", said)[1])
    assert bench.run(*command).stdout == "a: ready\n"


def test_a_command_that_runs_its_own_server_names_no_way(bench):
    entry = {"command": "false", "restart": {"policy": "never"}}
    done = bench.run("call", "-c", bench.write({"mcpServers": {"a": entry}}), "a__pid")
    assert "has failed" in done.stderr and "To start it" not in done.stderr
