"""What a model is offered, what it may run, and what each agent is told."""

import pytest

from mcpsup import Declined, Warned, open_supervisor, testing
from tests.support.memory import Server, supervise, text, tool
from tests.support.sessions import connect

APP_ONLY = tool("refresh") | {"_meta": {"ui": {"visibility": ["app"]}}}
FOR_BOTH = tool("show") | {"_meta": {"ui": {"visibility": ["model", "app"]}}}


@pytest.mark.parametrize("verdict", [False, None, 1, "denied", (False, "why"), {"ok": False}])
async def test_only_true_approves(verdict, autojump_clock):
    async with supervise(server := Server()) as sup:
        outcome = await sup.toolbox(approve=lambda *_: verdict).run("a__write")
    assert isinstance(outcome.error, Declined) and not server.calls("write")
    assert bool(sup.seen(Warned)) == bool(verdict)


async def test_approval_is_not_asked_on_the_word_of_a_saved_catalog():
    server = testing.Server(start="lazy")
    for read_only in (True, False):
        server.tool(read_only=read_only)(lambda: "done")
        async with open_supervisor(testing.config({"a": server}, savedCatalog=True)) as sup:
            box = sup.toolbox(approve=lambda tool, arguments: tool.read_only)
            [offered] = box.tools()
            assert offered.read_only and (await box.run(offered.name)).ok == read_only
    assert len(server.received("tools/call")) == 1


async def test_an_approval_does_not_outlast_the_hints_that_it_was_given_on(autojump_clock):
    async def approve(offered, arguments):
        server.tools = [tool("read")]
        await sup.restart("a")
        return offered.read_only

    async with supervise(server := Server()) as sup:
        outcome = await sup.toolbox(approve=approve).run("a__read")
    assert "changed since it was approved" in outcome.output and not server.calls("read")


@pytest.mark.parametrize("progressive", [False, True])
async def test_a_tool_for_an_apps_page_is_not_for_the_model(progressive, autojump_clock):
    async with supervise(
        server := Server(tools=[APP_ONLY, FOR_BOTH], progressive=progressive)
    ) as sup:
        box = sup.toolbox()
        await box.run("mcpsup_search_tools", {"query": "refresh show"})
        assert [name for name in box if name.startswith("a__")] == ["a__show"]
        assert await sup.search("refresh") == []
        assert not (await box.run("a__refresh")).ok and not server.calls("refresh")
        assert (await sup.call_tool("a__refresh")).text == "refresh"  # as the host does for a page


async def test_a_sidecars_search_does_not_lead_a_model_to_such_a_tool(autojump_clock):
    async with connect(server := Server(tools=[APP_ONLY, FOR_BOTH], progressive=True)) as peer:
        found = str(await peer.call("mcpsup_search_tools", query="refresh show"))
        assert "a__show" in found and "a__refresh" not in found
        assert (await peer.call("mcpsup_call_tool", name="a__refresh"))["isError"]
        assert not server.calls("refresh") and "isError" not in await peer.call("a__refresh")


async def test_definitions_have_what_a_call_has_just_added(modern, autojump_clock):
    async def grow(process, request):
        server.tools.append(tool(f"new{len(server.tools)}"))
        process.announce()
        return text("grown")

    async with supervise(server := Server(modern=modern, on={"tools/call": grow})) as sup:
        box = sup.toolbox()
        for call in (box.run, box.run, sup.call_tool):
            await call("a__write")
            assert len(box.definitions()) == len(server.tools)


async def test_each_toolbox_and_the_host_learn_once_that_state_is_lost(autojump_clock):
    async def kinds():
        return [getattr((await box.run("a__write")).error, "kind", "ok") for box in boxes]

    async with supervise(server := Server(stateful=True)) as sup:
        boxes = [sup.toolbox() for _ in range(3)]
        await kinds(), await sup.call_tool("a__write")
        server.kill()
        boxes.insert(0, sup.toolbox())  # as a host makes one for each turn
        assert await kinds() == ["state_lost"] * 4 and await kinds() == ["ok"] * 4
        with pytest.raises(Exception, match="its state is gone"):
            await sup.call_tool("a__write")
