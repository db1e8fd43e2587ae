"""Spans beside those of the official SDK, and `/metrics` as Prometheus's own checker sees it."""

import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.collector import Collector
from tests.support.processes import MCPSUP, PATIENCE

EXPORTING = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider(resource=Resource({"service.name": NAME}))
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
"""
SERVER = f"""NAME = "server"{EXPORTING}
from mcp.server.mcpserver import MCPServer

server = MCPServer("adder")

@server.tool()
def add(a: int, b: int) -> int:
    return a + b

server.run()
"""
HOST = f"""NAME = "host"{EXPORTING}
import asyncio, os, sys
from mcp import Client, StdioServerParameters, stdio_client

async def main(mode, command, *args):
    sidecar = StdioServerParameters(command=command, args=list(args), env=dict(os.environ))
    async with Client(stdio_client(sidecar), mode=mode) as client:
        with trace.get_tracer("host").start_as_current_span("turn"):
            await client.call_tool("add", {{"a": 1, "b": 2}})

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_host_mcpsup_and_a_server_make_one_connected_trace(bench, mode):
    collector = bench.stack.enter_context(Collector())
    bench.env |= collector.env
    wrapped = [*MCPSUP, "wrap", "--", sys.executable, "-c", SERVER]
    host = bench.spawn([sys.executable, "-c", HOST, mode, *wrapped])
    assert host.wait(3 * PATIENCE) == 0, bench.log.read_text()
    span, path = collector.span(service="server", name="tools/call add"), []
    revision = span.attributes["mcp.protocol.version"]
    while span.parent:
        path.append((span.service, span.kind))
        if span.service == "mcpsup":
            assert span.attributes["mcp.protocol.version"] == revision
        span = collector.span(id=span.parent, trace=span.trace)
    assert span.name == "turn" and (revision == "2026-07-28") is (mode == "auto")
    assert path[::-1] == [
        ("host", "CLIENT"),
        ("mcpsup", "SERVER"),
        ("mcpsup", "CLIENT"),
        ("server", "SERVER"),
    ]


HOSTILE = [
    'quote"} 1\n# TYPE up gauge\nup{a="',
    "back\\slash\\",
    "<b>é€😀</b>",
    "half\ud800",
    # Each pair is one name once it has been made printable.
    *("line\nbreak", "line\\nbreak"),
    *("red", "\x1b[31mred"),
    "\x1b[0m",
]


def test_promtool_accepts_the_metrics_whatever_the_names(bench):
    servers = {
        name: bench.entry(str(number), {"tools": HOSTILE[:3]}, prefix=f"s{number}")
        for number, name in enumerate(HOSTILE)
    }
    sidecar = bench.listen({"mcpServers": servers | {"broken": {"command": "no-such-program"}}})
    with httpx.Client(base_url=sidecar.url, timeout=PATIENCE, trust_env=False) as client:

        def post(method, **params):
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return client.post("/mcp", json=body).raise_for_status()

        hello = post("initialize", protocolVersion="2025-06-18", capabilities={})
        client.headers["mcp-session-id"] = hello.headers["mcp-session-id"]
        for tool in post("tools/list").json()["result"]["tools"]:
            if "quote" in tool["name"] or "slash" in tool["name"]:
                post("tools/call", name=tool["name"])
        post("tools/call", name="s0__exit")
        page = client.get("/metrics").raise_for_status()
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=page.content, capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    # promtool lets a series that is there twice pass, but Prometheus drops one of the two.
    samples = [one for kind in text_string_to_metric_families(page.text) for one in kind.samples]
    series = [(one.name, *sorted(one.labels.items())) for one in samples]
    assert len(set(series)) == len(series)
    labels = {one.labels["server"] for one in samples if one.name == "mcpsup_queue_depth"}
    assert len(labels) == len(HOSTILE) + 1 and "" not in labels
    assert sum(one.value for one in samples if one.name == "mcpsup_calls_total") > len(HOSTILE)
