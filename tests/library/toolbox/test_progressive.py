import json

import pytest

from tests.support.memory import Server, supervise, tool

SEARCH = "mcpsup_search_tools"
START = [SEARCH, "a__read", "b__plain"]


def servers():
    return {"a": Server(progressive=True, alwaysLoad=["read"]), "b": Server(tools=[tool("plain")])}


async def test_found_tools_join_the_end_of_one_toolboxes_definitions(autojump_clock):
    async with supervise(servers()) as sup:
        box = sup.toolbox()
        assert list(box) == START and "a__write" in box
        assert "a__write" in (await box.run(SEARCH, {"query": "wirte"})).output
        assert [one["name"] for one in box.definitions("anthropic")] == [*START, "a__write"]
        assert list(sup.toolbox()) == START
        assert list(sup.toolbox(servers=["b"])) == ["b__plain"]


async def test_the_loaded_set_is_restored_even_before_its_server_is_up(autojump_clock):
    async with supervise(servers()) as sup:
        box = sup.toolbox()
        await box.run(SEARCH, {"query": "put"})
        saved = json.dumps([*box.loaded, "a__withdrawn", "a__read"])
    async with supervise(servers(), wait=False) as sup:
        box = sup.toolbox(loaded=json.loads(saved))
        await sup.wait_ready()
        assert list(box) == [*START, "a__put"]


async def test_a_resumed_call_to_a_tool_not_yet_loaded_works_and_loads_it(autojump_clock):
    async with supervise(servers(), wait=False) as sup:
        box = sup.toolbox()
        assert (await box.run("a__write")).output == "write" and box.loaded == ["a__write"]


@pytest.mark.parametrize(("limit", "found"), [(None, 5), (2, 2), (0, 1), (999, 20), ("9", 5)])
async def test_a_search_loads_a_bounded_number(limit, found, autojump_clock):
    server = Server(tools=[tool(f"send_{n}") for n in range(30)], progressive=True)
    async with supervise(server) as sup:
        box = sup.toolbox()
        await box.run(SEARCH, {"query": "send", "limit": limit})
        assert len(box.definitions()) == 1 + found


async def test_a_search_that_finds_nothing_says_what_to_do(autojump_clock):
    async with supervise(servers()) as sup:
        box = sup.toolbox()
        assert "Try other words" in (await box.run(SEARCH, {"query": "plain"})).output
        assert '"query" must be' in (await box.run(SEARCH)).output
        await sup.stop("a")
        await box.run(SEARCH, {"query": "write"})
        assert box.loaded == []


async def test_500_tools_start_with_under_a_twentieth_of_their_bytes(autojump_clock):
    async def size(**settings):
        async with supervise(Server(tools=tools, **settings)) as sup:
            return len(json.dumps(sup.toolbox().definitions()))

    tools = [tool(f"t{n}") for n in range(500)]
    assert await size(progressive=True, alwaysLoad=["t1", "t2"]) < await size() / 20
