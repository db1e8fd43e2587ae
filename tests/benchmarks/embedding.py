"""mcpsup as a library."""

import asyncio
import contextlib
import json
import random
import statistics
import time

import trio

import mcpsup.aio
import mcpsup.sync
from tests.benchmarks.figures import Figure, Target
from tests.benchmarks.routes import ENTRY
from tests.support.memory import Server, supervise

VERBS = "create delete export find get list move read search update"
NOUNS = "branch calendar comment contact file invoice issue message record ticket"
QUERIES = [
    "create issue",
    "serach the calender",
    "server7 export invoices",
    "find the comments on a ticket and move them to another record",
    "Could you plaese fnid the invioces that my contcat exproted, and updaet their reocrds?",
]


def bridged(routes):
    """Each library has a server of its own. They take turns, as in `interleaved`."""
    config, call = {"mcpServers": {"a": ENTRY}}, ("a__echo", {"text": "hello"})
    times = {"trio": [], "aio": [], "sync": []}

    async def awaited(name, sup):
        for _ in range(100):
            began = time.perf_counter()
            await sup.call_tool(*call)
            times[name].append(_since(began))

    async def in_trio():
        async with mcpsup.open_supervisor(config) as sup:
            await awaited("trio", sup)

    opened = contextlib.AsyncExitStack()
    with asyncio.Runner() as runner, mcpsup.sync.open_supervisor(config) as blocking:
        awaiting = runner.run(opened.enter_async_context(mcpsup.aio.open_supervisor(config)))
        for _ in range(20):
            trio.run(in_trio)
            runner.run(awaited("aio", awaiting))
            for _ in range(100):
                began = time.perf_counter()
                blocking.call_tool(*call)
                times["sync"].append(_since(began))
        runner.run(opened.aclose())
    medians = {name: statistics.median(each) for name, each in times.items()}
    yield Figure("Small call, library", "ms", medians)
    for name in ("aio", "sync"):
        yield Target(f"ms that {name} adds", medians[name] - medians["trio"], at_most=0.5)


def search(routes):
    """The first search builds the index. One after a change reads only that server's tools."""
    servers = _servers(50)
    changing = servers["server0"]
    queries = [*QUERIES, changing.tools[0]["description"] * 100]

    async def timed_search(sup, query):
        began = time.perf_counter()
        assert await sup.search(query)
        return _since(began)

    async def measure():
        async with supervise(servers) as sup:
            await sup.list_tools()
            times = [[await timed_search(sup, query) for _ in range(11)] for query in queries]
            changed = []
            for number in range(11):
                changing.tools.append({"name": f"added_{number}"})
                await sup.refresh("server0")
                changed.append(await timed_search(sup, queries[0]))
        return times, statistics.median(changed)

    times, after_change = trio.run(measure)
    medians = [statistics.median(each[1:]) for each in times]
    figures = {
        "the first": times[0][0],
        "the first typo": times[1][0],
        "after a change": after_change,
        "quickest query": min(medians),
        "slowest query": max(medians),
    }
    yield Figure("Search over 5,000 tools", "ms", figures)
    yield Target("ms for the slowest query", max(medians), at_most=50)
    yield Target("ms for the first after a change", after_change, at_most=50)


def disclosure(routes):
    """Each of the five servers has one tool always loaded."""

    async def size(**settings):
        async with supervise(_servers(5, **settings)) as sup:
            return len(json.dumps(sup.toolbox().definitions()).encode()) / 1000

    whole = trio.run(size)
    start = trio.run(lambda: size(progressive=True, alwaysLoad=["create_issue"]))
    yield Figure("Definitions of 500 tools", "kB", {"all": whole, "progressive": start})
    yield Target("percent to start with", 100 * start / whole, at_most=5)


def _servers(count, **settings):
    """Each has 100 tools, with 40 words of description and four arguments."""
    chance = random.Random(1)
    letters = "etaoinshrdlucmfwypvbgk"
    words = ["".join(chance.choices(letters, k=chance.randint(3, 9))) for _ in range(8000)]

    def tool(verb, noun):
        fields = {name: {"type": "string"} for name in chance.sample(words, 4)}
        return {
            "name": f"{verb}_{noun}",
            "description": f"{verb.title()} a {noun}. {' '.join(chance.choices(words, k=37))}",
            "inputSchema": {"type": "object", "properties": fields},
        }

    def tools():
        return [tool(verb, noun) for verb in VERBS.split() for noun in NOUNS.split()]

    return {f"server{number}": Server(tools=tools(), **settings) for number in range(count)}


def _since(began):
    return (time.perf_counter() - began) * 1000
