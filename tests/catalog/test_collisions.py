"""`"nameCollisions": "error"` in a running supervisor."""

import pytest
import trio

from mcpsup import Warned
from tests.support.memory import Server, names, supervise, tool


def servers():
    return {
        "a": Server(tools=[tool("read")], prefix=""),
        "b": Server(tools=[tool("put")], prefix=""),
    }


async def collide(server):
    server.tools.append(tool("read"))
    server.process.announce()
    await trio.sleep(1)


async def test_a_later_tool_with_a_taken_name_is_left_out_and_reported_once(autojump_clock):
    async with supervise(both := servers(), nameCollisions="error") as sup:
        await collide(both["b"])
        both["b"].tools.append(tool("more"))
        await sup.refresh()
        assert await names(sup) == ["read", "put", "more"]
        await sup.call_tool("read")
    [warning] = [one.message for one in sup.seen(Warned) if "tool" in one.message.split()[:2]]
    assert '"read" of "b" is left out, because "a" has the name "read"' in warning
    assert both["a"].calls("read") and not both["b"].calls("read")


@pytest.mark.parametrize("holder", [{}, {"a": {"prefix": "a"}}], ids=["removed", "prefixed"])
async def test_it_gets_the_name_once_that_is_free(holder, autojump_clock):
    async with supervise(both := servers(), nameCollisions="error") as sup:
        await collide(both["b"])
        await sup.rewrite({**holder, "b": {"prefix": ""}})
        await sup.call_tool("read")
    assert both["b"].calls("read")
