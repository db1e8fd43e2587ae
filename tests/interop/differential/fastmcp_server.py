"""A server on FastMCP, which has tasks in the modern era only. It runs in a venv of its own."""

import os
from datetime import timedelta

import anyio
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension
from mcp import types
from pydantic import BaseModel

server = FastMCP("fast", version="1.0", instructions="Ask away.", list_page_size=5)
server.add_extension(TasksExtension())
TASK = TaskConfig(poll_interval=timedelta(milliseconds=100))
cancelled = []


class Person(BaseModel):
    name: str


PROMPT = types.SamplingMessage(role="user", content=types.TextContent(text="Say something."))
QUESTIONS = {
    "who": types.ElicitRequest(
        params=types.ElicitRequestFormParams(
            message="Who?", requested_schema=Person.model_json_schema()
        )
    ),
    "said": types.CreateMessageRequest(
        params=types.CreateMessageRequestParams(messages=[PROMPT], max_tokens=9)
    ),
    "where": types.ListRootsRequest(),
}


@server.tool
def whoami(ctx: Context) -> dict[str, object]:
    client = ctx.session.client_params
    return {
        "revision": ctx.session.protocol_version,
        "name": client and client.client_info.name,
        "extensions": sorted((ctx.session.client_capabilities.extensions or {}).items()),
    }


@server.tool
async def elicit(ctx: Context) -> str:
    """Ask in the middle of a call, which only a legacy session allows."""
    return (await ctx.elicit("Who?", Person)).data.name


@server.tool
async def ask(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.session.protocol_version < "2026":
        name = (await ctx.elicit("Who?", Person)).data.name
        said = await ctx.session.create_message([PROMPT], max_tokens=9)
        where = await ctx.session.list_roots()
    elif answers := ctx.input_responses:
        assert ctx.request_state == "asked"
        name, said, where = answers["who"].content["name"], answers["said"], answers["where"]
    else:
        return types.InputRequiredResult(input_requests=QUESTIONS, request_state="asked")
    return f"{name}, {said.content.text}, {where.roots[0].name}"


@server.tool
async def report(ctx: Context) -> str:
    await ctx.debug("below the level")
    for done in (1, 2):
        await ctx.report_progress(done, 2, f"part {done}")
        await ctx.info(f"did part {done}", logger_name="work")
    return "reported"


@server.tool
async def count(ctx: Context) -> int:
    """Count in the session, which in the modern era lasts for one call."""
    calls = (await ctx.get_state("calls") or 0) + 1
    await ctx.set_state("calls", calls)
    return calls


@server.tool
def fail() -> str:
    raise ToolError("It failed on purpose.")


@server.tool
async def hang(ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await anyio.sleep_forever()
    finally:
        cancelled.append(True)


@server.tool
async def await_cancellation() -> str:
    while not cancelled:
        await anyio.sleep(0.01)
    return "cancelled"


@server.tool
async def grow(ctx: Context) -> str:
    server.tool(lambda: "new", name="grown")
    await ctx.send_notification(types.ToolListChangedNotification())
    return "grew"


@server.tool(task=TASK)
async def double(number: int) -> int:
    return 2 * number


@server.tool(task=TASK)
async def interview(ctx: Context) -> str | types.InputRequiredResult:
    if answers := ctx.input_responses:
        return f"interviewed {answers['who'].content['name']}"
    return types.InputRequiredResult(input_requests={"who": QUESTIONS["who"]})


@server.tool(task=TASK)
async def endless() -> str:
    await anyio.sleep_forever()


@server.resource("notes://first")
def first() -> str:
    return "the first note"


@server.resource("notes://by-name/{name}")
def note(name: str) -> str:
    return f"a note on {name}"


@server.prompt
def welcome(name: str) -> str:
    return f"Welcome {name}."


if port := os.environ.get("HTTP_PORT"):
    server.run("http", host="127.0.0.1", port=int(port), show_banner=False)
else:
    server.run(show_banner=False)
