"""MCP Apps among several servers: a page is read from its server, and its calls reach it."""

import pytest
import trio

from mcpsup import NotFound, Warned
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client
from tests.support.memory import MODERN, Server, supervise, tool
from tests.support.sessions import LEGACY, Peer, connect

PAGE = "ui://app/page.html"
APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}


def visible(name, *audiences):
    return tool(name) | {"_meta": {"ui": {"visibility": list(audiences)}}}


def app(*tools, page=PAGE, delay=0, **settings):
    meta = {"ui": {"resourceUri": page}, "ui/resourceUri": page, "other": page}
    server = Server(tools=[tool("show") | {"_meta": meta}, *tools], **settings)
    server.start_delay = delay
    return server


def plain(*names, delay=0, **settings):
    server = Server(tools=[tool(name) for name in names], **settings)
    server.resources, server.start_delay = [{"uri": "x://1", "name": "n"}], delay
    return server


def reads(server):
    return [request["params"]["uri"] for request in server.received("resources/read")]


async def pages(sup, **options):
    tools = await sup.list_tools(**options)
    return {one.server: one.raw["_meta"]["ui"]["resourceUri"] for one in tools}


async def listed(peer):
    return {one["name"]: one for one in (await peer.request("tools/list"))["result"]["tools"]}


async def refusal(peer, name):
    return (await peer.request("tools/call", name=name))["error"]["message"]


@pytest.mark.parametrize("key", ["ui", "ui/resourceUri"])
async def test_a_page_that_no_list_has_is_read_from_its_tools_server(key, autojump_clock):
    meta = {key: {"resourceUri": PAGE} if key == "ui" else PAGE}
    own, other = Server(tools=[tool("show") | {"_meta": meta}]), plain("t")
    other.resource_templates = [{"uriTemplate": "ui://{any}", "name": "n"}]
    async with supervise({"other": other, "own": own}) as sup:
        await sup.read_resource(PAGE)
        assert (await sup.list_tools())[1].raw["_meta"] == meta
    assert (reads(own), reads(other)) == ([PAGE], [])


async def test_of_two_servers_with_one_page_the_later_gets_an_alias_under_both_keys(autojump_clock):
    first, second, alias = app(delay=2), app(), "ui://mcpsup/2%20nd/app/page.html"
    second.resources = [{"uri": PAGE, "name": "n"}]
    async with supervise({"first": first, "2 nd": second}, wait=False) as sup:
        await trio.sleep(1)
        assert len(sup.toolbox().tools()) == 1  # a look that is too early decides nothing
        assert await pages(sup) == {"first": PAGE, "2 nd": alias}
        expected = {"ui": {"resourceUri": alias}, "ui/resourceUri": alias, "other": PAGE}
        for tools in (await sup.list_tools(), await sup.search("show"), sup.toolbox().tools()):
            assert [one.raw["_meta"] for one in tools if one.server == "2 nd"] == [expected]
        assert [one.uri for one in await sup.list_resources()] == [alias]
        assert (await sup.read_resource(alias)).contents[0]["uri"] == alias
        assert (reads(first), reads(second)) == ([], [PAGE])
        assert await pages(sup, server="2 nd") == {"2 nd": PAGE}
        [found] = await sup.search("show", server="2 nd")
        assert found.raw["_meta"]["ui/resourceUri"] == PAGE


async def test_a_pages_uri_never_passes_to_another_server(autojump_clock):
    servers = {"a": app(), "b": app()}
    async with supervise(servers) as sup:
        before = await pages(sup)
        await sup.restart("a")
        servers["c"] = app()
        await sup.rewrite({"c": {}, "b": {}, "a": {}})
        assert await pages(sup) == before | {"c": "ui://mcpsup/c/app/page.html"}
        await sup.rewrite({"b": {}})
        assert await pages(sup) == {"b": before["b"]}
        with pytest.raises(NotFound):
            await sup.read_resource(PAGE)


async def test_saved_catalogs_give_the_same_uris_and_a_read_starts_only_its_server():
    # On the real clock, since a virtual one would not wait for the thread that saves.
    seen = []
    for _ in range(2):
        a, b = app(start="lazy"), app(start="lazy")
        async with supervise({"a": a, "b": b}, savedCatalog=True) as sup:
            seen.append(await pages(sup))
            await sup.read_resource(seen[-1]["b"])
    assert seen[0] == seen[1] and not a.processes and reads(b) == [PAGE]


async def test_a_page_cannot_pose_as_another_servers_alias(autojump_clock):
    a, b = app(page=(posed := "ui://mcpsup/b/app/page.html")), app()
    async with supervise({"a": a, "b": b}) as sup:
        await sup.read_resource((await pages(sup))["a"])
    assert (reads(a), reads(b)) == ([posed], [])


@pytest.mark.parametrize("meta", [{"ui": 1}, {"ui": {"resourceUri": []}}, {"ui/resourceUri": "x:"}])
async def test_what_names_no_page_is_left_alone(meta, autojump_clock):
    servers = {name: Server(tools=[tool("show") | {"_meta": meta}]) for name in "ab"}
    async with supervise(servers) as sup:
        assert [one.raw["_meta"] for one in await sup.list_tools()] == [meta, meta]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_bare_names_are_listed_for_pages_only_and_reach_their_server(
    revision, autojump_clock
):
    own, other = app(visible("poll", "app"), tool("save")), plain("poll", "erase")
    async with connect({"other": other, "own": own}, revision, capabilities=APPS) as peer:
        tools = await listed(peer)
        assert [name for name in tools if "__" not in name] == ["show", "poll", "save"]
        for name in ("show", "poll", "save"):
            assert tools[name]["_meta"]["ui"] == {"visibility": ["app"]}
            assert (await peer.call(name))["content"][0]["text"] == name
        assert "Unknown tool" in await refusal(peer, "erase")
    assert not other.received("tools/call")


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_client_without_apps_has_no_bare_names_and_no_hint_of_app_only_tools(
    revision, autojump_clock
):
    async with connect(server := app(visible("poll", "app")), revision) as peer:
        assert list(await listed(peer)) == ["a__show", "a__poll"]
        for name in ("show", "poll", "a__pol"):
            assert "a__poll" not in await refusal(peer, name)
    assert not server.received("tools/call")


@pytest.mark.parametrize(
    ("erase", "settings"),
    [
        (tool("erase"), {"denyTools": ["erase"]}),
        (tool("erase"), {"denyTools": ["a__erase"]}),
        (tool("erase"), {"allowTools": ["a__show"]}),
        (visible("erase", "model"), {}),
        (visible("erase"), {}),
    ],
)
async def test_a_bare_name_is_no_way_around_a_rule_or_to_another_server(
    erase, settings, autojump_clock
):
    a, b = app(erase, **settings), app(tool("erase"), page="ui://b")
    for servers in ({"a": a}, {"a": a, "b": b}):
        async with connect(servers, capabilities=APPS) as peer:
            assert "erase" not in await listed(peer) and await refusal(peer, "erase")
    assert not a.calls("erase") and not b.calls("erase")


@pytest.mark.parametrize("rival", ["ready", "starting", "stopped"])
async def test_an_ambiguous_bare_name_is_refused_with_the_way_out(rival, autojump_clock):
    a, b = app(), app(delay=2 * (rival == "starting"))
    async with connect({"a": a, "b": b}, capabilities=APPS) as peer:
        if rival == "stopped":
            await listed(peer)
            await peer.gateway.commands.stop("b")
        message = await refusal(peer, "show")
        assert all(part in message for part in ('"a", "b"', "mcpsup wrap", "/servers/NAME/mcp"))
        assert "show" not in await listed(peer)
    assert not a.calls("show") and not b.calls("show")


async def test_a_shared_bare_name_is_warned_of_once(autojump_clock):
    async with supervise({"a": app(), "b": app()}) as sup:
        await sup.restart("b")
        [warning] = sup.seen(Warned)
    assert '"show"' in warning.message and "mcpsup wrap" in warning.message


async def test_a_limited_client_has_the_bare_names_of_its_own_servers_only(autojump_clock):
    a, b = app(tool("secret")), app()
    async with connect({"a": a, "b": b}) as owner, trio.open_nursery() as nursery:
        peer, view = Peer(LEGACY, APPS), View(owner.gateway, only=frozenset("b"))
        peer.session = Session(view, Client(), peer.take, nursery)
        await peer.greet()
        assert list(await listed(peer)) == ["b__show", "show"]
        await peer.call("show")
        assert await refusal(peer, "secret") == 'Unknown tool "secret".'
    assert b.calls("show") and not a.received("tools/call")


async def test_a_bare_name_does_not_take_over_another_servers_name(autojump_clock):
    a = app(tool("b__erase"), tool("read"), tool("mcpsup_call_tool"))
    servers = {"a": a, "b": plain("erase", denyTools=["erase"]), "c": plain("read", prefix="")}
    async with connect(servers, capabilities=APPS) as peer:
        tools = (await peer.request("tools/list"))["result"]["tools"]
        assert [one["name"] for one in tools if one["name"][:3] != "a__"] == ["read", "show"]
        assert "another server's" in await refusal(peer, "b__erase")
        await peer.call("read")
    assert not a.received("tools/call")


async def test_a_bare_name_reaches_a_server_that_is_starting_or_restarting(autojump_clock):
    async with connect(server := app(delay=2), capabilities=APPS) as peer:
        assert "isError" not in await peer.call("show")
        server.process.exit()
        assert "isError" not in await peer.call("show")
    assert len(server.calls("show")) == 2


async def test_a_bare_name_from_a_saved_catalog_starts_a_lazy_server():
    for is_saved in (False, True):
        async with connect(
            server := app(start="lazy"), capabilities=APPS, savedCatalog=True
        ) as peer:
            assert "show" in await listed(peer) and bool(server.processes) != is_saved
            assert "isError" not in await peer.call("show")


async def test_a_bare_name_waits_for_a_stuck_server_only_within_the_startup_wait(autojump_clock):
    servers = {"a": app(), "stuck": plain("t", delay=1000)}
    async with connect(servers, startupWait=8) as owner, trio.open_nursery() as nursery:
        peer = Peer(MODERN, APPS)
        peer.session = Session(View(owner.gateway), Client(), peer.take, nursery)
        assert "isError" not in await peer.call("show")
        assert trio.current_time() == pytest.approx(owner.gateway.servers.startup.deadline, abs=1)


@pytest.mark.parametrize("name", ["show", "poll", "a__poll"])
@pytest.mark.parametrize("delay", [0, 20])
async def test_the_models_generic_tool_reaches_no_bare_name_or_app_only_tool(
    name, delay, autojump_clock
):
    server = app(visible("poll", "app"), progressive=True, delay=delay)
    async with connect(server, capabilities=APPS, startupWait=1) as peer:
        reply = await peer.request("tools/call", name="mcpsup_call_tool", arguments={"name": name})
        assert "error" in reply or reply["result"]["isError"]
    assert not server.received("tools/call")


@pytest.mark.parametrize("only", [None, "a"])
async def test_a_progressive_servers_page_finds_its_tools_in_the_list(only, autojump_clock):
    server = app(visible("poll", "app"), progressive=True, alwaysLoad=["show"])
    async with connect(server, capabilities=APPS, only=only) as peer:
        assert (await listed(peer))["poll"]["_meta"]["ui"] == {"visibility": ["app"]}
        assert "isError" not in await peer.call("poll")
