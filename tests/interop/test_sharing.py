"""A FastMCP server that several clients share."""

import asyncio
import socket
import subprocess

import mcp
import pytest

from tests.interop.differential.client import LEGACY, MODERN, Client
from tests.interop.differential.sessions import SERVERS
from tests.support.processes import MCPSUP, wait_for

COMMAND, *ARGS = map(str, SERVERS["fastmcp"].command)
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("is_remote", [True, False], ids=["remote", "local"])
def test_each_client_has_its_own_session_over_http(bench, is_remote):
    port = free_port()
    env, entry = QUIET | {"HTTP_PORT": str(port)}, {"url": f"http://127.0.0.1:{port}/mcp"}
    if is_remote:
        bench.env |= env
        bench.spawn([COMMAND, *ARGS], stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(port))
    else:
        entry |= {"command": COMMAND, "args": ARGS, "env": env}
    sidecar = bench.listen({"mcpServers": {"a": entry}, "startupWait": 60})
    wait_for(lambda: is_listening(port))

    async def counts(url):
        async with mcp.Client(url, mode="legacy") as one, mcp.Client(url, mode="legacy") as other:
            return [
                (await who.call_tool("count")).content[0].text for who in (one, one, other, one)
            ]

    urls = f"http://127.0.0.1:{port}/mcp", f"{sidecar.url}/servers/a/mcp"
    assert [asyncio.run(counts(url)) for url in urls] == [["1", "2", "1", "3"]] * 2


@pytest.mark.parametrize(
    ("order", "on_http"),
    [((LEGACY, MODERN), False), ((MODERN, LEGACY), False), ((MODERN, LEGACY), True)],
)
def test_hosts_of_both_eras_lose_nothing_behind_connect(bench, order, on_http):
    entry = {"command": COMMAND, "args": ARGS, "env": QUIET, "prefix": ""}
    if on_http:
        port = free_port()
        entry |= {"url": f"http://127.0.0.1:{port}/mcp", "env": QUIET | {"HTTP_PORT": str(port)}}
    config, hosts = bench.write({"mcpServers": {"a": entry}, "startupWait": 60}), {}
    for revision in order:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = bench.spawn([*MCPSUP, "connect", "-c", config, "--linger", "0"], **pipes)
        hosts[revision] = host = Client(process, revision, bench.folder, False)
        with host.step("greet"):
            host.greet()
    legacy, modern = hosts[LEGACY], hosts[MODERN]
    with legacy.step("use"), modern.step("use"):
        assert "Ada" in str(legacy.call("elicit"))
        assert [legacy.call("count")["structuredContent"]["result"] for _ in "12"] == [1, 2]
        assert "Ada, a sample, the root" in str(modern.call("ask"))
        modern.finish_task(modern.start_task("interview"))
    assert "interviewed Ada" in str(modern.transcript)
    assert bench.run("shutdown", "-c", config).returncode == 0
