"""The conformance suite's client under test: mcpsup's library, using all that a server offers."""

import contextlib
import json
import os
import sys
import tempfile

import httpx
import trio

import mcpsup

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
AUTH = {
    # The suite's authorization servers expect this address, and never fetch it.
    "clientMetadataUrl": "https://conformance-test.local/client-metadata.json",
    "clientId": CONTEXT.get("client_id"),
    "clientSecret": CONTEXT.get("client_secret"),
}
SAMPLES = {"number": 2, "integer": 2, "boolean": True, "string": "text"}


async def browse(url):
    async with httpx.AsyncClient(follow_redirects=True) as browser:
        await browser.get(url)


async def use_everything(sup):
    await sup.wait_ready("s")
    tools = await sup.list_tools(server="s")
    calls = [(call["name"], call["arguments"]) for call in CONTEXT.get("toolCalls", [])]
    for tool in [] if calls else tools:
        fields = tool.input_schema.get("properties", {}).items()
        calls.append((tool.name, {name: SAMPLES.get(one.get("type")) for name, one in fields}))
    for name, arguments in calls:
        with contextlib.suppress(mcpsup.ServerError):
            await sup.call_tool(name, arguments, server="s")
    for resource in await sup.list_resources(server="s"):
        await sup.read_resource(resource.uri, server="s")
    for prompt in await sup.list_prompts(server="s"):
        await sup.get_prompt(prompt.name, server="s")


async def main(url):
    entry = {"url": url, "auth": AUTH, "timeout": 20}
    async with mcpsup.open_supervisor(
        {"mcpServers": {"s": entry}},
        on_event=print,
        on_elicit=lambda question: {"action": "accept", "content": {}},
        on_sample=lambda question: {},
    ) as sup:
        for logins_left in (3, 2, 1, 0):
            try:
                await use_everything(sup)
                return
            except mcpsup.CallFailed as failure:
                if failure.kind != "needs_auth" or not logins_left:
                    raise
            with contextlib.suppress(mcpsup.CallFailed):
                await sup.login("s", on_url=browse)


with tempfile.TemporaryDirectory() as os.environ["MCPSUP_HOME"]:
    trio.run(main, sys.argv[-1])
