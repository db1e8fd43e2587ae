"""Lazy servers, standbys and `connect`."""

import os
import signal
import statistics
import subprocess
import time

import psutil
import trio

import mcpsup
from tests.benchmarks.figures import Figure, Target, timed
from tests.benchmarks.routes import ENTRY, MCPSUP, SERVER, megabytes


def lazy(routes):
    """From the launch to the first listing. fastmcp has one server, and mcpsup fifty."""
    config = routes.config({f"s{number}": {**ENTRY, "start": "lazy"} for number in range(50)})
    subprocess.run(
        [*MCPSUP, "tools", "-c", config], env=routes.env, capture_output=True, check=True
    )
    times, spawned = {"mcpsup": [], "fastmcp": []}, 0
    for _ in range(7):
        began = time.perf_counter()
        client = routes.stdio("mcpsup", config)
        times["mcpsup"].append((time.perf_counter() - began) * 1000)
        assert len(client.tools) == 50
        children = psutil.Process(client.process.pid).children()
        spawned += sum(child.cmdline()[:3] == SERVER for child in children)
        times["fastmcp"].append(timed(lambda: routes.stdio("fastmcp")))
    medians = {name: statistics.median(each) for name, each in times.items()}
    yield Figure("First listing of 50 lazy servers", "ms", medians)
    yield Target("of fastmcp's start", medians["mcpsup"] / medians["fastmcp"], at_most=1 / 3)
    yield Target("servers spawned", spawned, at_most=0)


def standby(routes):
    """From a SIGKILL to the next answer."""
    entry = {**ENTRY, "standby": True, "restart": {"maxRestarts": 100, "backoff": 0}}

    async def measure():
        times = []
        async with mcpsup.open_supervisor(
            {"mcpServers": {"a": entry}, "savedCatalog": False}
        ) as sup:
            for _ in range(30):
                while not (status := sup.status()["a"]).standby_pid:
                    await trio.sleep(0.01)
                began = time.perf_counter()
                os.kill(status.pid, signal.SIGKILL)
                await sup.call_tool("a__echo", {"text": "hello"})
                times.append((time.perf_counter() - began) * 1000)
        return times

    times = trio.run(measure)
    yield Figure("Takeover", "ms", {"median": statistics.median(times), "slowest": max(times)})
    yield Target("ms for a takeover", statistics.median(times), at_most=50)


def connect(routes):
    client = routes.stdio("mcpsup connect")
    for _ in range(2000):
        client.echo()
    yield Target("MB for a connect process", megabytes(client.process), at_most=40)
