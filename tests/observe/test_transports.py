"""Traces and crashes of servers that are reached over a network."""

from mcpsup import open_supervisor
from tests.observe.test_trace import read
from tests.support.memory import outcome, text
from tests.support.processes import until, wait_for
from tests.transports.test_local_http import ONCE, config, failure_of, port

__all__ = ["port"]


async def test_http_sse_and_websocket_are_traced_alike(bench):
    base = bench.listen(bench.config()).url
    headers = {"x-api-key": "hunter2hunter2"}
    entries = {
        "http": {"url": f"{base}/mcp", "headers": headers},
        "sse": {"url": f"{base}/sse", "type": "sse"},
        "ws": {"url": f"{base.replace('http', 'ws')}/mcp"},
    }
    async with open_supervisor({"mcpServers": entries}, strict=True) as sup:
        trace = sup.trace()
        for name in entries:
            await sup.call_tool("a__echo", {"text": "hunter2hunter2"}, server=name)
        answers = [one for one in await read(trace) if one.call and one.direction == "received"]
    assert [one.server for one in answers] == list(entries)
    assert all(one.message["result"]["content"] == text("[redacted]")["content"] for one in answers)


async def test_a_remote_servers_crash_names_the_call_that_it_broke_off(remote):
    remote.on["tools/call"] = lambda visit: None
    async with open_supervisor(remote.config(restart=ONCE)) as sup:
        await outcome(sup.call_tool("a__write"))
        with remote.refusing():
            await outcome(sup.call_tool("a__read"))
            failure = await until(lambda: sup.status()["a"].last_failure)
    assert [one.tool for one in failure.calls] == ["write"]


async def test_a_local_http_servers_crash_names_the_call(bench, port):
    async with open_supervisor(config(bench, port, restart=ONCE)) as sup:
        await outcome(sup.call_tool("a__crash"))
        assert [one.tool for one in (await failure_of(sup)).calls] == ["crash"]


def test_it_names_the_call_of_a_clients_own_session_too(bench, port):
    path = bench.write(config(bench, port, restart=ONCE))
    first, second = (bench.host("connect", "-c", path, "--linger", "0") for _ in range(2))
    first.text("a__write")
    second.request("tools/call", name="a__crash")
    wait_for(lambda: "in flight: crash" in bench.run("status").stdout)
    assert "in flight" not in str(first.request("tools/call", name="a__write"))
