"""Payloads cross as the bytes that came, and take little memory on their way."""

import json
import subprocess
import sys
import tracemalloc

import httpx
import pytest
import trio
from msgspec import Raw

from mcpsup import LogMessage, ServerError, Warned
from mcpsup.protocol import codec, headers, messages, repair, translate
from mcpsup.protocol.capabilities import of_client
from mcpsup.protocol.revisions import LEGACY, MODERN
from mcpsup.sidecar.params import forwarded, is_same_call
from tests.support.memory import META, Server, answer, refuse, supervise, tool
from tests.support.processes import MCPSUP, wait_for
from tests.support.sessions import connect

NUMBERS = b"[1.50, 1e400, -1E-400, -0, 0.123456789012345678901234567890, %b]" % (b"9" * 5000)
TEXT = rb'"\u00e9\/"'
ODD = b'{"n": %b, "s": %b,  "s": 2}' % (NUMBERS, TEXT)
BOUNDS = b'"minimum":1.50,"maximum":1e400,"default":0.123456789012345678901234567890'

# It keeps the lines that it reads, and answers a call with those of its script.
SERVER = """
import json, sys
script = json.loads(sys.argv[1])
about = '{"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "tools": [%s]}'
for line in sys.stdin:
    with open("received", "a") as file:
        file.write(line)
    message = json.loads(line, parse_int=lambda text: int(text[:9]))
    if "method" in message and "id" in message:
        usual = ['"id": ID, "result": ' + about % script["tool"]]
        for one in script["call"] if message["method"] == "tools/call" else usual:
            print('{"jsonrpc": "2.0", %s}' % one.replace("ID", str(message["id"])), flush=True)
"""


def config(*lines):
    listed = b'{"name": "t", "inputSchema": {"type": "object", "properties": {"n": {%b}}}}' % BOUNDS
    script = json.dumps({"tool": listed.decode(), "call": [line.decode() for line in lines]})
    entry = {"command": sys.executable, "args": ["-c", SERVER, script], "protocol": "legacy"}
    return {"mcpServers": {"a": entry}}


class Client:
    """Writes and reads a sidecar's lines, without parsing them."""

    def __init__(self, bench, config):
        command = [*MCPSUP, "serve", "-c", bench.write(config, "front.json")]
        self.process = bench.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        hello = b'{"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}'
        self.write(b'"id": 0, "method": "initialize", "params": %b' % hello)
        self.read(b'"id":0')
        self.write(b'"method": "notifications/initialized"')

    def write(self, members):
        self.process.stdin.write(b'{"jsonrpc": "2.0", %b}\n' % members)
        self.process.stdin.flush()

    def read(self, mark):
        return next(line for line in self.process.stdout if mark in line)


def received(bench, mark):
    def lines():
        return [one for one in (bench.folder / "received").read_bytes().split(b"\n") if mark in one]

    return wait_for(lines)[0]


@pytest.mark.parametrize("way", ["stdio", "http", "sse", "ws"])
def test_a_call_and_its_result_cross_every_transport_as_they_came(bench, way):
    block = b'{"type": "text", "text": %b, "x": %b}' % (TEXT, ODD)
    result = b'{"content": [%b], "structuredContent": %b, "own": %b, "_meta": {"m": %b}}'
    served, name = config(b'"id": ID, "result": ' + result % (block, ODD, TEXT, ODD)), b"a__t"
    if way != "stdio":  # one sidecar is then the client of another
        url = bench.listen(served).url + ("/sse" if way == "sse" else "/mcp")
        entry = {"type": way, "url": url.replace("http", "ws") if way == "ws" else url}
        served, name = {"mcpServers": {"b": entry}}, b"b__a__t"
    client = Client(bench, served)
    params = b'{"name": "%b", "arguments": %b, "own": %b, "_meta": {"m": %b}}'
    client.write(b'"id": 1, "method": "tools/call", "params": ' + params % (name, ODD, TEXT, ODD))
    got, sent = client.read(b'"id":1'), received(bench, b"tools/call")
    for member in (b'"own":' + TEXT, b'"m":' + ODD):
        assert member in got and member in sent
    assert b'"arguments":' + ODD in sent
    for member in (b'"structuredContent":' + ODD, b'"text":' + TEXT, b'"x":' + ODD):
        assert member in got
    client.write(b'"id": 2, "method": "tools/list"')
    assert BOUNDS in client.read(b'"id":2')


def test_so_do_notifications_questions_answers_and_errors(bench):
    served = config(
        b'"method": "notifications/progress", "params": {"progressToken": ID, "progress": 0.50}',
        b'"method": "notifications/message", "params": {"level": "info", "data": %b}' % ODD,
        b'"id": "q", "method": "elicitation/create", "params": {"requestedSchema": %b}' % ODD,
    )
    client = Client(bench, served)
    call = b'"id": 1, "method": "tools/call", "params": {"name": "a__t", "_meta": %b}'
    client.write(call % b'{"progressToken": 7}')
    assert b'"progress":0.50' in client.read(b"notifications/progress")
    assert ODD in client.read(b"notifications/message")
    assert ODD in client.read(b"elicitation/create")
    client.write(b'"id": "mcpsup-1", "result": {"action": "accept", "content": %b}' % ODD)
    assert ODD in received(bench, b"accept")

    client = Client(
        bench, config(b'"id": ID, "error": {"code": 1, "message": "", "data": %b}' % ODD)
    )
    client.write(call % b"{}")
    assert b'"data":' + ODD in client.read(b'"id":1')


def test_a_pretty_printed_body_becomes_one_line(bench):
    sidecar = bench.listen(config(b'"id": ID, "result": {"content": []}'))
    meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
    params = {"name": "a__t", "arguments": {"a": ["b\nc"]}, "_meta": meta}
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, indent=0
    )
    mirrored = {headers.VERSION: MODERN, "mcp-method": "tools/call", "mcp-name": "a__t"}
    httpx.post(
        f"{sidecar.url}/mcp",
        content=body.replace("\n", "\r\n"),
        headers={"content-type": "application/json", **mirrored},
    ).raise_for_status()
    assert rb'"arguments":{"a": ["b\nc"]}' in received(bench, b"tools/call")


def test_a_saved_catalog_keeps_the_digits(bench):
    served = config()
    served["mcpServers"]["a"]["start"] = "lazy"
    for _ in range(2):
        client = Client(bench, served)
        client.write(b'"id": 1, "method": "tools/list"')
        assert BOUNDS in client.read(b'"id":1')
        client.process.stdin.close()
        client.process.wait()
    assert (bench.folder / "received").read_bytes().count(b"tools/list") == 1


async def test_a_cached_read_keeps_its_bytes(autojump_clock):
    result = {"contents": [{"uri": "x://y", "text": Raw(TEXT), "x": Raw(ODD)}], "ttlMs": 9000.5}
    async with connect(server := Server(on={"resources/read": answer(result)})) as peer:
        lines = []
        peer.take = lambda message, take=peer.take: (lines.append(message), take(message))
        for _ in range(2):
            await peer.request("resources/read", uri="x://y")
    assert len(server.received("resources/read")) == 1
    assert [b'"text":%b,"x":%b' % (TEXT, ODD) in codec.encode(one) for one in lines] == [True] * 2


async def test_the_audit_log_has_the_arguments_as_they_came(tmp_path):
    log = {"path": str(tmp_path / "audit"), "arguments": True, "outputChars": 9}
    async with connect(Server(), auditLog=log) as peer:
        await peer.request("tools/call", name="a__read", arguments=Raw(ODD))
    assert b'"arguments":%b,"output":"read"' % ODD in (tmp_path / "audit").read_bytes()


async def test_a_host_of_the_library_gets_plain_values(autojump_clock):
    async def handler(process, request):
        token = request["params"]["_meta"]["progressToken"]
        report = {"progressToken": token, "progress": 0.5, "total": 1.5}
        process.write(method="notifications/progress", params=report)
        process.write(method="notifications/message", params={"level": "error", "data": Raw(ODD)})
        await process.ask("elicitation/create", {"requestedSchema": Raw(ODD)})
        return {"content": [], "structuredContent": Raw(ODD)}

    def on_elicit(question):
        seen.append(question.params["requestedSchema"])
        return {"action": "decline"}

    seen, reports = [], []
    on = {"tools/call": handler, "prompts/get": refuse(1, data=Raw(ODD))}
    server = Server(tools=[{**tool("t"), "x": Raw(ODD)}], on=on)
    async with supervise(server, on_elicit=on_elicit) as sup:
        await sup.set_log_level("info")
        seen.append((await sup.call_tool("a__t", on_progress=reports.append)).structured)
        with pytest.raises(ServerError) as refusal:
            await sup.get_prompt("a__greet")
        seen += [refusal.value.data, (await sup.list_tools())[0].raw["x"]]
    seen += [event.data for event in sup.seen(LogMessage)]
    assert seen == [{"n": [1.5, None, 0, 0, 0.12345678901234568, None], "s": 2}] * 5
    assert [(one.progress, one.total) for one in reports] == [(0.5, 1.5)]


def request(params):
    return messages.parse(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%b}' % params)


def test_a_repeated_call_may_spell_its_arguments_otherwise():
    first, same, other = (
        request(b'{"name": "t", "arguments": %b}' % one)
        for one in (b'{"a": 1.0, "b": "/"}', rb'{"b":"\/","a":1}', b'{"a": 2, "b": "/"}')
    )
    assert is_same_call(first, same) and not is_same_call(first, other)


def test_raw_arguments_are_mirrored_in_headers():
    params = request(rb'{"name": "t", "arguments": {"a": {"b": "\u0078"}, "n": 2.0}}').params
    mirrored = headers.mirrored("tools/call", params, {"b": ("a", "b"), "n": ("n",), "z": ("z",)})
    sent = {"mcp-method": "tools/call", "mcp-name": "t", "b": "x", "n": "2"}
    assert headers.mismatch(mirrored, sent) is None
    assert headers.mismatch(mirrored, sent | {"n": "3"}) == "n"


def test_a_clients_half_of_a_surrogate_pair_is_passed_on():
    params = forwarded("tools/call", request(rb'{"name":"t","arguments":{"\ud800":1.50}}').params)
    assert codec.encode(params) == rb'{"name":"t","arguments":{"\ud800":1.50}}'


def relay(line):
    """What the sidecar writes for a line that it has read."""
    parsed = messages.parse(line, from_server=True)
    match message := parsed[0] if isinstance(parsed, list) else parsed:
        case messages.Malformed():
            return b""
        case messages.Response(error=None):
            result = repair.result("tools/call", message.result, lambda change: None)
            return codec.encode_line(translate.result("tools/call", result, LEGACY[0], {}))
        case messages.Response():
            return codec.encode_line(translate.error(1, message.error, MODERN))
    return codec.encode_line(forwarded(message.method, message.params))


WIDE = b"[%b{}]" % (b"{}," * 300_000)


@pytest.mark.parametrize(
    "members",
    [
        b'"method": "tools/call", "params": {"name": "t", "arguments": {"x": WIDE}}',
        b'"method": "tools/call", "params": {"name": "t", "_meta": {"x": WIDE}}',
        b'"method": "notifications/message", "params": {"data": WIDE}',
        b'"error": {"code": 1, "message": "m", "data": WIDE}',
        b'"result": {"content": [], "structuredContent": {"x": WIDE}}',
        b'"result": {"content": [], "structuredContent": WIDE}',
        b'"result": {"content": [], "x": WIDE, "y": NaN, "z": "\xff\\ud800"}',
        b'"result": {"content": [{"type": "text", "text": "", "annotations": {"x": WIDE}}]}',
        b'"result": {"content": [%b]}' % b",".join([b'{"type":"text","text":""}'] * 30_000),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("frame", [b"%b", b"[%b]"], ids=["alone", "batch"])
def test_a_wide_message_crosses_in_a_few_times_its_size(members, frame):
    line = frame % b'{"jsonrpc": "2.0", "id": 1, %b}' % members.replace(b"WIDE", WIDE)
    written, peak = traced(lambda: relay(line))[::2]
    assert len(written) > 0.99 * len(line) and peak < 8 * len(line)


@pytest.mark.parametrize("line", [b"%b", b'{"id": 1, "method": "m", "params": %b}', b'{"x": %b'])
def test_a_wide_message_is_refused_in_a_few_times_its_size(line):
    line %= WIDE
    written, _, peak = traced(lambda: relay(line))
    assert not written and peak < 6 * len(line)


def test_a_clients_capabilities_do_not_keep_their_message_in_memory():
    def introduce():
        params = b'{"capabilities": {"elicitation": {"form": {}}, "x": %b}}' % WIDE
        parsed = messages.parse(b'{"id": 1, "method": "initialize", "params": %b}' % params)
        return of_client(codec.as_object(parsed.params["capabilities"]))

    capabilities, kept, _ = traced(introduce)
    assert "form" in capabilities["elicitation"] and kept < len(WIDE) / 10


def traced(work):
    """Its result, the memory that it kept, and the most that it took."""
    tracemalloc.start()
    try:
        return work(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


async def test_each_kind_of_repair_is_logged_once_for_a_process(autojump_clock):
    sloppy = {"content": ["secret"], "x": Raw(b"[NaN, 1.50]")}
    async with supervise(server := Server(on={"tools/call": answer(sloppy)})) as sup:
        for _ in range(3):
            assert (await sup.call_tool("a__read")).raw["x"] == [None, 1.5]
        nan, block = sorted(event.message for event in sup.seen(Warned))
        assert "NaN" in nan and "text block" in block and "secret" not in block
        server.process.exit()
        await trio.sleep(1)
        await sup.call_tool("a__read")
        assert len(sup.seen(Warned)) == 4


async def test_removing_an_envelope_is_no_repair(modern, autojump_clock):
    async with supervise(Server(modern=modern)) as sup:
        await sup.call_tool("a__read")
        await sup.get_prompt("a__greet")
        await sup.read_resource("x://y")
        await sup.complete("a", prompt="a__greet")
    assert not sup.seen(Warned)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'[{"text":"\\u00e9" , "type":"text"} ]', b'[{"text":"\\u00e9" , "type":"text"} ]'),
        (b'[{"type":"text","text":5}]', b'[{"type":"text","text":"5"}]'),
        (b'[{"type":"text","text":"a","_meta":1}]', b'[{"type":"text","text":"a"}]'),
        (b'[{"type":"text","text":"a"},null]', b'[{"type":"text","text":"a"}]'),
    ],
)
def test_a_sole_text_block_keeps_its_bytes_unless_it_is_unsound(content, expected):
    line = b'{"jsonrpc":"2.0","id":1,"result":{"content":%b}}' % content
    result = repair.result("tools/call", messages.parse(line).result, lambda change: None)
    assert codec.encode(result["content"]) == expected
