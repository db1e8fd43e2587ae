"""What real sidecars send to a collector, as OTLP."""

import json
import sys

import httpx
import pytest

from tests.support.collector import PARENT, TRACE, TRACEPARENT, Collector, values
from tests.support.processes import IS_WINDOWS, PATIENCE, SIGKILL, Host, send, wait_for

CONTEXT = {"traceparent": TRACEPARENT, "tracestate": "a=b", "baggage": "user=7;private"}
SOON = {"OTEL_BSP_SCHEDULE_DELAY": "20"}


@pytest.fixture
def collector(bench):
    collector = bench.stack.enter_context(Collector())
    bench.env |= collector.env
    return collector


def leave(host):
    host.process.stdin.close()
    assert host.process.wait(PATIENCE) == 0


def sent(bench):
    calls = [one for one in bench.journal() if one.get("method") == "tools/call"]
    return [one["params"].get("_meta", {}) for one in calls]


def warnings(bench):
    return [line for line in bench.log.read_text().splitlines() if "OpenTelemetry" in line]


def test_a_kill_and_a_resend_are_one_trace_which_is_flushed_at_the_exit(bench, collector):
    bench.env |= {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=k1"}
    host = bench.serve(bench.config(replayTools=["block"], stopTimeout=0.05))
    id = host.start("tools/call", name="a__block", arguments={"seconds": 60}, _meta=CONTEXT)
    wait_for(lambda: bench.calls("block"))
    send(bench.journal()[-1]["pid"], SIGKILL)
    wait_for(lambda: len(bench.calls("block")) == 2)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
    host.write(json.dumps(cancel).encode())
    leave(host)

    request = collector.span(kind="SERVER", trace=TRACE)
    assert (request.name, request.parent) == ("tools/call a__block", PARENT)
    assert request.service == "mcpsup"
    assert request.attributes.items() >= {
        ("mcp.method.name", "tools/call"),
        ("gen_ai.tool.name", "a__block"),
        ("gen_ai.operation.name", "execute_tool"),
        ("jsonrpc.request.id", str(id)),
        ("mcp.protocol.version", "2025-06-18"),
        ("network.transport", "pipe"),
        ("error.type", "cancelled"),
    }
    first, wait, second = collector.spans(parent=request.id)[-3:]
    assert [one.kind for one in (first, second)] == ["CLIENT"] * 2
    assert (first.name, wait.name) == ("tools/call block", "wait for restart")
    assert first.is_error and first.attributes["error.type"] == "outcome_unknown"
    assert second.attributes["mcpsup.resend.reason"] == "repeatable"
    restart = collector.span(name="restart a")
    assert wait.links == [restart.id]
    for span in (first, wait, restart):
        cause = "it exited with status 9" if IS_WINDOWS else "it was killed by SIGKILL"
        assert span.attributes["mcpsup.cause"] == cause
    assert [{name: meta[name] for name in CONTEXT} for meta in sent(bench)] == [
        CONTEXT | {"traceparent": f"00-{TRACE}-{one.id}-01"} for one in (first, second)
    ]
    assert {(path, head["x-key"]) for path, head, _ in collector.requests} == {("/v1/traces", "k1")}


def test_the_context_of_http_is_a_link_and_durations_are_exported_if_asked(bench, collector):
    bench.env |= {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_SERVICE_NAME": "tools"}
    sidecar = bench.listen(bench.config())
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    with httpx.Client(timeout=PATIENCE, trust_env=False) as client:

        def post(method, **params):
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return client.post(f"{sidecar.url}/mcp", json=body).raise_for_status()

        session = post("initialize", **hello).headers["mcp-session-id"]
        outer = f"00-{'a' * 32}-{'b' * 16}-01"
        client.headers.update({"mcp-session-id": session, "traceparent": outer})
        post("tools/call", name="a__echo", _meta=CONTEXT)
        post("tools/call", name="a__pid")
        post("tools/call", name="made-up")
    sidecar.terminate()
    sidecar.wait(PATIENCE)

    both, only_http = (collector.span(name=f"tools/call a__{one}") for one in ("echo", "pid"))
    assert (both.parent, both.links, both.service) == (PARENT, ["b" * 16], "tools")
    assert only_http.parent == "b" * 16
    assert both.attributes.items() >= {
        ("network.transport", "tcp"),
        ("network.protocol.name", "http"),
        ("client.address", "127.0.0.1"),
    }
    assert both.attributes["mcp.session.id"] == only_http.attributes["mcp.session.id"]
    assert not any(session.encode() in body for _, _, body in collector.requests)
    histograms = collector.histograms()
    assert histograms.keys() == {
        f"mcp.{side}.{what}.duration"
        for side in ("client", "server")
        for what in ("operation", "session")
    }
    points = histograms["mcp.server.operation.duration"].histogram.data_points
    names = {values(one.attributes).get("gen_ai.tool.name") for one in points}
    assert names == {None, "a__echo", "a__pid"}
    assert (points[0].explicit_bounds[0], points[0].explicit_bounds[-1]) == (0.01, 300)


@pytest.mark.parametrize(("scheme", "protocol"), [("http", "http"), ("ws", "websocket")])
def test_a_remote_server_has_its_address_and_gets_our_span(bench, collector, scheme, protocol):
    bench.env |= SOON
    remote = bench.listen(bench.config())
    host = bench.host("wrap", f"{remote.url.replace('http', scheme)}/mcp?key=hunter2")
    host.text("a__pid")
    ours = collector.span(kind="CLIENT", name="tools/call a__pid")
    theirs = collector.span(kind="SERVER", parent=ours.id)
    assert ours.attributes.items() >= {
        ("server.address", "127.0.0.1"),
        ("server.port", remote.port),
    }
    assert {one.attributes["network.protocol.name"] for one in (ours, theirs)} == {protocol}
    assert not any(b"hunter2" in body for _, _, body in collector.requests)


def test_the_console_exporter_keeps_off_stdout_and_a_wrapped_server_gets_no_new_variables(bench):
    bench.env |= {"OTEL_TRACES_EXPORTER": "console", "OTEL_METRICS_EXPORTER": "console"} | SOON
    host = bench.host("wrap", "--", *bench.command())
    seen = json.loads(host.text("environment"))
    assert {name for name in seen if name.startswith("OTEL_")} == {
        name for name in bench.env if name.startswith("OTEL_")
    }
    wait_for(lambda: '"name": "tools/call environment"' in bench.log.read_text())
    assert host.text("echo", text="still") == "still"
    assert all("jsonrpc" in one for one in host.others)
    leave(host)
    with pytest.raises(ValueError, match="Expecting value: line 1 column 1"):
        host.next()  # the output has ended
    assert "mcp.server.operation.duration" in bench.log.read_text()


def test_a_collector_that_never_answers_holds_up_neither_calls_nor_the_exit(bench):
    stuck = bench.stack.enter_context(Collector(is_stuck=True))
    bench.env |= stuck.env | SOON | {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
    bench.env |= {"OTEL_BSP_MAX_QUEUE_SIZE": "4", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4"}
    bench.env["OTEL_EXPORTER_OTLP_HEADERS"] = "Authorization: my hunter2 key"
    host = bench.serve(bench.config(), "--log-format", "json")
    wait_for(lambda: stuck.requests)
    assert [host.text("a__echo", text=str(n)) for n in range(50)] == list(map(str, range(50)))
    leave(host)
    lines = [json.loads(line) for line in bench.log.read_text().splitlines()]
    said = [one["message"] for one in lines if "OpenTelemetry" in one["message"]]
    assert 2 <= len(said) <= 4 and "has not taken the last spans" in said[-1]
    assert "hunter2" not in bench.log.read_text()


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_SERVICE_NAME": "x"}, None),
        ({"OTEL_TRACES_EXPORTER": "zipkn"}, 'no exporter "zipkn"'),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "Use http/protobuf or grpc"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "localhost:1"}, "ENDPOINT must be a URL"),
        ({"OTEL_PROPAGATORS": "b4"}, "b4"),
    ],
)
def test_when_off_or_set_up_wrongly_the_context_crosses_unchanged(
    bench, collector, variables, words
):
    bench.env |= variables
    host = bench.serve(bench.config())
    host.request("tools/call", name="a__echo", _meta=CONTEXT)
    leave(host)
    assert sent(bench)[0].items() >= CONTEXT.items() and not collector.requests
    assert [words in line for line in warnings(bench)] == ([True] if words else [])
    assert "Traceback" not in bench.log.read_text()


@pytest.mark.parametrize("is_asked", [False, True])
def test_without_the_extra_it_serves_and_says_so_once_if_asked_to_export(bench, is_asked):
    bench.env |= {"OTEL_TRACES_EXPORTER": "console"} if is_asked else {}
    program = (
        "import sys; sys.modules['opentelemetry'] = None; from mcpsup.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "serve", "-c", bench.write(bench.config())]
    host = Host(bench.spawn(command, stdin=-1, stdout=-1), modern=False)
    host.greet()
    assert host.text("a__echo", text="x") == host.text("a__echo", text="x") == "x"
    leave(host)
    assert ["mcpsup[otel]" in line for line in warnings(bench)] == [True] * is_asked


def test_only_hosts_with_the_same_variables_share_a_daemon(bench, collector):
    path, traced = bench.write(bench.config()), bench.env | SOON
    plain = {name: value for name, value in traced.items() if not name.startswith("OTEL_")}
    hosts = []
    for bench.env in (traced, plain, traced):
        hosts.append(bench.host("connect", "-c", path, "--linger", "0"))
    hosts[1].request("tools/call", name="a__folder")
    first, other, second = (host.text("a__pid") for host in hosts)
    assert first == second != other
    hosts[0].request("tools/call", name="a__echo", _meta=CONTEXT)
    request = collector.span(kind="SERVER", trace=TRACE)
    assert request.parent == PARENT and collector.span(kind="CLIENT", parent=request.id)
    assert not collector.spans(name="tools/call a__folder")
