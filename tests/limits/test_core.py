"""The limits in docs/guarantees.md."""

import itertools
import json
import os

import pytest
import trio

from mcpsup import CallFailed, ConfigError, ServerOutput, Warned, load_config, open_supervisor
from mcpsup.config.model import ServerConfig
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol import messages
from mcpsup.sidecar.stdio import StdioPeer
from mcpsup.transports.local.output import GAP, Output
from mcpsup.transports.redaction import Redactor
from tests.support.memory import MODERN, Server, asking, ignore, outcome, supervise, text
from tests.support.sessions import connect

MIB = 2**20


async def refusals(calls):
    """How many of these, all begun at once, are refused at once."""
    outcomes = []

    async def run(call):
        outcomes.append(await outcome(call()))

    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(run, call)
        await trio.sleep(1)
        nursery.cancel_scope.cancel()
    return sum(isinstance(one, CallFailed) and one.kind == "overloaded" for one in outcomes)


async def test_a_message_from_a_server(bench, over):
    async with open_supervisor(bench.config()) as sup:
        result = await outcome(sup.call_tool("a__sized", {"size": 64 * MIB + over}))
        assert getattr(result, "kind", None) == ("bad_reply" if over else None)
        assert (await sup.call_tool("a__echo", {"text": "on"})).text == "on"


def test_a_message_from_a_client(bench, over):
    host, start = bench.serve(bench.config()), b'{"id": 1000, "method": "ping", "params": {"x": "'
    host.write(start + b"x" * (64 * MIB + over - len(start) - 3) + b'"}}')
    assert host.next().get("error", {}).get("code") == (-32600 if over else None)
    assert host.text("a__echo", text="on") == "on"


def test_nesting(over):
    lists = 256 + over - 2
    parsed = messages.parse(b'{"id": 1, "result": {"x": %b}}' % (b"[" * lists + b"]" * lists))
    assert isinstance(parsed, messages.Malformed) == over


def test_a_batch(over):
    parsed = messages.parse(json.dumps([{"method": "x"}] * (1000 + over)).encode())
    assert isinstance(parsed, messages.Malformed) == over


async def test_calls_to_one_server(over, autojump_clock):
    async with supervise(Server(on={"tools/call": ignore})) as sup:
        assert await refusals([lambda: sup.call_tool("a__write")] * (256 + 1024 + over)) == over


async def test_calls_that_wait_for_an_unknown_name(over, autojump_clock):
    (server := Server()).start_delay = 50
    async with supervise(server, wait=False) as sup:
        assert await refusals([lambda: sup.call_tool("a__write")] * (4096 + over)) == over


async def test_open_requests_of_one_client(over, autojump_clock):
    async with connect(Server(on={"tools/call": ignore}, maxQueue=20_000)) as peer:
        await peer.request("tools/list")
        for _ in range(10_000 + over):
            await peer.start("tools/call", name="a__write")
        await trio.sleep(1)
        assert [one["error"]["code"] for one in peer.heard] == [-31000] * over


@pytest.mark.parametrize("by_size", [False, True])
async def test_output_that_a_stdio_client_has_not_read(by_size, over):
    reading, writing = os.pipe()
    line = StdioPeer(reading, writing)
    while not line.writer.backlog:
        line.writer.write(b"x")
    if by_size:
        line.writer.write(b"x" * (64 * MIB - 1 + over))
    for _ in range(0 if by_size else 20_000 - 1 + over):
        line.send({"id": 1})
    before = line.writer.backlog
    line.send({"method": "notifications/progress"})
    assert (line.congested and line.writer.backlog == before) == over
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize(("pages", "items", "size"), [(5000, 1, 0), (1, 100_000, 0), (64, 1, MIB)])
async def test_one_list(pages, items, size, over, autojump_clock):
    """The limit on bytes is looked at between pages."""
    pages, items = (pages, items + over) if items > 1 else (pages + over * (1 + bool(size)), 1)

    async def page(process, request):
        number = int(request["params"].get("cursor", 0))
        about = {"description": "x" * max(0, size - 200), "inputSchema": {"type": "object"}}
        tools = [{"name": f"t{number}_{one}", **about} for one in range(items)]
        return {"tools": tools, "nextCursor": str(number + 1) if number + 1 < pages else None}

    async with supervise(Server(on={"tools/list": page})) as sup:
        assert len(await sup.list_tools()) == pages * items - over
        assert len(sup.seen(Warned)) == over


async def test_subscribed_uris_of_one_server(over, autojump_clock):
    async with supervise(Server()) as sup:
        for number in range(10_000 - 1 + over):
            await sup.subscribe(f"notes://{number}", server="a")
        assert await refusals([lambda: sup.subscribe("notes://last", server="a")]) == over


async def test_uris_of_one_listen(over, autojump_clock):
    async with connect(Server(), MODERN) as peer:
        uris = [f"notes://{number}" for number in range(1000 + over)]
        await peer.start("subscriptions/listen", notifications={"resourceSubscriptions": uris})
        await trio.sleep(1)
        assert [one.get("error", {}).get("code") for one in peer.heard] == [
            -32602 if over else None
        ]


async def test_open_questions_of_one_server(over, autojump_clock):
    async with supervise(server := Server(), on_elicit=lambda _: trio.Event().wait()):
        for id in range(64 + over):
            server.process.write(id=f"q{id}", method="elicitation/create", params={})
        await trio.sleep(1)
        assert sum("error" in one for one in server.journal) == over


async def test_rounds_of_one_call(over, autojump_clock):
    rounds = itertools.count(1)

    async def again(process, request):
        more = {"resultType": "input_required", "requestState": "again"}
        return more if next(rounds) <= 100 + over else text("done")

    async with supervise(Server(modern=True, on={"tools/call": again})) as sup:
        result = await outcome(sup.call_tool("a__write"))
    assert getattr(result, "kind", None) == ("bad_reply" if over else None)


async def test_how_long_a_call_is_parked(over, autojump_clock):
    server = Server(on=asking("elicitation/create"))
    async with connect(server, MODERN, capabilities={"elicitation": {}}) as peer:
        asked = await peer.call("a__write")
        await trio.sleep(599.5 + over)
        responses = {key: {"action": "decline"} for key in asked["inputRequests"]}
        reply = await peer.request(
            "tools/call",
            name="a__write",
            requestState=asked["requestState"],
            inputResponses=responses,
        )
    assert ("error" in reply) == over and len(server.calls("write")) == 1


async def test_parked_calls(over, autojump_clock):
    servers = {f"s{number}": Server(on=asking("elicitation/create")) for number in range(17)}
    async with connect(servers, MODERN, capabilities={"elicitation": {}}) as peer:
        replies = [
            await peer.request("tools/call", name=f"s{number // 64}__write")
            for number in range(1024 + over)
        ]
    assert sum("error" in reply for reply in replies) == over


async def test_a_servers_output(over, autojump_clock):
    lines = []
    output = Output(Redactor(ServerConfig(name="a"), {}), lambda _, line: lines.append(line))
    output.on_stderr(b"line\n" * (100 + over))
    await trio.sleep(1)
    output.on_stderr(b"line\n" * (10 + over))
    assert (lines.count("line"), lines.count(GAP), len(output.stderr_tail)) == (110, over, 20)


async def test_unread_events(over):
    stream = (broadcast := Broadcast()).subscribe("info")
    for _ in range(1024 + over):
        broadcast.publish(ServerOutput(server="a", stream="stderr", line=""))
    assert ((await anext(stream)).name == "events_dropped") == over


@pytest.mark.parametrize("by_size", [False, True])
def test_a_config_file(by_size, over, tmp_path):
    lists = 0 if by_size else 64 + over - 1
    content = f'{{"mcpServers": {{}}, "description": {"[" * lists}0{"]" * lists}}}'
    (path := tmp_path / "mcp.json").write_text(content.ljust((16 * MIB + over) * by_size))
    if over:
        with pytest.raises(ConfigError, match="16 MiB" if by_size else "64 levels"):
            load_config(path)
    else:
        assert load_config(path).servers == {}
