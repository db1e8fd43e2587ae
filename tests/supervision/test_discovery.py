import pytest
import trio

from mcpsup import CallFailed, CatalogChanged, ServerError, Warned
from mcpsup.client import listing
from tests.support.memory import Server, answer, ignore, names, refuse, supervise, text, tool


async def test_a_change_announced_just_before_a_result_can_be_used_at_once(modern, autojump_clock):
    async def grow(process, request):
        process.server.tools = [*process.server.tools, tool(f"new{len(process.server.tools)}")]
        process.announce()
        return text(request["params"]["name"])

    async with supervise(Server(modern=modern, on={"tools/call": grow})) as sup:
        await sup.call_tool("a__write")
        assert (await sup.call_tool("a__new3")).text == "new3"
        assert "a__new4" in await names(sup)


async def test_a_burst_of_announcements_costs_two_listings_and_tells_nobody(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        await trio.sleep(1)
        heard, before = len(sup.seen(CatalogChanged)), await names(sup)
        for _ in range(200):
            server.tools = server.tools[1:] + server.tools[:1]
            server.process.announce()
            await trio.sleep(0.001)
        await trio.sleep(5)
        assert len(server.received("tools/list")) == 1 + 2
        assert len(sup.seen(CatalogChanged)) == heard and await names(sup) == before


async def test_a_restart_lists_afresh_and_the_old_tools_stay_meanwhile(modern, autojump_clock):
    server = Server(modern=modern)
    async with supervise(server) as sup:
        server.tools, server.start_delay = [tool("other")], 5
        del server.capabilities["prompts"]
        server.process.exit()
        await trio.sleep(1)
        assert await names(sup) == ["a__read", "a__write", "a__put"]
        await sup.wait_ready()
        assert await names(sup) == ["a__other"] and not await sup.list_prompts()
        server.tools = [tool("third")]
        server.process.announce()
        assert await names(sup) == ["a__third"]


async def test_use_after_the_ttl_lists_again_only_if_changes_are_not_announced(autojump_clock):
    silent, announcing = Server(modern=True), Server(modern=True)
    silent.capabilities = {"tools": {}}
    async with supervise({"s": silent, "a": announcing}) as sup:
        silent.tools = [tool("fresh")]
        await trio.sleep(59)
        assert "s__fresh" not in await names(sup)
        await trio.sleep(1000)
        assert len(silent.received("tools/list")) == 1, "a ttl is no reason to poll"
        assert "s__fresh" in await names(sup)
    assert len(announcing.received("tools/list")) == 1


async def test_a_subscription_that_the_server_ends_is_opened_again(autojump_clock):
    server = Server(modern=True)
    async with supervise(server) as sup:
        id, _ = server.process.listeners.popitem()
        server.process.write(method="notifications/cancelled", params={"requestId": id})
        server.tools = [tool("missed")]
        await trio.sleep(5)
        assert server.process.listeners and await names(sup) == ["a__missed"]


async def test_a_blocked_server_holds_up_a_listing_for_a_second_at_most(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        server.process.announce()
        server.process.frozen = True
        for _ in range(3):
            assert "a__read" in await names(sup)
        assert trio.current_time() == 1


async def test_refresh_lists_now_and_a_failed_listing_keeps_the_old_one(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        server.tools, server.on["tools/list"] = [tool("fresh")], refuse(-32603, "busy")
        with pytest.raises(CallFailed, match="busy"):
            await sup.refresh("a")
        assert "a__read" in await names(sup)
        server.on.clear()
        await trio.sleep(5)
        assert await names(sup) == ["a__fresh"], "it is retried by itself"
        server.tools = [tool("fresher")]
        await sup.refresh()
        assert await names(sup) == ["a__fresher"]


@pytest.mark.parametrize("trouble", [ignore, refuse(-32603), answer({"resources": 7})])
async def test_broken_resources_do_not_cost_a_server_its_tools(trouble, autojump_clock):
    async with supervise(Server(on={"resources/list": trouble})) as sup:
        assert (await sup.call_tool("a__read")).text == "read"
        await trio.sleep(100)
        assert ["resources/list failed" in one.message for one in sup.seen(Warned)] == [True]


async def test_a_server_that_cannot_list_its_tools_has_not_started(autojump_clock):
    server = Server(on={"tools/list": refuse(-32603, "no database")}, restart="never")
    async with supervise(server) as sup:
        assert "tools/list failed: no database" in sup.status()["a"].last_failure.cause


async def test_only_what_a_server_declares_is_listed(autojump_clock):
    prompts_only, undeclared = Server(), Server()
    prompts_only.capabilities, undeclared.capabilities = {"prompts": {}}, {}
    async with supervise({"p": prompts_only, "u": undeclared}) as sup:
        assert {one.server for one in await sup.list_tools()} == {"u"}
        assert [one.name for one in await sup.list_prompts()] == ["p__greet"]
    assert not prompts_only.received("tools/list")


def paged(cursor_after):
    async def handler(process, request):
        page = int(request["params"].get("cursor") or 0)
        return {"tools": [tool(f"t{page}"), tool("t0")], "nextCursor": cursor_after(page)}

    return handler


@pytest.mark.parametrize(
    ("cursor_after", "count", "warning"),
    [
        (lambda page: str(page + 1) if page < 3 else None, 4, None),
        (lambda page: "", 1, None),
        (lambda page: "1", 2, "repeats a cursor"),
        (lambda page: str(page % 3 + 1), 4, "repeats a cursor"),
        (lambda page: str(page + 1), 10, "goes past 10 pages"),
    ],
)
async def test_pages_are_followed_to_an_end(
    monkeypatch, cursor_after, count, warning, autojump_clock
):
    monkeypatch.setattr(listing, "MAX_PAGES", 10)
    async with supervise(Server(on={"tools/list": paged(cursor_after)})) as sup:
        assert await names(sup) == [f"a__t{number}" for number in range(count)]
    assert [warning in one.message for one in sup.seen(Warned)] == [True] * bool(warning)


@pytest.mark.parametrize("second_page", [{}, {"nextCursor": ""}, None], ids=str)
async def test_an_empty_cursor_is_followed_once(second_page, modern, autojump_clock):
    async def handler(process, request):
        if "cursor" not in request["params"]:
            return {"tools": [tool("first")], "nextCursor": ""}
        if second_page is None:
            raise ServerError(-32602, "Invalid cursor")
        return {"tools": [tool("second")], **second_page}

    async with supervise(Server(modern=modern, on={"tools/list": handler})) as sup:
        assert await names(sup) == ["a__first"] + ["a__second"] * (second_page is not None)
    assert not sup.seen(Warned)


async def test_one_bad_tool_does_not_spoil_the_list(autojump_clock):
    odd = [7, {"description": "no name"}, {"name": "bare", "description": None, "extra": [1]}]
    async with supervise(Server(tools=odd)) as sup:
        [bare] = await sup.list_tools()
    assert bare.raw == {"name": "a__bare", "extra": [1], "inputSchema": {"type": "object"}}
    assert "skipped 2 tools" in sup.seen(Warned)[-1].message
