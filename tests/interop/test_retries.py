"""The official Python SDK retries with an idempotency key, on a new connection."""

import asyncio
import sys

import mcp
import pytest

from tests.support.processes import MCPSUP, PATIENCE

SERVER = """
import asyncio, pathlib, sys
from mcp.server.mcpserver import MCPServer

server, folder = MCPServer("shop"), pathlib.Path(sys.argv[1])

@server.tool()
async def order(item: str) -> str:
    with (folder / "orders").open("a") as orders:
        orders.write(item)
    while not (folder / "go").exists():
        await asyncio.sleep(0.01)
    return f"ordered {item}"

server.run()
"""


@pytest.mark.parametrize("way", ["legacy", "auto", "connect"])
def test_a_retry_collects_the_answer(bench, way):
    shop = {"command": sys.executable, "args": ["-c", SERVER, str(bench.folder)]}
    config, orders = {"mcpServers": {"shop": shop}}, bench.folder / "orders"
    if way == "connect":
        args = [*MCPSUP[1:], "connect", "-c", bench.write(config), "--linger", "0"]
        bench.host(*args[2:])  # which keeps the daemon
        target = mcp.StdioServerParameters(
            command=MCPSUP[0], args=args, env=bench.env, cwd=bench.folder
        )
    else:
        target = bench.listen(config).url + "/mcp"

    def connect():
        return mcp.Client(target, mode="legacy" if way == "legacy" else "auto")

    def order(client, item):
        return client.call_tool("shop__order", {"item": item}, meta={"mcpsup/idempotencyKey": "k"})

    async def converse():
        async with connect() as client, asyncio.timeout(3 * PATIENCE):
            first = asyncio.create_task(order(client, "tea"))
            while not orders.exists():
                await asyncio.sleep(0.01)
            first.cancel()
            await asyncio.wait([first])
        async with connect() as client:
            (bench.folder / "go").touch()
            for _ in range(2):
                assert (await order(client, "tea")).content[0].text == "ordered tea"
            with pytest.raises(mcp.MCPError, match="other arguments"):
                await order(client, "coffee")

    asyncio.run(converse())
    assert orders.read_text() == "tea"
