"""The SERVER spans of a session, with in-memory servers."""

import contextlib

import pytest
import trio
from opentelemetry.trace import NoOpTracerProvider, SpanKind

from mcpsup.telemetry.client_requests import ClientSpans
from mcpsup.telemetry.supervisor_spans import SupervisorSpans
from tests.support.collector import TRACEPARENT
from tests.support.memory import MODERN, Server, asking
from tests.support.sessions import LEGACY, share
from tests.support.tasks import EXTENSION, TaskServer


@contextlib.asynccontextmanager
async def traced(provider, server, revision=LEGACY, only=None, **options):
    async with share(server, only) as join:
        gateway = (await join(revision, **options)).gateway
        gateway.client_spans = ClientSpans(SupervisorSpans(gateway.servers, pytest.fail, provider))
        yield await join(revision, **options)


def requests(spans):
    return [one for one in spans.all() if one.kind is SpanKind.SERVER][1:]  # after the greeting


async def test_made_up_names_and_methods_name_no_span(later, autojump_clock):
    async with traced(later.provider, Server(), only="a") as peer:
        for number in range(3):
            await peer.request("tools/call", name=f"tool\x1b{number}" * 1000)
            await peer.request("prompts/get", name=number)
            await peer.request(f"method/{number}")
    assert {one.name for one in later.all()} == {
        "initialize",
        "tools/call",
        "prompts/get",
        "_OTHER",
    }
    call, bad, unknown = requests(later)[:3]
    assert bad.attributes["rpc.response.status_code"] == bad.attributes["error.type"] == "-32602"
    assert call.attributes["gen_ai.tool.name"].startswith(r"tool\x1b0")
    assert len(call.attributes["gen_ai.tool.name"]) < 1000
    assert unknown.attributes["mcp.method.name"] == "method/0"


@pytest.mark.parametrize(("revision", "probe"), [(LEGACY, "ping"), (MODERN, "server/discover")])
async def test_a_clients_probes_make_no_spans(later, revision, probe, autojump_clock):
    async with traced(later.provider, Server(), revision) as peer:
        assert "result" in await peer.request(probe)
        await peer.request("tools/list")
    assert [one.name for one in requests(later)] == ["tools/list"]


@pytest.mark.parametrize("given", [7, None, {}, "00-1-2-01", "x" * 10**5], ids=range(5))
async def test_an_unusable_context_begins_a_new_trace(later, given, autojump_clock):
    async with traced(later.provider, server := Server()) as peer:
        await peer.request("tools/call", name="a__read", _meta={"traceparent": given})
    [request] = requests(later)
    assert request.parent is None
    passed = server.calls("read")[0]["params"]["_meta"]["traceparent"]
    assert f"{request.context.trace_id:032x}" in passed


async def test_a_trace_that_is_not_sampled_stays_so(later, autojump_clock):
    unsampled = TRACEPARENT.removesuffix("01") + "00"
    async with traced(later.provider, server := Server()) as peer:
        await peer.request("tools/call", name="a__read", _meta={"traceparent": unsampled})
    passed = server.calls("read")[0]["params"]["_meta"]["traceparent"]
    assert not requests(later) and (passed[:35], passed[-2:]) == (unsampled[:35], "00")


async def test_with_only_metrics_the_context_crosses_unchanged(autojump_clock):
    async with traced(NoOpTracerProvider(), server := Server()) as peer:
        await peer.request("tools/call", name="a__read", _meta={"traceparent": TRACEPARENT})
    assert server.calls("read")[0]["params"]["_meta"]["traceparent"] == TRACEPARENT


async def test_a_timeout_is_a_tool_error_to_the_client_and_says_why(later, autojump_clock):
    async with traced(later.provider, Server(timeout=1)) as peer:
        await peer.call("a__write", sleep=5)
    [request] = requests(later)
    assert request.attributes["error.type"] == "tool_error"
    assert request.attributes["mcpsup.outcome"] == "timeout"
    assert later.under(request)[-1].attributes["error.type"] == "timeout"


async def test_a_listen_that_its_client_ends_is_no_error(later, autojump_clock):
    async with traced(later.provider, Server(), MODERN) as peer:
        with trio.move_on_after(1):
            await peer.request("subscriptions/listen", notifications={"toolsListChanged": True})
        peer.session.close()
    [listen] = later.named("subscriptions/listen")
    assert "error.type" not in listen.attributes


async def test_a_wrapped_call_is_named_for_the_tool_that_it_calls(later, autojump_clock):
    async with traced(later.provider, Server(progressive=True)) as peer:
        listed = (await peer.request("tools/list"))["result"]["tools"]
        await peer.call(listed[1]["name"], name="a__read")
    assert requests(later)[-1].name == "tools/call a__read"


async def test_the_request_that_answers_a_question_links_to_the_first(later, autojump_clock):
    server, able = Server(on=asking("elicitation/create")), {"elicitation": {}}
    async with traced(later.provider, server, MODERN, capabilities=able) as peer:
        asked = await peer.call("a__write")
        answers = {key: {"action": "decline"} for key in asked["inputRequests"]}
        state = asked["requestState"]
        await peer.request(
            "tools/call", name="a__write", requestState=state, inputResponses=answers
        )
    first, second = later.named("tools/call a__write")
    assert first.attributes["mcpsup.result_type"] == "input_required"
    assert [one.context for one in second.links] == [first.context]
    assert len(later.named("tools/call write")) == 1


async def test_the_attempt_goes_on_after_the_client_has_its_task(later, autojump_clock):
    server = TaskServer(modern=True)
    async with traced(later.provider, server, MODERN, capabilities=EXTENSION) as peer:
        await peer.call("a__job", work=20)
        [request] = requests(later)
        assert request.attributes["mcpsup.result_type"] == "task"
        assert not later.named("tools/call job")
        await trio.sleep(60)
    assert later.under(request)[-1].attributes["mcpsup.task"] is True
