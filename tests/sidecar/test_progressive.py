import json

import pytest
import trio

from tests.support.memory import MODERN, Server, tool
from tests.support.sessions import LEGACY, connect


def hiding():
    return Server(progressive=True, alwaysLoad=["read"], denyTools=["put"])


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_client_finds_and_calls_what_its_fixed_list_lacks(revision, autojump_clock):
    async with connect(server := hiding(), revision) as peer:
        before = (await peer.request("tools/list"))["result"]["tools"]
        found = await peer.call("mcpsup_search_tools", query="wrte")
        [listed] = json.loads(found["content"][0]["text"])
        params = {"name": listed["name"], "arguments": '{"x": 1}'}
        await peer.request("tools/call", name="mcpsup_call_tool", arguments=params)
        server.tools.append(tool("more"))
        server.process.announce()
        await trio.sleep(5)
        assert (await peer.request("tools/list"))["result"]["tools"] == before
    assert [one["name"] for one in before] == ["mcpsup_search_tools", "mcpsup_call_tool", "a__read"]
    assert server.calls("write")[0]["params"]["arguments"] == {"x": 1}
    assert peer.notifications("tools/list_changed") == []


@pytest.mark.parametrize("name", ["a__read", "a__put", "mcpsup_call_tool", 1])
async def test_the_calling_tool_is_no_way_around_a_filter_or_a_permission(name, autojump_clock):
    async with connect(server := hiding()) as peer:
        await peer.request("tools/list")
        reply = await peer.request("tools/call", name="mcpsup_call_tool", arguments={"name": name})
    assert "error" in reply or reply["result"]["isError"]
    assert server.received("tools/call") == []
