"""The faults `slow` and `slice` change how output arrives, and nothing else."""

import socket
import sys
from pathlib import Path

import httpx
import pytest
import trio

from mcpsup import load_config
from mcpsup.chaos.history import Fault
from mcpsup.chaos.plan import Plan
from mcpsup.chaos.report import summarise
from mcpsup.chaos.run import perform
from mcpsup.chaos.throttle import Throttle
from mcpsup.chaos.throttled_http import throttle_answers
from tests.support.processes import IS_WINDOWS


@pytest.mark.parametrize(("fault", "size", "seconds"), [("slice", 1, 0), ("slow", 64, 0.08)])
async def test_output_comes_in_pieces_and_whole_again_afterwards(
    fault, size, seconds, autojump_clock
):
    throttle, data, pieces = Throttle(), "é✓\r\n".encode() * 32, []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(throttle.inject, fault, 1)
        await trio.sleep(0.5)
        waiting = bytearray(data)
        while waiting:
            pieces.append(await throttle.take(waiting))
        assert trio.current_time() == pytest.approx(0.5 + seconds)
    assert b"".join(pieces) == data and max(map(len, pieces)) == size
    assert await throttle.take(bytearray(data)) == data


async def test_an_answer_that_is_cancelled_halfway_leaves_no_reader_behind(autojump_clock):
    ended, throttle = [], Throttle()

    async def body():
        try:
            yield b"x" * 1000
            await trio.sleep_forever()
        finally:
            ended.append(True)

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body()))
    async with httpx.AsyncClient(transport=transport) as http, trio.open_nursery() as nursery:
        throttle_answers(http, throttle)
        nursery.start_soon(throttle.inject, "slow", 1)
        await trio.sleep(0.1)
        with trio.move_on_after(0.1):
            await http.get("http://127.0.0.1/")
        assert ended


async def test_no_call_fails_on_any_transport(bench, monkeypatch):
    url = (await trio.to_thread.run_sync(bench.listen, bench.config())).url
    urls = {"http": f"{url}/mcp", "sse": f"{url}/sse", "ws": f"ws{url[4:]}/mcp"}
    servers = {kind: {"url": one, "type": kind} for kind, one in urls.items()}
    servers["stdio"] = bench.entry("b")
    throttled, next_size = set(), Throttle.next_size

    async def noting(throttle):
        if size := await next_size(throttle):
            throttled.add((throttle, size))
        return size

    monkeypatch.setattr(Throttle, "next_size", noting)
    with socket.socket() as reserved:  # bound, so that nothing else is given the port
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = str(reserved.getsockname()[1])
        if IS_WINDOWS:  # where a listener shares its port with nothing
            reserved.close()
        inner = bench.write({"mcpServers": {"a": bench.entry("c")}}, "local.json")
        servers["local"] = {
            "command": sys.executable,
            "args": ["-m", "mcpsup", "serve", "-c", inner, "--listen", port],
            "url": f"http://127.0.0.1:{port}/mcp",
            "cwd": str(Path(inner).parent),
            "inheritEnv": True,
        }
        tools = [f"{name}__{'' if name == 'stdio' else 'a__'}write" for name in servers]
        plan = Plan(
            calls=[(tool, {"key": "é✓😀 {n}"}) for tool in tools],
            duration=0.2,
            script=[Fault(0.1, name, fault) for name in servers for fault in ("slice", "slow")],
        )
        config = load_config({"mcpServers": servers, "defaults": {"health": {"timeout": 2}}})
        report = summarise(await perform(config, plan, lambda *_: None), 0)
    assert report["violations"] == [] and len(throttled) == 2 * len(servers)
    assert all(one["succeeded"] == one["calls"] for one in report["servers"].values())
