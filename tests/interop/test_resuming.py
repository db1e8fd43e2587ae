"""The official clients, preferring the modern era, before a stateful server on a bad network."""

import asyncio
import json
from pathlib import Path

import mcp
import pytest

SLOW = ["a__block", {"seconds": 3}]
PID = ["a__pid", {}]


async def python_sdk(url, calls):
    texts = []
    async with mcp.Client(url) as client:
        for name, arguments in calls:
            try:
                texts.append((await client.call_tool(name, arguments)).content[0].text)
            except mcp.MCPError as error:
                texts.append(str(error))
    return texts


def typescript_sdk(version):
    async def run(url, calls):
        command = "node", Path(__file__).with_name("caller.mjs"), version, url, json.dumps(calls)
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        return json.loads((await process.communicate())[0])

    return run


async def through_a_cutting_proxy(client, calls, ports):
    """Cuts a call's stream after a priming event, once for each later port, and moves to that."""
    ports, connections = list(ports), []

    async def copy(reader, writer, is_response):
        nonlocal ports
        while data := await reader.read(65536):
            writer.write(data)
            if is_response and ports[1:] and b"data: \n\n" in data and b".get\n" not in data:
                ports = ports[1:]
                await asyncio.sleep(0.2)  # a client may drop what it has not read by the cut
                for one in connections:
                    one.close()
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", ports[0])
        connections.extend([writer, far_writer])
        copies = copy(reader, far_writer, False), copy(far_reader, writer, True)
        await asyncio.gather(*copies, return_exceptions=True)

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        texts = await client(f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/mcp", calls)
        for one in connections:
            one.close()
    assert len(ports) == 1
    return texts


clients = pytest.mark.parametrize(
    "client", [python_sdk, typescript_sdk("1"), typescript_sdk("2")], ids=["python", "ts1", "ts2"]
)


@clients
def test_a_call_that_is_cut_twice_is_answered(bench, client):
    ports = [bench.listen(bench.config(stateful=True)).port] * 3
    answer, *pids = asyncio.run(through_a_cutting_proxy(client, [SLOW, PID, PID], ports))
    assert answer == "done" and len(bench.calls("block")) == 1
    assert pids[0].isdigit() and pids[0] == pids[1]


@clients
def test_a_call_that_is_resumed_at_another_replica_fails_at_once(bench, client):
    config = bench.config(stateful=True)
    ports = [bench.listen(config, file=file).port for file in ("one.json", "two.json")]
    answer, after = asyncio.run(through_a_cutting_proxy(client, [SLOW, PID], ports))
    assert "may have run" in answer and "state is gone" in after
