"""What is particular to one framework."""

import asyncio
import base64
import copy
import itertools
import time

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from google import adk
from google.adk.agents.invocation_context import InvocationContext
from google.adk.sessions import InMemorySessionService
from google.adk.tools import ToolContext
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic_ai.models.function import FunctionModel

from mcpsup import adapters, aio, testing
from tests.interop.frameworks.drivers import DRIVERS, PROMPT
from tests.interop.frameworks.scripted_model import ANSWER
from tests.interop.frameworks.shop_server import PNG, WAV
from tests.support.processes import wait_for

THREAD = {"configurable": {"thread_id": "1"}}


def tool_call(name, id="1", **arguments):
    return {"type": "tool_call", "id": id, "name": name, "args": arguments}


def test_pydantic_ai_gets_data_a_failure_and_audio(play, model):
    names = ["a__stock", "a__fail", "a__files"]
    listener = FunctionModel(lambda messages, info: responses.pop(0))
    responses = [
        pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart(one) for one in names]),
        pydantic_ai.ModelResponse([pydantic_ai.TextPart(ANSWER)]),
    ]
    driver = DRIVERS["pydantic_ai"]
    result = play(lambda box: driver.agent(box).run(PROMPT, model=listener))
    stock, failure, files = result.all_messages()[2].parts
    assert stock.content == stock.metadata["structured_content"] == {"tea": 7}
    assert failure.outcome == "failed"
    assert [(one.media_type, one.data) for one in files.content[2:]] == [
        ("audio/wav", base64.b64decode(WAV))
    ]


def test_pydantic_ai_runs_a_response_that_a_script_gives_again(play, model, bench):
    order = pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("a__order", {}, "call_0")])
    answer = pydantic_ai.ModelResponse([pydantic_ai.TextPart(ANSWER)])
    script = FunctionModel(lambda messages, info: order if len(messages) == 1 else answer)

    async def scene(box):
        for _ in range(2):
            await DRIVERS["pydantic_ai"].agent(box).run(PROMPT, model=script)

    play(scene)
    assert len(bench.calls("order")) == 2


def test_pydantic_ai_defers_a_call_for_approve(play, model, bench):
    def approve(tool, arguments):
        raise pydantic_ai.CallDeferred

    model.script = ["a__order"]
    result = play(DRIVERS["pydantic_ai"].run, approve=approve)
    assert [one.tool_name for one in result.output.calls] == ["a__order"]
    assert not bench.calls("order")


def test_langchain_gets_an_artifact_a_status_and_chosen_media(play):
    async def scene(box):
        tools = {one.name: one for one in adapters.langchain.tools(box, media=["audio/*"])}
        assert await tools["a__order"].ainvoke({}) == "order 1"
        with pytest.raises(RuntimeError, match="ainvoke"):
            tools["a__order"].invoke({})
        names = ("a__stock", "a__fail", "a__files")
        return [await tools[name].ainvoke(tool_call(name)) for name in names]

    stock, failure, files = play(scene)
    assert stock.artifact == {"structured_content": {"tea": 7}} and stock.status == "success"
    assert failure.status == "error"
    assert files.content[1:] == [{"type": "audio", "base64": WAV, "mime_type": "audio/wav"}]


def test_langchain_takes_a_list_beside_the_middleware_and_runs_on_a_thread(play, model):
    async def scene(box):
        tools, middleware = adapters.langchain.tools(box), adapters.langchain.middleware(box)
        agent = create_agent(DRIVERS["langchain"].model(), tools, middleware=[middleware])
        await asyncio.to_thread(agent.invoke, {"messages": PROMPT})
        return list(box)

    model.script = ["a__grow", "a__grown"]
    assert play(scene) == model.offered() and "grown ran" in model.results()[-1]


def test_langchains_own_middleware_asks_a_person(play, model, bench):
    async def scene(box):
        middleware = [
            HumanInTheLoopMiddleware({"a__order": True}),
            adapters.langchain.middleware(box),
        ]
        chat = DRIVERS["langchain"].model()
        agent = create_agent(chat, middleware=middleware, checkpointer=InMemorySaver())
        assert "__interrupt__" in await agent.ainvoke({"messages": PROMPT}, THREAD)
        assert not bench.calls("order")
        await agent.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)

    model.script = ["a__order"]
    play(scene)
    assert len(bench.calls("order")) == 1


def test_a_copy_of_a_langchain_tool_works(play):
    async def scene(box):
        tools = {one.name: one for one in copy.deepcopy(adapters.langchain.tools(box))}
        return await tools["a__order"].ainvoke({})

    assert play(scene) == "order 1"


def test_langchains_model_is_helped_with_a_misspelt_name(play, model):
    model.script = [["a__ordr", "another_middlewares"]]
    play(DRIVERS["langchain"].run)
    ours, theirs = model.results()
    assert "a__order" in ours and "not a valid tool" in theirs


class Tracer(BaseCallbackHandler):
    """A plain handler runs on a thread. This one holds up every other call."""

    def __init__(self):
        self.pauses = itertools.cycle([0.01, 0])

    def on_tool_start(self, *_, **__):
        time.sleep(next(self.pauses))

    on_tool_error = on_tool_start


@pytest.mark.parametrize("how", ["awaited", "traced", "blocking"])
def test_each_answer_in_one_langgraph_node_reaches_its_own_call_which_runs_once(how, play, bench):
    config = THREAD | ({} if how == "awaited" else {"callbacks": [Tracer()]})
    items = [f"item {number}" for number in range(8)]
    wanted = items[::3]

    async def scene(box):
        graph = StateGraph(MessagesState).add_node("tools", ToolNode(adapters.langchain.tools(box)))
        graph = graph.add_edge(START, "tools").compile(InMemorySaver())
        calls = [tool_call("a__order", item, item=item) for item in items]

        async def run(given):
            if how == "blocking":
                return await asyncio.to_thread(graph.invoke, given, config | {"max_concurrency": 1})
            return await graph.ainvoke(given, config)

        state = await run({"messages": AIMessage("", tool_calls=calls)})
        while asked := state.get("__interrupt__"):
            answer = asked[0].value["arguments"]["item"] in wanted
            state = await run(Command(resume=answer))
        return state["messages"][1:]

    messages = play(scene, approve=DRIVERS["langchain"].approve)
    assert [one["item"] for one in bench.calls("order")] == wanted
    assert [one.tool_call_id for one in messages if one.status == "success"] == wanted


def test_the_answer_for_a_server_that_has_gone_does_not_approve_the_next_call():
    gone = testing.Server(timeout=0.1)
    gone.tools = [{"name": "order", "inputSchema": {"type": "object"}}]
    kept = testing.Server()
    kept.tools = gone.tools

    async def main():
        async with aio.open_supervisor(testing.config({"a": gone, "b": kept})) as sup:
            tools = adapters.langchain.tools(sup.toolbox(approve=DRIVERS["langchain"].approve))
            graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
            graph = graph.add_edge(START, "tools").compile(InMemorySaver())
            calls = [tool_call("a__order", "1"), tool_call("b__order", "2")]
            await graph.ainvoke({"messages": AIMessage("", tool_calls=calls)}, THREAD)
            gone.start_delay = 60
            gone.kill()
            await asyncio.to_thread(wait_for, lambda: sup.status()["a"].state != "ready")
            return await graph.ainvoke(Command(resume=True), THREAD)

    state = asyncio.run(main())
    assert not kept.calls("order") and state["__interrupt__"][0].value["tool"] == "b__order"


def test_the_openai_sdks_options_work_and_structured_content_hides_no_restart(play, model, bench):
    options = {"use_structured_content": True, "tool_meta_resolver": lambda _: {"user": "me"}}
    model.script = ["a__stock", "a__crash", "a__stock"]
    play(lambda box: DRIVERS["openai_agents"].run(box, **options))
    before, _, after = model.results()
    assert "input_text" not in before and "tea" in before and "restarted" in after
    meta = next(one for one in bench.journal() if one["method"] == "tools/call")["params"]["_meta"]
    assert meta["user"] == "me" and "mcpsup/call" not in meta


def test_the_openai_sdks_structured_content_hides_no_image(model):
    server = testing.Server()

    @server.tool
    def chart():
        image = {"type": "image", "mimeType": "image/png", "data": PNG}
        return {"content": [image], "structuredContent": {"tea": 7}}

    async def main():
        async with aio.open_supervisor(testing.config({"a": server})) as sup:
            await DRIVERS["openai_agents"].run(sup.toolbox(), use_structured_content=True)

    model.script = ["a__chart"]
    asyncio.run(main())
    assert PNG in model.results()[0] and "tea" in model.results()[0]


def test_the_openai_sdk_resumes_a_state_in_memory(play, model, bench):
    async def scene(box):
        agent = DRIVERS["openai_agents"].agent(box, require_approval="always")
        result = await agents.Runner.run(agent, PROMPT)
        while result.interruptions:
            state, [call] = result.to_state(), result.interruptions
            state.approve(call)
            result = await agents.Runner.run(agent, state)
        return result.final_output

    model.script = ["a__order", "a__order"]
    assert play(scene) == ANSWER and len(bench.calls("order")) == 2
    assert "mcpsup-run" not in str(model.requests)


def test_adk_gets_data_and_errors_under_a_prefix_and_a_filter(play, model):
    model.script = [["my_a__stock", "my_a__fail"]]
    options = {"tool_name_prefix": "my", "tool_filter": ["a__stock", "a__fail"]}
    events = play(lambda box: DRIVERS["adk"].run(box, **options))
    assert model.offered() == ["my_a__stock", "my_a__fail"]
    assert [one.response for one in events[1].get_function_responses()] == [
        {"output": {"tea": 7}},
        {"error": "Error: Out of tea"},
    ]


async def adk_context(invocation):
    sessions = InMemorySessionService()
    session = await sessions.create_session(app_name="shop", user_id="me")
    about = {"agent": adk.Agent(name="shopper"), "session": session, "session_service": sessions}
    return ToolContext(InvocationContext(invocation_id=invocation, **about), function_call_id="1")


async def adk_order(box, **options):
    [tool] = await adapters.adk.toolset(box, tool_filter=["a__order"], **options).get_tools()
    return tool


def test_a_hosts_own_adk_call_runs_once_in_an_invocation_and_needs_no_context(play):
    async def scene(box):
        tool, contexts = await adk_order(box), [*[await adk_context(id) for id in "aab"], None]
        return [(await tool.run_async(args={}, tool_context=one))["output"] for one in contexts]

    assert play(scene) == ["order 1", "order 1", "order 2", "order 3"]


def test_a_hosts_own_adk_call_does_not_get_past_a_confirmation(play, bench):
    async def scene(box):
        tool, context = await adk_order(box, require_confirmation=True), await adk_context("a")
        for one in (context, None):
            assert "confirmation" in (await tool.run_async(args={}, tool_context=one))["error"]
        return list(context.actions.requested_tool_confirmations)

    assert play(scene) == ["1"] and not bench.calls("order")


def order(id="call_0"):
    return [function_call("a__order", {}, call_id=id)]


def test_the_openai_sdk_streams_a_state_twice_under_an_agents_policy_and_writes_once(play, bench):
    async def stream(agent, given):
        result = agents.Runner.run_streamed(agent, given)
        async for _ in result.stream_events():
            pass
        return result

    async def scene(box):
        agent = agents.Agent(
            name="shopper",
            model=ScriptedModel([order(), *[[assistant_message(ANSWER)]] * 2]),
            mcp_servers=[adapters.openai_agents.server(box)],
            mcp_config={"tool_needs_approval": True},
        )
        saved = (await stream(agent, PROMPT)).to_state().to_json()
        for _ in range(2):
            state = await agents.RunState.from_json(agent, saved)
            state.approve(state.get_interruptions()[0])
            assert (await stream(agent, state)).final_output == ANSWER

    play(scene)
    assert len(bench.calls("order")) == 1


def test_each_run_of_an_openai_agent_that_is_a_tool_has_its_own_ids(play, bench):
    async def scene(box):
        servers, answer = [adapters.openai_agents.server(box)], [assistant_message(ANSWER)]
        inner = agents.Agent(
            "clerk", model=ScriptedModel([order(), answer] * 2), mcp_servers=servers
        )
        errands = [[function_call("clerk", {"input": PROMPT}, call_id=id)] for id in "12"]
        outer = agents.Agent(
            "shopper",
            model=ScriptedModel([order(), *errands, answer]),
            mcp_servers=servers,
            tools=[inner.as_tool("clerk", "Shops.")],
        )
        await agents.Runner.run(outer, PROMPT)

    play(scene)
    assert len(bench.calls("order")) == 3
