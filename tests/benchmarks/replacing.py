"""Replicas, and upgrades that overlap."""

import json
import time
from pathlib import Path

from tests.benchmarks.figures import Figure, Target, timed
from tests.benchmarks.routes import ENTRY

CALLERS, SLEEP, SPELL = 16, 0.02, 3


def replicas(routes):
    """Calls per second to a server that does one thing at a time, and sleeps in each call."""
    rates = {}
    for number in (1, 4):
        client = routes.stdio("mcpsup", routes.config({"a": {**ENTRY, "replicas": number}}))
        for _ in range(CALLERS):
            client.start_echo("hello", sleep=SLEEP)
        rates[f"{number} of them"] = [_rate(client) for _ in ("warm-up", "measured")][-1]
    yield Figure("Replicas of a server that sleeps for 20 ms", "calls/s", rates)
    yield Target("times one's calls", rates["4 of them"] / rates["1 of them"], at_least=3.6)


def _rate(client):
    began, answered = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SPELL:
        assert not client.any_result().get("isError")
        client.start_echo("hello", sleep=SLEEP)
        answered += 1
    return answered / elapsed


def upgrade(routes):
    """The slowest of back-to-back calls, while the config is edited and while it is not."""

    def entry(tools):
        return {**ENTRY, "args": [*ENTRY["args"], str(tools)], "restart": {"overlap": True}}

    config = routes.config({"a": entry(1)})
    client = routes.stdio("mcpsup", config)
    slowest = {"steady": 0, "during an upgrade": 0}
    for tools in range(2, 12):
        slowest["steady"] = max(slowest["steady"], _slowest_call(client))
        Path(config).write_text(json.dumps({"mcpServers": {"a": entry(tools)}}))
        slowest["during an upgrade"] = max(slowest["during an upgrade"], _slowest_call(client))
        assert len(client.request("tools/list")["tools"]) == tools, "it has not taken over"
    yield Figure("The slowest call", "ms", slowest)
    yield Target("ms added", slowest["during an upgrade"] - slowest["steady"], at_most=50)


def _slowest_call(client):
    end, slowest = time.perf_counter() + 1, 0
    while time.perf_counter() < end:
        slowest = max(slowest, timed(client.echo))
    return slowest
