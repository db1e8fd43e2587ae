"""A search that has to build its index lets other work go on."""

import itertools

import pytest
import trio

from mcpsup.catalog import search
from mcpsup.catalog.live_index import LiveIndex
from mcpsup.catalog.search import Index, wording
from mcpsup.library.toolbox import offers
from tests.support.memory import Server, supervise

COUNT = 400


def large(**settings):
    tools = [
        {"name": f"tool_{n}", "description": "Bakes " + "bread " * (n % 7)} for n in range(COUNT)
    ]
    return Server(tools=tools, **settings)


@pytest.fixture
def read(monkeypatch):
    """The names of the tools that have been read into an index."""
    names, arguments = [], search._arguments
    monkeypatch.setattr(
        search, "_arguments", lambda one: names.append(one["name"]) or arguments(one)
    )
    return names


async def until(condition):
    while not condition():
        await trio.lowlevel.checkpoint()


async def by_supervisor(sup):
    assert await sup.search("bread")


async def by_toolbox(sup):
    outcome = await sup.toolbox().run("mcpsup_search_tools", {"query": "bread"})
    assert "a__tool_" in outcome.output


@pytest.mark.parametrize("find", [by_supervisor, by_toolbox])
async def test_a_call_is_answered_while_the_index_is_built(find, read, autojump_clock):
    async with supervise(large(progressive=True)) as sup, trio.open_nursery() as nursery:
        nursery.start_soon(find, sup)
        await sup.list_tools()
        await until(lambda: read)
        await sup.call_tool("a__tool_0")
        assert len(read) < COUNT


async def test_a_call_is_answered_while_a_new_toolbox_reads_the_catalog_for_a_search(
    monkeypatch, autojump_clock
):
    seen = []
    monkeypatch.setattr(offers.apps, "is_app_only", seen.append)
    async with supervise(large(progressive=True)) as sup, trio.open_nursery() as nursery:
        await sup.list_tools()
        seen.clear()
        nursery.start_soon(by_toolbox, sup)
        await until(lambda: seen)
        await sup.call_tool("a__tool_0")
        assert len(seen) < COUNT


async def test_searches_share_one_reading_also_if_the_first_is_cancelled(read, autojump_clock):
    server, results = large(), []

    async def find():
        results.append([one.name for one in await sup.search("bread", kind="tools", limit=COUNT)])

    async with supervise(server) as sup:
        await sup.list_tools()
        async with trio.open_nursery() as others, trio.open_nursery() as first:
            first.start_soon(find)
            await until(lambda: read)
            others.start_soon(find)
            others.start_soon(find)
            first.cancel_scope.cancel()
    assert len(read) == COUNT
    named = [(f"a__{one['name']}", one) for one in server.tools]
    at_once = Index((name, wording(name, "a", one)) for name, one in named)
    assert results == [at_once.search("bread")] * 2


async def test_a_search_ends_with_the_items_as_they_are_then_though_they_keep_changing():
    turns, now = itertools.count(), 0

    async def change():
        nonlocal now
        while True:
            now = next(turns)
            await trio.lowlevel.checkpoint()

    def items():
        return [(now, wording(f"bread_{now}_{n}", "a", {})) for n in range(50)]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(change)
        assert await LiveIndex(lambda: now, items).search("bread") == [now] * 50
        assert now > 1
        nursery.cancel_scope.cancel()
