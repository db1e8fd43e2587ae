"""The library's spans, in its host's provider."""

import asyncio
import subprocess
import sys

import pytest
import trio
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import SpanKind, StatusCode

import mcpsup
from mcpsup import aio, sync, testing
from tests.support.collector import PARENT, TRACEPARENT
from tests.support.memory import Server, after, answer, asking, outcome, refuse, text, together
from tests.support.tasks import TaskServer

SECRET = "hunter2-hunter2"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def config(server):
    return testing.config({"a": server})


def supervise(server, **options):
    return mcpsup.open_supervisor(config(server), **options)


def meta_of(server):
    return server.received("tools/call")[-1]["params"].get("_meta", {})


def names(spans):
    return [one.name for one in spans]


def assert_is_one_call_under(host, spans, server):
    [call] = spans.under(host)
    assert (call.name, call.kind) == ("tools/call read", SpanKind.CLIENT)
    assert meta_of(server)["traceparent"].split("-")[2] == f"{call.context.span_id:016x}"


@pytest.mark.parametrize("modern", [False, True])
async def test_a_call_is_a_client_span_under_the_current_one(spans, modern, autojump_clock):
    async with supervise(server := Server(modern=modern)) as sup:
        token = context.attach(baggage.set_baggage("user", "7"))
        with spans.current("host") as host:
            await sup.call_tool("a__read")
        context.detach(token)
    assert_is_one_call_under(host, spans, server)
    assert meta_of(server)["baggage"] == "user=7"
    assert spans.under(host)[0].attributes == {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "read",
        "jsonrpc.request.id": str(server.calls("read")[0]["id"]),
        "mcp.protocol.version": "2026-07-28" if modern else "2025-11-25",
        "network.transport": "pipe",
        "mcpsup.server": "a",
        "mcpsup.attempt": 1,
    }


def test_the_current_span_crosses_from_a_plain_thread(spans):
    with sync.open_supervisor(config(server := Server())) as sup, spans.current("host") as host:
        sup.toolbox().run("a__read")
    assert_is_one_call_under(host, spans, server)


def test_each_asyncio_task_keeps_its_own_current_span(spans):
    async def call(sup):
        with spans.current("host") as host:
            await sup.call_tool("a__read")
        return host

    async def main():
        async with aio.open_supervisor(config(Server())) as sup:
            return await asyncio.gather(call(sup), call(sup))

    assert [names(spans.under(one)) for one in asyncio.run(main())] == [["tools/call read"]] * 2


def test_no_context_reaches_another_callers_call_or_a_restored_one(spans):
    server = Server(restoreTools=["write"])
    token = context.attach(baggage.set_baggage("user", "7"))
    with sync.open_supervisor(config(server)) as sup:
        sup.call_tool("a__write")
        context.detach(token)
        sup.restart("a")
        sup.call_tool("a__read")
    sent = [one["params"].get("_meta", {}) for one in server.received("tools/call")]
    assert [one.get("baggage") for one in sent] == ["user=7", None, None]
    assert "traceparent" not in sent[1]


async def test_a_provider_is_used_from_when_it_is_set(later, autojump_clock):
    async with supervise(server := Server()) as sup:
        await sup.call_tool("a__read", meta={"traceparent": TRACEPARENT})
        assert meta_of(server)["traceparent"] == TRACEPARENT
        later.install()
        with later.current("host") as host:
            await sup.call_tool("a__read")
    assert_is_one_call_under(host, later, server)


@pytest.mark.parametrize("first", ["", "import opentelemetry.trace"])
def test_a_host_without_a_provider_has_nothing_imported(first):
    program = f"""{first}
import sys
before = set(sys.modules)
from mcpsup import sync, testing
server = testing.Server()
server.tool(lambda: "x")
with sync.open_supervisor(testing.config({{"a": server}})) as sup:
    sup.call_tool("<lambda>", server="a")
print([name for name in sys.modules.keys() - before if "telemetry" in name])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


async def test_a_context_in_meta_is_the_parent_and_the_current_span_a_link(spans, autojump_clock):
    async with supervise(Server()) as sup:
        with spans.current("host") as host:
            await sup.call_tool("a__read", meta={"traceparent": TRACEPARENT})
    [call] = spans.named("tools/call read")
    assert call.parent.span_id == int(PARENT, 16)
    assert [one.context for one in call.links] == [host.get_span_context()]


async def test_without_a_current_span_a_resent_call_is_still_one_trace(spans, autojump_clock):
    async with supervise(Server()) as sup:
        await sup.call_tool("a__read", {"crash": 1})
    [root] = spans.named("mcpsup call")
    first, wait, second = spans.under(root)
    assert (root.attributes["mcpsup.attempts"], wait.name) == (2, "wait for restart")
    assert (first.status.status_code, second.status.status_code) == (
        StatusCode.ERROR,
        StatusCode.UNSET,
    )
    [restart] = spans.named("restart a")
    assert restart.attributes["mcpsup.cause"] == first.status.description
    assert "last words" not in spans.text()


async def test_waits_for_a_start_and_in_the_queue_have_spans(spans, autojump_clock):
    async with supervise(Server(maxConcurrency=1), wait=False) as sup:
        with spans.current("early") as early:
            await sup.call_tool("a__read")
        with spans.current("busy") as busy:
            await together(sup.call_tool("a__write", {"sleep": 5}), sup.call_tool("a__read"))
    assert names(spans.under(early)) == ["wait for start", "tools/call read"]
    assert names(spans.under(busy)) == ["tools/call write", "wait in queue", "tools/call read"]


async def test_each_replica_has_its_start_and_calls_that_did_not_wait_show_none(
    spans, autojump_clock
):
    async with supervise(server := Server(replicas=2)) as sup:
        await after(1, server.kill)
        await trio.sleep(0.001)
        with spans.current("host") as host:
            await sup.call_tool("a__read")
    assert (len(spans.named("start a")), len(spans.named("restart a"))) == (2, 1)
    assert names(spans.under(host)) == ["tools/call read"]


async def test_a_call_that_a_failed_server_never_gets_has_a_span_too(spans, autojump_clock):
    async with supervise(Server(on={"initialize": refuse(1, SECRET)}, protocol="legacy")) as sup:
        await trio.sleep(100)
        await outcome(sup.call_tool("read", server="a"))
    [call], start = spans.named("tools/call"), spans.named("start a")[0]
    assert (call.kind, call.attributes["error.type"]) == (SpanKind.CLIENT, "unavailable")
    assert "it refused the handshake" in start.events[0].attributes["mcpsup.cause"]
    assert SECRET not in spans.text()


async def test_a_planned_restart_and_a_final_exit_have_spans(spans, autojump_clock):
    async with supervise(server := Server(restart={"policy": "never"})) as sup:
        await sup.restart("a")
        await after(1, server.kill)
        await trio.sleep(1)
    assert names(spans.all()) == ["start a", "restart a", "exit a"]
    assert spans.named("restart a")[0].attributes["mcpsup.cause"] == "planned"
    assert "process.exit.code" in spans.named("exit a")[0].attributes


@pytest.mark.parametrize(
    ("settings", "arguments", "error"),
    [
        ({"on": {"tools/call": refuse(-32602, SECRET)}}, {}, "-32602"),
        ({"on": {"tools/call": answer(text(SECRET) | {"isError": True})}}, {}, "tool_error"),
        ({"timeout": 1}, {"sleep": 5}, "timeout"),
        ({}, {"sleep": 50}, "cancelled"),
        ({}, {"crash": 1}, "outcome_unknown"),
    ],
)
async def test_a_failure_has_its_type_and_nothing_that_was_said(
    spans, settings, arguments, error, autojump_clock
):
    async with supervise(Server(**settings)) as sup:
        with trio.move_on_after(10):
            await outcome(sup.call_tool("a__write", {"password": SECRET, **arguments}))
    [call] = spans.named("tools/call write")
    assert (call.attributes["error.type"], call.status.status_code) == (error, StatusCode.ERROR)
    assert call.attributes.get("rpc.response.status_code") == (error if "-" in error else None)
    assert SECRET not in spans.text()


async def test_the_cause_of_a_restart_does_not_quote_a_tool(spans, autojump_clock):
    failing = {"tools/call": answer(text(SECRET) | {"isError": True})}
    async with supervise(Server(on=failing, health={"tool": "read"})):
        await trio.sleep(300)
    assert "its health tool" in spans.text() and SECRET not in spans.text()


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        (f"db://me:{SECRET}@host:5432/t?key={SECRET}#{SECRET}", "db://host:5432/t"),
        (f"db://me:a/b?{SECRET}@host/t;password={SECRET}", "db://host/t"),
        (f"https://{SECRET}@host/@scope/x", "https://host/@scope/x"),
        (f"sip:me:{SECRET}@host", "sip:host"),
        ("mailto:me@host", "mailto:me@host"),
        (f"data:text/plain,{SECRET}", "data:"),
        (f"https://host/{SECRET}/x", "https://host/[redacted]/x"),
        ("file:///home/a@b/notes.txt", "file:///home/a@b/notes.txt"),
    ],
)
async def test_a_uri_loses_its_secrets_and_names_no_span(spans, uri, shown, autojump_clock):
    async with supervise(Server(env={"API_KEY": SECRET})) as sup:
        await outcome(sup.read_resource(uri, server="a"))
    assert spans.named("resources/read")[0].attributes["mcp.resource.uri"] == shown


async def test_a_uri_that_leads_nowhere_loses_the_secrets_of_all_servers(spans, autojump_clock):
    servers = {"a": Server(), "b": Server(env={"API_KEY": SECRET})}
    async with mcpsup.open_supervisor(testing.config(servers)) as sup:
        await outcome(sup.read_resource(f"misspelt://host/{SECRET}/x"))
    [read] = spans.named("resources/read")
    assert read.attributes["mcp.resource.uri"] == "misspelt://host/[redacted]/x"


@pytest.mark.parametrize("restores", [[], ["write"]])
async def test_content_is_recorded_on_request_but_not_beside_setup_tools(
    spans, monkeypatch, restores, autojump_clock
):
    monkeypatch.setenv(CAPTURE, "true")
    async with supervise(Server(restoreTools=restores)) as sup:
        await sup.call_tool("a__write", {"note": "x" * 10**6})
    attributes = spans.named("tools/call write")[0].attributes
    if restores:
        assert "xxx" not in spans.text()
    else:
        arguments = attributes["gen_ai.tool.call.arguments"]
        assert arguments.startswith('{"note":"xxx') and len(arguments) == 16_384
        assert '"text":"write"' in attributes["gen_ai.tool.call.result"]


async def test_a_cached_read_says_so(spans, autojump_clock):
    contents = answer({"contents": [{"uri": "a://x", "text": "x"}]})
    async with supervise(Server(on={"resources/read": contents}, resourceTtl=60)) as sup:
        for _ in range(2):
            await sup.read_resource("a://x", server="a")
    assert [
        (one.kind, one.attributes.get("mcpsup.answered_from"))
        for one in spans.named("resources/read")
    ] == [(SpanKind.CLIENT, None), (SpanKind.INTERNAL, "cache")]


async def test_a_keyed_call_outlives_its_caller_and_a_retry_links_to_it(spans, autojump_clock):
    async with supervise(Server(timeout=3)) as sup:
        for timeout in (3, 60, 60):
            call = sup.call_tool("a__write", {"sleep": 5}, timeout=timeout, idempotency_key="k")
            await outcome(call)
    found = spans.named("tools/call write")
    [attempt] = [one for one in found if one.kind is SpanKind.CLIENT]
    gave_up, joined, late = (one for one in found if one is not attempt)
    assert "error.type" not in attempt.attributes
    assert gave_up.attributes["error.type"] == "timeout"
    assert joined.attributes["mcpsup.answered_from"] == "running_call"
    assert [one.context for one in joined.links] == [attempt.context]
    assert late.attributes["mcpsup.answered_from"] == "stored_outcome"


@pytest.mark.parametrize("modern", [False, True])
async def test_a_question_is_a_span_within_its_attempt(spans, modern, autojump_clock):
    server = Server(modern=modern, on=asking("elicitation/create"))
    async with supervise(server, on_elicit=lambda question: {"action": "decline"}) as sup:
        await sup.call_tool("a__write")
    [call] = spans.named("tools/call write")
    [question] = spans.under(call)
    assert (question.name, question.status.is_ok) == ("elicitation/create", True)


async def test_a_task_is_one_span_and_neither_polls_nor_pings_have_any(spans, autojump_clock):
    async with supervise(server := TaskServer()) as sup:
        await sup.call_tool("a__job", {"work": 20})
        await sup.ping()
        await trio.sleep(600)
    assert len(server.received("ping")) > 1
    assert names(spans.all()) == ["start a", "mcpsup call", "tools/call job"]
    assert spans.all()[-1].attributes["mcpsup.task"] is True


async def test_a_toolbox_shows_the_calls_that_it_refuses(spans, autojump_clock):
    async with supervise(Server()) as sup:
        box = sup.toolbox(approve=lambda tool, arguments: False)
        with spans.current("host") as host:
            await box.run("a__write")
            await box.run("made-up")
    assert [(one.name, one.attributes["error.type"]) for one in spans.under(host)] == [
        ("tools/call a__write", "declined"),
        ("tools/call", "not_found"),
    ]


async def test_calls_that_the_close_cuts_off_leave_no_span_open(spans, autojump_clock):
    async with trio.open_nursery() as nursery, supervise(Server(maxConcurrency=1)) as sup:
        for key in ("k", "k", None):
            call = sup.call_tool("a__write", {"sleep": 500}, idempotency_key=key)
            nursery.start_soon(outcome, call)
        await trio.sleep(1)
        assert spans.unfinished
    assert not spans.unfinished


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_processor_that_raises_fails_no_call(spans, hook, autojump_clock):
    setattr(broken := SpanProcessor(), hook, lambda *_, **__: 1 / 0)
    spans.provider = TracerProvider(shutdown_on_exit=False)
    spans.provider.add_span_processor(broken)
    spans.install()
    async with supervise(Server()) as sup:
        assert (await sup.call_tool("a__read", {"crash": 1})).text == "read"
        assert (await sup.call_tool("a__write", idempotency_key="k")).text == "write"


async def test_a_broken_sampler_fails_no_call_and_is_reported_once(spans, autojump_clock):
    class Sampler:
        def should_sample(self, *arguments, **options):
            raise RuntimeError

    async with supervise(Server()) as sup:
        events = sup.events("warning")
        spans.provider = TracerProvider(Sampler(), shutdown_on_exit=False)
        spans.install()
        for crash in (1, 0):
            assert (await sup.call_tool("a__read", {"crash": crash})).text == "read"
    assert len([one async for one in events if "OpenTelemetry" in str(one)]) == 1
