"""A server on the official Python SDK. The SDK has no tasks, but it has extensions and pages."""

from typing import Annotated

import anyio
from mcp import types
from mcp.server.apps import Apps
from mcp.server.mcpserver import (
    Context,
    Elicit,
    Extension,
    ListRoots,
    MCPServer,
    MethodBinding,
    Resolve,
    Sample,
)
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel


class Person(BaseModel):
    name: str


class Greeting(types.RequestParams):
    name: str


class Greetings(Extension):
    """An extension with a method that mcpsup cannot know, and a tool that no list has."""

    identifier = "example.com/greetings"

    def settings(self):
        return {"languages": ["en"]}

    def methods(self):
        async def greet(ctx, params):
            return {"greeting": f"Hello, {params.name}"}

        return [MethodBinding("greetings/greet", Greeting, greet)]

    async def intercept_tool_call(self, params, ctx, call_next):
        if params.name == "unlisted":
            return types.CallToolResult(content=[types.TextContent(text="found")])
        return await call_next(ctx)


apps = Apps()
apps.add_html_resource("ui://sdk/page.html", "<p>a page</p>")


@apps.tool(resource_uri="ui://sdk/page.html", visibility=["app"])
def refresh() -> str:
    return "refreshed"


server = MCPServer("sdk", version="1.0", instructions="Ask away.", extensions=[Greetings(), apps])
counts = {}
cancelled = []


@server.tool()
def whoami(ctx: Context) -> dict[str, object]:
    client = ctx.session.client_params
    return {
        "revision": ctx.protocol_version,
        "name": client and client.client_info.name,
        "extensions": sorted((ctx.client_capabilities.extensions or {}).items()),
    }


@server.tool()
async def elicit(ctx: Context) -> str:
    """Ask in the middle of a call, which only a legacy session allows."""
    return (await ctx.elicit("Who?", Person)).data.name


def person():
    return Elicit("Who?", Person)


def sample():
    text = types.TextContent(type="text", text="Say something.")
    return Sample([types.SamplingMessage(role="user", content=text)], max_tokens=9)


def roots():
    return ListRoots()


@server.tool()
def ask(
    who: Annotated[Person, Resolve(person)],
    said: Annotated[types.CreateMessageResult, Resolve(sample)],
    where: Annotated[types.ListRootsResult, Resolve(roots)],
) -> str:
    return f"{who.name}, {said.content.text}, {where.roots[0].name}"


@server.tool()
async def report(ctx: Context) -> str:
    await ctx.debug("below the level")
    for done in (1, 2):
        await ctx.report_progress(done, 2, f"part {done}")
        await ctx.info({"done": done}, logger_name="work")
    return "reported"


@server.tool()
def count() -> int:
    """Count in the process, since the SDK has no store for a session."""
    counts["calls"] = counts.get("calls", 0) + 1
    return counts["calls"]


@server.tool()
def fail() -> str:
    raise ToolError("It failed on purpose.")


@server.tool()
async def hang(ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await anyio.sleep_forever()
    finally:
        cancelled.append(True)


@server.tool()
async def await_cancellation() -> str:
    while not cancelled:
        await anyio.sleep(0.01)
    return "cancelled"


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    if ctx.protocol_version < "2026":
        await ctx.session.send_tool_list_changed()
    return "grew"


@server.resource("notes://first")
def first() -> str:
    return "the first note"


@server.resource("notes://by-name/{name}")
def note(name: str) -> str:
    return f"a note on {name}"


@server.prompt()
def welcome(name: str) -> str:
    return f"Welcome {name}."


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[argument.value + "da"])


server.run()
