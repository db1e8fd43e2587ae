"""Remote servers, and what is known of a request when something goes wrong."""

import base64
import itertools
import ssl
import sys
from functools import partial

import pytest
import trio
import trustme

from mcpsup import open_supervisor
from mcpsup.platform import certificates
from tests.support.memory import names, outcome, text, together, tool
from tests.support.processes import until
from tests.support.remote import Remote, status

PAGE = b"<html><body>nginx</body></html>"


async def test_a_session_carries_its_headers_and_is_ended(remote):
    async with open_supervisor(remote.config(headers={"X-Key": "k\n"}), strict=True) as sup:
        assert (await sup.call_tool("a__read", {"text": "é\u2028\x85"})).text == "é\u2028\x85"
    [call], [end] = remote.seen("tools/call"), remote.seen("DELETE /mcp")
    assert (call.headers["x-key"], call.headers["mcp-protocol-version"]) == ("k", "2025-06-18")
    assert end.headers["mcp-session-id"] in remote.sessions


async def test_a_stream_that_ends_early_is_resumed_if_it_had_an_event_id(remote):
    def resume(visit):
        visit.stream(remote.seen("tools/call")[0].answer(text(visit.headers["last-event-id"])))

    async with open_supervisor(remote.config()) as sup:
        await until(lambda: remote.seen("GET /mcp"))
        remote.on = {
            "tools/call": lambda visit: visit.stream("id: 7\nretry: 10\ndata:"),
            "GET /mcp": resume,
        }
        assert (await sup.call_tool("a__write")).text == "7"
    assert len(remote.seen("tools/call")) == 1


@pytest.mark.parametrize(
    "fault",
    [lambda visit: visit.stream(), lambda visit: None, status(502, PAGE), status(503), status(500)],
    ids=["empty stream", "closed", "502", "503", "500"],
)
async def test_a_request_that_may_have_been_accepted_follows_the_replay_rule(remote, fault):
    async with open_supervisor(remote.config()) as sup:
        remote.once["tools/call"] = [fault, fault]
        failure = await outcome(sup.call_tool("a__write"))
        assert failure.kind == "outcome_unknown" and remote.url in str(failure)
        assert (await sup.call_tool("a__read")).text == "read"
        assert sup.status()["a"].restarts == 0
    assert [call.message["params"]["name"] for call in remote.seen("tools/call")] == [
        "write",
        "read",
        "read",
    ]


@pytest.mark.parametrize(
    ("fault", "kind", "said"),
    [
        (
            status(403, PAGE, content_type="text/html"),
            "outcome_unknown",
            "/mcp answered HTTP 403 Forbidden with a web page",
        ),
        (
            status(200, PAGE, content_type="text/html"),
            "bad_reply",
            "/mcp answered HTTP 200 OK with a web page",
        ),
        (status(415, b"bad key sk-12345678\x1b"), "unavailable", "bad key [redacted]\\x1b"),
        (lambda visit: visit.stream("data: " + "x" * 500_000), "bad_reply", "100,000 bytes"),
        (
            lambda visit: visit.reply(200, visit.answer(text("x" * 100_000))),
            "bad_reply",
            "100,000 bytes",
        ),
    ],
    ids=range(5),
)
async def test_an_answer_that_is_not_mcp_is_named_and_the_next_call_works(
    remote, fault, kind, said
):
    config = remote.config(url=f"{remote.url}?key=sk-12345678", maxMessageSize=100_000)
    async with open_supervisor(config) as sup:
        remote.once["tools/call"] = [fault]
        failure = await outcome(sup.call_tool("a__write"))
        assert failure.kind == kind and said in str(failure)
        assert "sk-1" not in str(failure) and "<html" not in str(failure)
        assert (await sup.call_tool("a__write")).text == "write"


@pytest.mark.parametrize("code", [404, 405])
async def test_a_server_without_a_get_stream_is_healthy_and_not_asked_again(remote, code):
    remote.on["GET /mcp"] = status(code)
    async with open_supervisor(remote.config(health={"interval": 0.05})) as sup:
        await until(lambda: len(remote.seen("ping")) >= 8)
        assert sup.status()["a"].restarts == 0 and len(remote.seen("GET /mcp")) == 1


async def test_a_quiet_stream_that_is_cut_is_reopened_and_is_no_crash(remote):
    def announce(visit):
        remote.tools = [tool("new")]
        visit.stream({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        remote.hang(visit)

    remote.once["GET /mcp"] = [lambda visit: visit.stream(": quiet")] * 2 + [announce]
    async with open_supervisor(remote.config()) as sup:
        await until(lambda: len(remote.seen("tools/list")) == 2)
        assert await names(sup) == ["a__new"] and sup.status()["a"].restarts == 0


async def test_retry_after_is_honoured_within_the_deadline(remote):
    async with open_supervisor(remote.config()) as sup:
        remote.once["tools/call"] = [status(429, retry_after="1")]
        assert (await sup.call_tool("a__write")).text == "write"
        [(refused, accepted)] = itertools.pairwise(remote.seen("tools/call"))
        assert accepted.time - refused.time >= 1
        remote.once["tools/call"] = [status(429, retry_after="Fri, 31 Dec 2100 00:00:00 GMT")]
        failure = await outcome(sup.call_tool("a__write", timeout=1))
        assert (failure.kind, failure.may_have_run, len(remote.effects)) == (
            "unavailable",
            False,
            1,
        )


async def test_a_timeout_tells_a_remote_server_to_cancel(remote):
    remote.on["tools/call"] = remote.hang
    async with open_supervisor(remote.config()) as sup:
        assert (await outcome(sup.call_tool("a__write", timeout=1))).kind == "timeout"
        [told] = await until(lambda: remote.seen("notifications/cancelled"))
    assert told.message["params"]["requestId"] == remote.seen("tools/call")[0].message["id"]


async def test_credentials_follow_a_redirect_only_within_the_origin(remote):
    config = remote.config(url=f"{remote.base}/old", headers={"X-Key": "k"}, restart="never")
    with Remote() as other:
        for target, state in (("/mcp", "ready"), (other.url, "failed")):
            remote.usual = lambda visit, target=target: (
                visit.reply(307, location=target)
                if visit.path == "/old"
                else Remote.usual(remote, visit)
            )
            async with open_supervisor(config) as sup:
                assert sup.status()["a"].state == state
        assert other.url in sup.status()["a"].last_failure.cause and not other.visits


@pytest.mark.parametrize("type", [None, "sse", "ws"])
async def test_a_url_that_is_no_mcp_server_is_named_with_its_status(remote, type):
    remote.usual = status(404, PAGE, content_type="text/html")
    async with open_supervisor(remote.config(type=type, restart="never")) as sup:
        assert f"{remote.url} answered HTTP 404" in sup.status()["a"].last_failure.cause


@pytest.mark.parametrize("type", [None, "http"])
async def test_a_wrong_path_is_named_though_its_404_is_json_rpc(remote, type):
    error = {"code": -32000, "message": "Not here"}
    remote.usual = status(404, {"jsonrpc": "2.0", "id": None, "error": error})
    async with open_supervisor(remote.config(type=type, restart="never")) as sup:
        assert f"{remote.url} answered HTTP 404" in sup.status()["a"].last_failure.cause


@pytest.fixture
def private_remote(tmp_path, monkeypatch):
    """A server whose certificate is from the CA in ca.pem."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.delenv(name, raising=False)
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Remote(tls) as remote:
        yield remote


async def failure_of(remote, **settings):
    async with open_supervisor(remote.config(restart="never", **settings)) as sup:
        return sup.status()["a"].last_failure


async def test_a_private_ca_is_trusted_only_when_named(private_remote, tmp_path, monkeypatch):
    assert '"caFile"' in (await failure_of(private_remote)).remedy
    assert await failure_of(private_remote, caFile=str(tmp_path / "ca.pem")) is None
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "ca.pem"))
    assert await failure_of(private_remote) is None


@pytest.mark.skipif(sys.platform == "darwin", reason="its store is the keychain")
async def test_the_systems_store_is_trusted_unless_a_variable_replaces_it(
    private_remote, tmp_path, monkeypatch
):
    monkeypatch.setattr(certificates, "BUNDLES", [str(tmp_path / "ca.pem")])
    assert await failure_of(private_remote) is None
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))
    assert "CERTIFICATE_VERIFY_FAILED" in (await failure_of(private_remote)).cause


@pytest.mark.parametrize("scheme", ["https", "wss"])
async def test_tls_to_a_plain_port_is_explained(nursery, remote, scheme):
    async def plain(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    [listener] = await nursery.start(partial(trio.serve_tcp, plain, 0, host="127.0.0.1"))
    url = f"{scheme}://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"
    assert "plain HTTP" in (await failure_of(remote, url=url)).remedy


async def test_plain_http_to_a_tls_port_is_explained(private_remote):
    url = private_remote.url.replace("https", "http")
    assert "write https://" in (await failure_of(private_remote, url=url)).cause


@pytest.mark.parametrize("path", ["http://{}/mcp", "ws://{}/mcp"])
@pytest.mark.parametrize("from_environment", [False, True])
async def test_a_proxy_is_used(bench, nursery, monkeypatch, path, from_environment):
    async def pump(source, sink):
        async for data in source:
            await sink.send_all(data.replace(f"POST http://{address}".encode(), b"POST "))

    async def proxy(client):
        async with client, await trio.open_tcp_stream("127.0.0.1", sidecar.port) as server:
            first = await client.receive_some()
            asked.append(first.split()[0])
            if first.startswith(b"CONNECT"):
                await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                await server.send_all(first.replace(f"http://{address}".encode(), b"", 1))
            try:
                async with trio.open_nursery() as both:
                    both.start_soon(pump, server, client)
                    await pump(client, server)
                    both.cancel_scope.cancel()
            except* trio.BrokenResourceError:
                pass

    sidecar, asked = bench.listen(bench.config()), []
    address = f"127.0.0.1:{sidecar.port}"
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, proxy, listeners)
    entry = {
        "url": path.format(address),
        "proxy": f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}",
    }
    if from_environment:
        monkeypatch.setenv("http_proxy", entry.pop("proxy"))
    async with open_supervisor({"mcpServers": {"r": entry}}, strict=True) as sup:
        assert (await sup.call_tool("r__a__echo", {"text": "hi"})).text == "hi"
    assert set(asked) == {b"CONNECT" if path.startswith("ws") else b"POST"}


@pytest.mark.parametrize(
    ("url", "settings", "revision"),
    [
        ("http://{}/servers/a/mcp", {}, "2026-07-28"),
        ("http://{}/servers/a/mcp", {"protocol": "legacy"}, "2025-11-25"),
        ("http://{}/servers/a/sse", {"protocol": "legacy"}, "2025-11-25"),
        ("ws://{}/servers/a/mcp", {}, "2026-07-28"),
    ],
)
async def test_a_remote_restart_is_invisible_on_every_transport(bench, url, settings, revision):
    sidecar = bench.listen(bench.config())
    restart = {"maxRestarts": 1000, "backoff": 0.05, "maxBackoff": 0.1}
    entry = {"url": url.format(f"127.0.0.1:{sidecar.port}"), "restart": restart, **settings}
    async with open_supervisor({"mcpServers": {"r": entry}}, strict=True) as sup:
        assert sup.status()["r"].revision == revision
        assert len((await sup.call_tool("r__echo", {"text": "x" * 3_000_000})).text) == 3_000_000
        sidecar.kill()
        await until(lambda: sup.status()["r"].state == "restarting")
        come_back = trio.to_thread.run_sync(lambda: bench.listen(bench.config(), port=sidecar.port))
        result, _ = await together(sup.call_tool("r__write", {"key": "k"}), come_back)
        assert result.text == "k" and len(bench.calls("write")) == 1


async def test_a_stream_that_brought_something_is_reopened_without_backoff(remote):
    remote.on["GET /mcp"] = lambda visit: visit.stream(f"id: {len(remote.visits)}\ndata:")
    async with open_supervisor(remote.config()) as sup:
        await until(lambda: len(remote.seen("GET /mcp")) >= 12)  # with backoff, over two minutes
        assert sup.status()["a"].restarts == 0


@pytest.mark.parametrize(
    ("first", "path"),
    [
        (status(307, location="/moved"), "/moved"),
        (lambda visit: visit.reply(301, location=f"ws://{visit.headers['host']}/moved"), "/moved"),
        (status(429, retry_after="0"), "/mcp"),
        (status(503, retry_after="0"), "/mcp"),
    ],
    ids=range(4),
)
async def test_a_websocket_follows_a_redirect_and_retry_after(remote, first, path):
    remote.once["GET /mcp"], remote.usual = [first], status(418)
    async with open_supervisor(remote.config(type="ws", restart="never")) as sup:
        assert "HTTP 418" in sup.status()["a"].last_failure.cause
    assert [visit.path for visit in remote.visits] == ["/mcp", path]


async def test_a_websocket_takes_no_credentials_to_another_origin(remote):
    with Remote() as other:
        remote.usual = status(307, location=other.url)
        async with open_supervisor(remote.config(type="ws", restart="never")) as sup:
            assert other.url in sup.status()["a"].last_failure.cause and not other.visits


@pytest.mark.parametrize(
    ("settings", "secret"),
    [
        ({"url": "http://me:p%40ssword@{}/mcp"}, base64.b64encode(b"me:p@ssword").decode()),
        ({"url": "http://me:p%40ssword@{}/mcp"}, "p@ssword"),
        ({"proxy": "http://me:password@{}"}, base64.b64encode(b"me:password").decode()),
        ({"headers": {"Authorization": "Basic bWU6aHVudGVyMg=="}}, "hunter2"),
        ({"headers": {"X-Key": "k3y" * 1000}}, "k3y" * 1000),
        ({"headers": {"X-Key": "open  sesame"}}, "open  sesame"),
    ],
    ids=range(6),
)
async def test_a_secret_that_a_server_repeats_is_redacted_in_any_form(remote, settings, secret):
    address = remote.base.removeprefix("http://")
    settings = {k: v.format(address) if isinstance(v, str) else v for k, v in settings.items()}
    remote.usual = status(500, f"bad {secret} here".encode())
    async with open_supervisor(remote.config(restart="never", **settings)) as sup:
        assert "bad [redacted] here" in sup.status()["a"].last_failure.cause


async def test_a_secret_in_a_redirect_is_redacted_before_it_is_shortened(remote):
    key = "k3y" * 100
    remote.usual = status(307, location=f"{remote.base.replace('http', 'https')}/{key}")
    async with open_supervisor(remote.config(restart="never", headers={"X-Key": key})) as sup:
        assert sup.status()["a"].last_failure.cause.endswith("/[redacted]")


async def test_trace_context_is_mirrored_in_headers_where_it_fits(remote):
    async with open_supervisor(remote.config()) as sup:
        await sup.call_tool("a__read", meta={"traceparent": "00-1-2-01", "baggage": "a\r\nb: c"})
    [visit] = remote.seen("tools/call")
    assert (visit.headers["traceparent"], visit.headers["baggage"]) == ("00-1-2-01", None)


async def test_half_a_surrogate_pair_from_a_server_arrives_as_a_replacement_character(remote):
    remote.once["tools/call"] = [
        lambda visit: visit.reply(200, visit.answer(text("cut \ud83d 🙂")))
    ]
    async with open_supervisor(remote.config()) as sup:
        assert (await sup.call_tool("a__read")).text == "cut \ufffd 🙂"
