"""Recovery, many servers, and ten times the size."""

import gc
import json
import statistics
import time
from functools import partial

import psutil
import trio

from mcpsup import load_config
from mcpsup.protocol import messages
from tests.benchmarks.figures import Figure, Target, interleaved, timed
from tests.benchmarks.routes import ENTRY, SERVER, Routes, family, megabytes
from tests.support.memory import Server, supervise, tool


def recovery(routes):
    """From a SIGKILL to the next answer, beside the server's own start, handshake and answer."""
    entry = {**ENTRY, "restart": {"maxRestarts": 1000, "backoff": 0}}
    client = routes.stdio("mcpsup", routes.config({"a": entry}))
    times = {"direct": [], "mcpsup": []}
    for _ in range(60):
        with Routes(routes.folder) as own:
            times["direct"].append(timed(lambda own=own: own.stdio("direct").echo()))
        children = psutil.Process(client.process.pid).children()
        [server] = [child for child in children if child.cmdline() == SERVER]
        times["mcpsup"].append(timed(lambda server=server: (server.kill(), client.echo())))
    medians = {name: statistics.median(each) for name, each in times.items()}
    yield Figure("Kill to the next answer", "ms", medians)
    yield Target(
        "ms beyond the server's own start", medians["mcpsup"] - medians["direct"], at_most=20
    )


def many(routes):
    """Each server has 50 tools."""
    entry, clients = {**ENTRY, "args": [*ENTRY["args"], "50"]}, {}
    for number in (1, 200):
        config = routes.config({f"s{index}": entry for index in range(number)})
        clients[number] = client = routes.stdio("mcpsup", config)
        while len(client.request("tools/list")["tools"]) < 50 * number:
            time.sleep(0.5)
    times = interleaved({f"{n} x 50 tools": client.echo for n, client in clients.items()})
    yield Figure("Small call among many servers", "ms", times)
    one, all = times.values()
    yield Target("times the call with one server", all / one, at_most=1.2)
    sizes = [megabytes(client.process) for client in clients.values()]
    yield Target("MB for each added server", (sizes[1] - sizes[0]) / 199, at_most=0.5)
    before = _cpu(clients[200])
    time.sleep(60)  # four rounds of probes
    yield Target("percent of a core when idle", (_cpu(clients[200]) - before) / 60 * 100, at_most=1)


def _cpu(client):
    return sum(sum(one.cpu_times()[:2]) for one in family(client.process))


def _set_heap_aside(name):
    """Or else only the larger run would meet a full collection of the benchmark's own heap."""
    gc.collect()
    gc.freeze()


def tenfold(routes):
    """What ten times the usual size costs."""
    client = routes.stdio("mcpsup")

    def message(scale):
        client.echo("x" * 500_000 * scale)

    def batch(scale):
        messages.parse(json.dumps([{"id": 1, "method": "ping"}] * 100 * scale).encode())

    def config(scale):
        load_config({"mcpServers": {f"s{number}": ENTRY for number in range(50 * scale)}})

    async def tools(scale):
        async with supervise(Server(tools=[tool(f"t{n}") for n in range(500 * scale)])) as sup:
            await sup.list_tools()

    async def servers(scale):
        async with supervise({f"s{number}": Server() for number in range(20 * scale)}) as sup:
            await sup.list_tools()

    async def calls(scale):
        async with supervise(Server()) as sup, trio.open_nursery() as nursery:
            for _ in range(120 * scale):
                nursery.start_soon(sup.call_tool, "a__read")

    works = {one.__name__: one for one in (message, batch, config)}
    works |= {one.__name__: partial(trio.run, one) for one in (tools, servers, calls)}
    ratios = {}
    for name, work in works.items():
        actions = {scale: partial(work, scale) for scale in (1, 10)}
        times = interleaved(actions, rounds=7, calls=1, before=_set_heap_aside)
        ratios[name] = times[10] / times[1]
    yield Figure("Ten times the size", "times the cost", ratios)
    yield Target("times at the worst", max(ratios.values()), at_most=15)
