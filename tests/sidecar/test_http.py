"""The listening sidecar: as a process where that matters, and inside the test to shorten limits."""

import contextlib
import json
import os
import re
import signal
import socket
import sys

import httpx
import pytest
import trio
import trio.testing
import trio_websocket
import trustme

from mcpsup import open_supervisor
from mcpsup.config.model import Config
from mcpsup.observe.streams import Broadcast
from mcpsup.sidecar import batch
from mcpsup.sidecar.http import (
    body_budget,
    connection,
    listener,
    outbox,
    presence,
    session_ids,
    sessions,
)
from tests.support.listening import ACCEPT, dial, listening
from tests.support.memory import (
    META,
    MODERN,
    Server,
    asking,
    open_memory_gateway,
    text,
    together,
    tool,
)
from tests.support.processes import PATIENCE, until, wait_for

HELLO = {"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}


def call(name="a__read", **arguments):
    return {"id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


def modern(message, **headers):
    """The options for a POST of this message in the modern era."""
    params = message.get("params", {})
    meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
    mirrored = {
        "mcp-protocol-version": MODERN,
        "mcp-method": message["method"],
        "mcp-name": params.get("name", ""),
    }
    given = {name.replace("_", "-"): value for name, value in headers.items()}
    return {
        "json": {**message, "params": {**params, "_meta": meta}},
        "headers": ACCEPT | mirrored | given,
    }


def raw(options):
    body = json.dumps(options["json"]).encode()
    headers = {"host": "localhost", "content-type": "application/json", "content-length": len(body)}
    lines = [f"{name}: {value}\r\n" for name, value in (headers | options["headers"]).items()]
    return f"POST /mcp HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


async def session(http):
    return {"mcp-session-id": (await http.post("/mcp", json=HELLO)).headers["mcp-session-id"]}


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"GET /mcp HTTP/1.1\r\nhost: localhost\r\nx: " + b"y" * 200_000, 431),
        (b"GET /mcp HTTP/1.1\r\nhost: loc", 408),
        (raw(modern(call()))[:-5], 408),
        (raw(modern(call(), content_length="999999999")), 413),
        (raw(modern(call(), content_type="text/plain")), 415),
        (raw(modern(call(), host="elsewhere.example")), 403),
        (raw(modern(call(), origin="http://localhost.elsewhere.example")), 403),
        (raw(modern(call(), origin="null")), 403),
        (raw(modern(call(), mcp_name="a__write")), 400),
        (raw(modern(call(), mcp_protocol_version="2025-11-25")), 400),
        (raw(modern({"id": 1, "method": "no/such"})), 404),
        (raw({"json": "text", "headers": {}}), 400),
        (raw({"json": call(), "headers": {}}), 400),
        (raw({"json": call(), "headers": {"mcp-session-id": "made.up"}}), 404),
        (b"GET /mcp HTTP/1.1\r\nhost: localhost\r\n\r\n", 405),
        (b"GET /mcp HTTP/1.1\r\nhost: localhost\r\nupgrade: websocket\r\n\r\n", 400),
        (b"GET /servers/b/mcp HTTP/1.1\r\nhost: localhost\r\n\r\n", 404),
        (b"HEAD /healthz HTTP/1.1\r\nhost: 10.0.0.7\r\n\r\n", 200),
    ],
    ids=range(19),
)
async def test_a_bad_request_gets_its_status_and_service_goes_on(monkeypatch, data, status):
    monkeypatch.setattr(connection, "HEAD_WAIT", 0.5)
    monkeypatch.setattr(body_budget, "BODY_WAIT", 0.5)
    async with listening(server := Server()) as http:
        async with await dial(http, data) as stream:
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 %d " % status)
        assert (await http.post("/mcp", **modern(call()))).status_code == 200
    assert len(server.received("tools/call")) == 1


async def test_an_allowed_origin_and_host_get_in():
    page = "https://app.example"
    async with listening(Server(), allow_origins=(page,), allow_hosts=("mcp.example",)) as http:
        preflight = await http.options("/mcp", headers={"origin": page})
        reply = await http.post("/mcp", **modern(call(), origin=page, host="mcp.example:443"))
    assert reply.status_code == 200
    assert [one.headers["access-control-allow-origin"] for one in (preflight, reply)] == [page] * 2


@pytest.mark.parametrize("allowed", ["app.example", "https://app.example"])
async def test_a_page_without_an_origin_matches_none_that_is_allowed(allowed):
    async with listening(Server(), allow_origins=(allowed,)) as http:
        assert (await http.post("/mcp", **modern(call(), origin="null"))).status_code == 403


async def test_marked_arguments_are_mirrored_by_our_client_and_checked_by_our_server():
    region = {"type": "string", "x-mcp-header": "Region"}
    marked = {"type": "object", "properties": {"region": region}}
    async with listening(Server(tools=[{**tool("read"), "inputSchema": marked}])) as http:
        refused = await http.post("/mcp", **modern(call(region="eu"), mcp_param_region="us"))
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, -32020)
        async with open_supervisor({"mcpServers": {"r": {"url": f"{http.base_url}/mcp"}}}) as sup:
            assert (await sup.call_tool("r__a__read", {"region": " é\r\nx: y"})).text == "read"


@pytest.mark.parametrize("era", ["legacy", "modern", "websocket"])
async def test_a_disconnect_cancels_a_call_where_the_revision_says_so(era):
    async with listening(server := Server()) as http:
        slow = call("a__write", sleep=1)
        if era == "websocket":
            client = trio_websocket.open_websocket_url(f"ws://127.0.0.1:{http.base_url.port}/mcp")
        else:
            options = (
                modern(slow) if era == "modern" else {"json": slow, "headers": await session(http)}
            )
            client = await dial(http, raw(options))
        async with client as socket:
            if era == "websocket":
                await socket.send_message(json.dumps(slow))
            await until(lambda: server.calls("write"))
        assert "read" in (await http.post("/mcp", **modern(call(sleep=1)))).text
        assert len(server.received("notifications/cancelled")) == (era != "legacy")


@pytest.mark.parametrize("limit", ["bytes", "time"])
async def test_a_client_that_stops_reading_is_dropped_and_delays_nobody(monkeypatch, limit):
    async def flood(process, request):
        token = request["params"]["_meta"]["progressToken"]
        while request["params"]["name"] == "write" and not server.received(
            "notifications/cancelled"
        ):
            progress = {"progressToken": token, "progress": 1, "message": "x" * 100_000}
            process.write(method="notifications/progress", params=progress)
            await trio.sleep(0.002)
        return text("done")

    if limit == "time":
        monkeypatch.setattr(connection, "WRITE_WAIT", 0.3)
        monkeypatch.setattr(outbox, "MAX_UNSENT_NOTIFICATIONS", 10**12)
        monkeypatch.setattr(outbox, "MAX_UNSENT_BYTES", 10**12)
    options = modern(call("a__write"))
    options["json"]["params"]["_meta"]["progressToken"] = 1
    async with (
        listening(server := Server(on={"tools/call": flood})) as http,
        await dial(http, raw(options)),
    ):
        assert "done" in (await http.post("/mcp", **modern(call()))).text
        await until(lambda: server.received("notifications/cancelled"))


async def test_quiet_streams_get_keep_alives_and_changes(monkeypatch):
    monkeypatch.setattr(outbox, "KEEP_ALIVE", 0.05)
    async with (
        listening(server := Server()) as http,
        http.stream("GET", "/mcp", headers=await session(http)) as stream,
    ):
        heard = ""
        with trio.CancelScope() as reading:
            async for chunk in stream.aiter_text():
                heard += chunk
                if heard.count(":\n\n") >= 3:
                    server.tools = [tool("new")]
                    server.process.announce()
                if "tools/list_changed" in heard:
                    reading.cancel()
    assert heard.count(":\n\n") >= 3 and "tools/list_changed" in heard


async def test_an_idle_session_is_dropped_from_memory_and_an_ended_or_expired_one_is_refused(
    monkeypatch,
):
    monkeypatch.setattr(presence, "GONE_AFTER", 0.2)
    async with listening(server := Server(stateful=True)) as http:
        headers = await session(http)
        await http.post("/mcp", json=call(), headers=headers)
        await until(lambda: server.process.stopped_gently)
        assert "state_lost" in (await http.post("/mcp", json=call(), headers=headers)).text
        assert (await http.post("/servers/a/mcp", json=call(), headers=headers)).status_code == 404
        await http.delete("/mcp", headers=headers)
        assert (await http.post("/mcp", json=call(), headers=headers)).status_code == 404
        monkeypatch.setattr(session_ids, "LIFETIME", -1)
        assert (
            await http.post("/mcp", json=call(), headers=await session(http))
        ).status_code == 404


def test_a_session_id_of_version_1_is_honoured():
    id = "WzEsIm4iLDk5OTk5OTk5OTksImEiLCIyMDI1LTA2LTE4Iix7InNhbXBsaW5nIjp7fX1d"
    id += ".RZfggpGCl4ue1p43oWmSk8gDhE955-SUfE6vHr2BAYo"
    session_id = session_ids.SignedSessionId.verified(id, b"key")
    assert (session_id.server, session_id.revision, session_id.capabilities) == (
        "a",
        "2025-06-18",
        {"sampling": {}},
    )
    assert session_ids.SignedSessionId.verified(id, b"another key") is None


async def test_connections_and_sessions_are_bounded(monkeypatch):
    async with listening(Server()) as http, contextlib.AsyncExitStack() as stack:
        monkeypatch.setattr(listener, "MAX_CONNECTIONS", 8)
        monkeypatch.setattr(sessions, "MAX_SESSIONS", 1)
        await stack.enter_async_context(http.stream("GET", "/mcp", headers=await session(http)))
        assert (await http.post("/mcp", json=HELLO)).status_code == 503
        statuses = []
        for _ in range(8):
            stream = await stack.enter_async_context(
                await dial(http, b"GET /sse HTTP/1.1\r\nhost: localhost\r\n\r\n")
            )
            statuses.append((await stream.receive_some())[9:12])
    assert statuses == [b"200"] * 7 + [b"503"], (
        "an idle connection makes way, and a busy one does not"
    )


def test_the_token_guards_all_but_the_probes_and_is_required_beyond_loopback(bench):
    refused = bench.run("serve", "-c", bench.write(bench.config()), "--listen", "0.0.0.0:0")
    assert refused.returncode == 2 and "MCPSUP_TOKEN" in refused.stderr
    bench.env["MCPSUP_TOKEN"] = "open-sesame"
    url = bench.listen(bench.config({"delay": 1})).url
    assert httpx.get(f"{url}/healthz").status_code == 200
    wait_for(lambda: httpx.get(f"{url}/readyz").status_code == 200)
    for token, status in (("wrong", 401), ("é", 401), ("open-sesame", 200)):
        options = modern(call("a__echo"), authorization=f"Bearer {token}".encode())
        assert httpx.post(f"{url}/mcp", **options).status_code == status
    assert httpx.get(f"{url}/sse").status_code == 401 and "sesame" not in bench.log.read_text()


def test_a_sidecar_without_a_working_server_is_live_but_not_ready(bench):
    url = bench.listen(bench.config({"fail": "no"})).url
    assert [httpx.get(f"{url}/{probe}").status_code for probe in ("healthz", "readyz")] == [
        200,
        503,
    ]


@pytest.mark.parametrize("secret", [None, "shared"])
def test_a_legacy_session_outlives_the_sidecar(bench, secret):
    if secret:
        bench.env |= {"MCPSUP_SECRET": secret, "MCPSUP_HOME": "/dev/null/unwritable"}
    first = bench.listen(bench.config())
    headers = {
        "mcp-session-id": httpx.post(f"{first.url}/mcp", json=HELLO).headers["mcp-session-id"]
    }
    first.kill()
    reply = httpx.post(
        f"{bench.listen(bench.config()).url}/mcp", json=call("a__echo", text="hi"), headers=headers
    )
    assert reply.json()["result"]["content"] == [{"type": "text", "text": "hi"}]


@pytest.mark.parametrize("scheme", ["https", "wss"])
async def test_sigterm_lets_a_call_over_tls_finish(bench, scheme):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(bench.folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        bench.folder / "cert.pem"
    )
    sidecar = bench.listen(bench.config(stopTimeout=0), "--tls-cert", "cert.pem")
    entry = {
        "url": f"{scheme}://127.0.0.1:{sidecar.port}/mcp",
        "caFile": str(bench.folder / "ca.pem"),
    }

    async def terminate():
        await until(lambda: bench.calls("block"))
        sidecar.send_signal(signal.SIGTERM)

    async with open_supervisor({"mcpServers": {"r": entry}}, strict=True) as sup:
        result, _ = await together(sup.call_tool("r__a__block", {"seconds": 4}), terminate())
        assert result.text == "done"
        await until(lambda: sidecar.poll() == 0)


async def test_connections_that_wait_to_be_accepted_at_a_stop_are_served():
    def open_gateway(client):
        return open_memory_gateway({"a": Server()}, client, broadcast)

    broadcast, stop = Broadcast(), trio.CancelScope()
    events, where = broadcast.subscribe("info"), listener.ListenOptions(host="127.0.0.1", port=0)
    with contextlib.ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listener.serve_http, open_gateway, stop, None, where)
            while (event := await anext(events)).name != "listening":
                pass
            # These block, so the listener gets no turn before the stop.
            address = "127.0.0.1", httpx.URL(event.url).port
            clients = [stack.enter_context(socket.create_connection(address)) for _ in range(3)]
            for client in clients:
                client.sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n")
            stop.cancel()
        assert [client.recv(12) for client in clients] == [b"HTTP/1.1 200"] * 3


def test_wrap_takes_a_url(bench, remote):
    host = bench.host("wrap", "--set", "headers.X-Key=k", remote.url)
    assert host.text("read") == "read" and remote.seen("tools/call")[0].headers["x-key"] == "k"


async def greeted(http, revision="2025-11-25", **capabilities):
    hello = {**HELLO, "params": {"protocolVersion": revision, "capabilities": capabilities}}
    return {"mcp-session-id": (await http.post("/mcp", json=hello)).headers["mcp-session-id"]}


async def test_a_question_with_no_way_to_the_client_is_refused():
    async with listening(Server(on=asking("elicitation/create"))) as http:
        headers = await greeted(http, elicitation={}) | {"accept": "application/json"}
        answer = (await http.post("/mcp", json=call(), headers=headers)).json()
    assert "no stream open" in answer["error"]["message"]


async def test_the_answers_to_a_batch_are_bounded(monkeypatch):
    monkeypatch.setattr(batch, "MAX_BYTES", 100)
    async with listening(Server()) as http:
        calls = [{**call(), "id": id} for id in range(5)]
        answers = await http.post("/mcp", json=calls, headers=await greeted(http, "2025-03-26"))
    assert ["result" in one for one in answers.json()] == [True] * 2 + [False] * 3


async def test_trace_context_in_headers_reaches_the_server():
    server = Server()
    async with listening(server) as http:
        await http.post("/mcp", **modern(call(), traceparent="00-1-2-01", tracestate="a=b"))
    meta = server.calls("read")[0]["params"]["_meta"]
    assert (meta["traceparent"], meta["tracestate"]) == ("00-1-2-01", "a=b")


async def test_a_websocket_handshake_that_is_not_ascii_is_refused():
    headers = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    headers |= {"sec-websocket-key": "a2V5", "sec-websocket-protocol": "é".encode()}
    async with listening(Server()) as http:
        assert (await http.get("/mcp", headers=headers)).status_code == 400


@pytest.mark.parametrize("between", [b"", b"\r\n"])
async def test_pipelined_requests_are_answered_in_order(between):
    server, pads = Server(), ["", "x" * 5, "x" * 200_000, "x", "x"]
    requests = [raw(modern(call(pad=pad))) for pad in pads]
    requests[-1] = requests[-1].replace(b"localhost", b"localhosx")
    async with (
        listening(server) as http,
        await trio.open_tcp_stream("127.0.0.1", http.base_url.port) as stream,
    ):
        await stream.send_all(between.join(requests))
        answers = b""
        while answers.count(b"HTTP/1.1 ") < len(pads):
            answers += await stream.receive_some()
    assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"200"] * 4 + [b"403"]
    assert [one["params"]["arguments"]["pad"] for one in server.calls("read")] == pads[:-1]


async def test_a_chunked_request_and_an_http_1_0_client_are_served():
    async def pieces():
        for byte in json.dumps(HELLO).encode():
            yield bytes([byte])

    async with listening(Server()) as http:
        for _ in range(2):
            answer = await http.post(
                "/mcp", content=pieces(), headers={"content-type": "application/json"}
            )
            assert "result" in answer.json()
        async with await trio.open_tcp_stream("127.0.0.1", http.base_url.port) as stream:
            options = modern(call(ticks=1))
            options["json"]["params"]["_meta"]["progressToken"] = 1
            await stream.send_all(raw(options).replace(b"HTTP/1.1", b"HTTP/1.0"))
            head, body = b"".join([data async for data in stream]).split(b"\r\n\r\n")
    assert b"chunked" not in head and body.startswith(b"event: message") and b'"result"' in body


def test_idle_connections_give_way_before_the_descriptors_run_out(bench):
    (bench.folder / "sitecustomize.py").write_text(
        "import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))"
    )
    bench.env["PYTHONPATH"] = os.pathsep.join([str(bench.folder), *sys.path])
    sidecar = bench.listen(bench.config())
    wait_for(lambda: httpx.get(f"{sidecar.url}/readyz").is_success)
    with contextlib.ExitStack() as idle:
        for _ in range(250):
            one = idle.enter_context(
                socket.create_connection(("127.0.0.1", sidecar.port), PATIENCE)
            )
            one.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert one.recv(12) == b"HTTP/1.1 200"
        assert bench.run("restart", "a").returncode == 0


async def test_a_client_that_expects_100_continue_gets_it():
    head, body = raw(modern(call(), expect="100-continue")).split(b"\r\n\r\n")
    async with listening(Server()) as http, await dial(http, head + b"\r\n\r\n") as stream:
        assert await stream.receive_some() == b"HTTP/1.1 100 Continue\r\n\r\n"
        await stream.send_all(body)
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 200 ")


async def test_a_frame_that_comes_with_the_websocket_handshake_is_served():
    handshake = (
        b"GET /mcp HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
        b"sec-websocket-version: 13\r\nsec-websocket-key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n"
    )
    message = json.dumps(HELLO).encode()
    frame = bytes([0x81, 0x80 | len(message), 0, 0, 0, 0]) + message
    async with listening(Server()) as http, await dial(http, handshake + frame) as stream:
        heard = b""
        with trio.fail_after(20):
            while b"serverInfo" not in heard:
                heard += await stream.receive_some()
    assert heard.startswith(b"HTTP/1.1 101 ")


async def test_a_body_without_room_is_refused_and_not_run(monkeypatch):
    monkeypatch.setattr(Config, "max_request_size", 2**20)
    large = modern(call("a__write", pad="x" * 1_000_000))
    async with listening(server := Server()) as http, contextlib.AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(await dial(http, raw(large)[:-1])) for _ in "ab"]
        await trio.testing.wait_all_tasks_blocked(0.05)
        refused = await http.post("/mcp", **large)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert "was not run" in refused.json()["error"]["message"] and not server.calls("write")
        assert (await http.post("/mcp", **modern(call()))).status_code == 200
        for stream in streams:
            await stream.send_all(b"}")
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 200 ")
        assert (await http.post("/mcp", **large)).status_code == 200
    assert len(server.calls("write")) == 3


async def test_our_own_client_falls_back_for_a_stateful_server_and_reads_a_primed_stream():
    async with listening(Server(stateful=True)) as http:
        config = {"mcpServers": {"r": {"url": f"{http.base_url}/mcp"}}}
        async with open_supervisor(config) as sup:
            assert (await sup.call_tool("r__a__write", {"sleep": 0.1})).text == "write"
