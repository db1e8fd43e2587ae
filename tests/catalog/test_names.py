import re

import pytest
import trio

from mcpsup import NotFound, Warned
from tests.support.memory import Server, names, supervise, tool


def offering(*own, **settings):
    return Server(tools=[tool(name) for name in own], **settings)


async def table(sup):
    return {one.own_name: one.name for one in await sup.list_tools()}


@pytest.mark.parametrize("server", ["s", "My Server", "7zip", "s" * 24, "s" * 80, "größe"])
async def test_names_are_valid_distinct_stable_and_route_back(server, autojump_clock):
    own = ["a.b", "a/b", "a_b", "x" * 50, "x" * 51, "größe", "with space", "\ufffd"]
    tables = []
    for order in (own, own[::-1]):
        async with supervise({server: offering(*order)}) as sup:
            tables.append(await table(sup))
            assert [(await sup.call_tool(tables[0][name])).text for name in own] == own
    assert tables[0] == tables[1] and len(set(tables[0].values())) == len(own)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,47}", one) for one in tables[0].values())


async def test_only_a_name_that_needs_it_gets_a_hash_and_a_warning(autojump_clock):
    async with supervise(offering("a.b", "a_b", "c.d")) as sup:
        exposed = await table(sup)
    # The digest is pinned: users' permission rules and saved conversations hold these names.
    assert exposed == {"a.b": "a__a_b_76cbfc", "a_b": "a__a_b", "c.d": "a__c_d"}
    assert [exposed["a.b"] in one.message for one in sup.seen(Warned)] == [True]


async def test_a_newcomer_never_takes_over_a_name(autojump_clock):
    server = offering("a.b")
    async with supervise(server) as sup:
        assert await names(sup) == ["a__a_b"]
        server.tools = [tool("a_b"), tool("a.b")]
        await sup.refresh()
        assert (await sup.call_tool("a__a_b")).text == "a.b"


async def test_the_config_decides_a_collision_not_who_started_first(autojump_clock):
    first, second = offering("echo", prefix=""), offering("echo", prefix="")
    first.start_delay = 3
    async with supervise({"first": first, "second": second}) as sup:
        kept, hashed = await sup.list_tools()
    assert (kept.server, kept.name) == ("first", "echo") and hashed.name.startswith("echo_")


async def test_the_template_and_the_prefix_shape_names_and_routing_never_splits_them(
    autojump_clock,
):
    servers = {"a__b": offering("c"), "a": offering("b__c"), "github": offering("x", prefix="gh")}
    async with supervise(servers, nameTemplate="mcp__{server}__{name}") as sup:
        first, second, third = await names(sup)
        assert (first, third) == ("mcp__a__b__c", "mcp__gh__x")
        assert [(await sup.call_tool(name)).text for name in (first, second)] == ["c", "b__c"]
        assert (await sup.list_prompts())[-1].name == "mcp__gh__greet"
        assert await names(sup, server="github") == ["x"]


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"allowTools": ["re*", "put"]}, ["read", "put"]),
        ({"allowedTools": ["a__read"]}, ["read"]),
        ({"allowed_tools": "read"}, ["read"]),
        ({"allowTools": []}, []),
        ({"allowTools": ["*"], "denyTools": ["a__w*"]}, ["read", "put"]),
        ({"deny_tools": ["read"], "disabledTools": ["put"]}, ["write"]),
    ],
)
async def test_a_filter_hides_and_blocks(settings, left, autojump_clock):
    server = Server(**settings)
    async with supervise(server) as sup:
        assert await names(sup, server="a") == left
        for hidden in {"read", "write", "put"} - set(left):
            for attempt in (sup.call_tool(f"a__{hidden}"), sup.call_tool(hidden, server="a")):
                with pytest.raises(NotFound):
                    await attempt
    assert not server.received("tools/call")


async def test_allowing_one_name_does_not_let_in_its_lookalike(autojump_clock):
    async with supervise(offering("a.b", "a_b", allowTools=["a__a_b"])) as sup:
        assert await table(sup) == {"a_b": "a__a_b"}


async def test_a_pattern_that_matches_nothing_is_reported_once(autojump_clock):
    async with supervise(Server(denyTools=["wrte"])) as sup:
        await sup.restart("a")
        await trio.sleep(1)
    [warning] = sup.seen(Warned)
    assert warning.message == 'denyTools: "wrte" matches no tool. Did you mean "write"?'


@pytest.mark.parametrize(("delay", "owner", "waited"), [(3, "first", 3), (50, "second", 8)])
async def test_an_early_call_waits_for_an_earlier_server_that_may_own_its_name(
    delay, owner, waited, autojump_clock
):
    servers = {name: offering("echo", prefix="") for name in ("first", "second")}
    servers["first"].start_delay = delay
    async with supervise({"other": Server(), **servers}, wait=False) as sup:
        await sup.call_tool("other__read")
        assert trio.current_time() == 0
        await sup.call_tool("echo")
        assert servers[owner].calls("echo") and trio.current_time() == pytest.approx(waited)


async def test_a_dropped_tools_name_is_not_given_to_another(autojump_clock):
    server = offering("a_b")
    async with supervise(server) as sup:
        assert await names(sup) == ["a__a_b"]
        server.tools = [tool("a.b")]
        await sup.refresh()
        assert "a__a_b" not in await names(sup)
