"""Times a call through each adapter and without it, and prints the medians as JSON.

A call enters where the framework enters the adapter, and "without" is `Toolbox.run`. LangChain's
own work is inside a tool's `ainvoke`, so there "without" is its plainest tool around `Toolbox.run`.
"""

import asyncio
import itertools
import json
import statistics
import sys
import tempfile
import time

import agents
import pydantic_ai
from agents.mcp import MCPToolMetaContext
from agents.tool_context import ToolContext as OpenAiContext
from google import adk
from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.sessions import InMemorySessionService, Session
from google.adk.tools import ToolContext
from google.genai import types
from langchain_core.tools import StructuredTool
from pydantic_ai.models.test import TestModel

import mcpsup.aio
from mcpsup import adapters
from tests.interop.frameworks import shop_server

TOOL = "a__order"
numbers = itertools.count()


def new_arguments():
    """Or else a call would be a repeat, and never reach the server."""
    return {"item": str(next(numbers))}


async def for_pydantic_ai(box):
    toolset = adapters.pydantic_ai.toolset(box)
    messages = [
        pydantic_ai.ModelRequest.user_text_prompt("Go."),
        pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart(TOOL, {}, "1")], run_id="run"),
    ]
    context = pydantic_ai.RunContext(
        deps=None,
        model=TestModel(),
        usage=pydantic_ai.RunUsage(),
        messages=messages,
        tool_call_id="1",
    )
    tool = (await toolset.get_tools(context))[TOOL]
    return {"adapter": lambda: toolset.call_tool(TOOL, new_arguments(), context, tool)}


async def for_langchain(box):
    async def run(**arguments):
        return (await box.run(TOOL, arguments)).output

    def invoking(tool):
        call, config = {"type": "tool_call", "id": "1"}, {"configurable": {"checkpoint_ns": "node"}}
        return lambda: tool.ainvoke(call | {"name": TOOL, "args": new_arguments()}, config)

    [ours] = [one for one in adapters.langchain.tools(box) if one.name == TOOL]
    plain = StructuredTool(name=TOOL, args_schema=ours.args_schema, coroutine=run)
    return {"adapter": invoking(ours), "without": invoking(plain)}


async def for_openai_agents(box):
    server = adapters.openai_agents.server(box)
    run = OpenAiContext(None, tool_name=TOOL, tool_call_id="1", tool_arguments="{}")
    await server.list_tools(run, agents.Agent(name="a"))

    async def call():
        meta = await server.tool_meta_resolver(MCPToolMetaContext(run, server.name, TOOL, {}))
        await server.call_tool(TOOL, new_arguments(), meta)

    return {"adapter": call}


async def for_adk(box):
    [tool] = [one for one in await adapters.adk.toolset(box).get_tools() if one.name == TOOL]
    part = types.Part(function_call=types.FunctionCall(id="1", name=TOOL))
    events = [Event(author="a", content=types.Content(parts=[part]))]
    invocation = InvocationContext(
        session_service=InMemorySessionService(),
        invocation_id="run",
        agent=adk.Agent(name="a"),
        session=Session(id="1", app_name="a", user_id="me", events=events),
    )
    context = ToolContext(invocation, function_call_id="1")
    return {"adapter": lambda: tool.run_async(args=new_arguments(), tool_context=context)}


async def medians(actions):
    """They take turns, so that a noisy machine affects all alike."""
    times = {name: [] for name in actions}
    for _ in range(21):
        for name, action in actions.items():
            for _ in range(100):
                began = time.perf_counter()
                await action()
                times[name].append((time.perf_counter() - began) * 1000)
    return {name: statistics.median(each[100:]) for name, each in times.items()}


async def main(folder):
    entry = {"command": sys.executable, "args": ["-S", shop_server.__file__, f"{folder}/journal"]}
    figures = {}
    async with mcpsup.aio.open_supervisor(
        {"mcpServers": {"a": entry}, "savedCatalog": False}
    ) as sup:
        box = sup.toolbox()
        plain = {"without": lambda: box.run(TOOL, new_arguments())}
        for prepare in (for_pydantic_ai, for_langchain, for_openai_agents, for_adk):
            figures[prepare.__name__.removeprefix("for_")] = await medians(
                plain | await prepare(box)
            )
        assert (await box.run(TOOL)).output == f"order {next(numbers) + 1}", "a call did not run"
    print(json.dumps(figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
