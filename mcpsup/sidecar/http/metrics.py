"""`/metrics`, for Prometheus."""

import itertools
import zlib
from collections.abc import Iterator
from typing import Final

import attrs
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from mcpsup.observe.states import State
from mcpsup.observe.stats import BUCKETS
from mcpsup.routing.gateway import Gateway
from mcpsup.text import printable

HEADERS: Final = {"content-type": "text/plain; version=0.0.4; charset=utf-8"}


def render(gateway: Gateway) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_ServerCollector(gateway))
    return generate_latest(registry)


def _label(server: str) -> str:
    """Two names may look the same once printable, and Prometheus would drop one's series."""
    if (shown := printable(server)) == server:
        return server
    return f"{shown} ({zlib.crc32(ascii(server).encode()):08x})"


@attrs.frozen(eq=False)
class _ServerCollector(Collector):
    gateway: Gateway

    def collect(self) -> Iterator[Metric]:
        by = ["server"]
        restarts = CounterMetricFamily("mcpsup_restarts", "Restarts.", labels=by)
        states = GaugeMetricFamily("mcpsup_state", "1 for its state.", labels=[*by, "state"])
        calls = CounterMetricFamily("mcpsup_calls", "Calls that ended.", labels=[*by, "outcome"])
        latency = HistogramMetricFamily("mcpsup_call_duration_seconds", "With waits.", labels=by)
        running = GaugeMetricFamily("mcpsup_calls_running", "Calls in flight.", labels=by)
        queue = GaugeMetricFamily("mcpsup_queue_depth", "Calls that wait.", labels=by)
        actors, bounds = self.gateway.servers.actors, [*map(str, map(float, BUCKETS)), "+Inf"]
        for name, status in self.gateway.servers.status().items():
            server, stats = [_label(name)], actors[name].stats
            restarts.add_metric(server, status.restarts)
            running.add_metric(server, status.running)
            queue.add_metric(server, status.waiting)
            for state in State:
                states.add_metric([*server, state], state is status.state)
            for outcome, number in ({"ok": 0} | stats.outcomes).items():
                calls.add_metric([*server, outcome], number)
            buckets = list(zip(bounds, itertools.accumulate(stats.buckets), strict=True))
            latency.add_metric(server, buckets, stats.seconds)
        yield from (restarts, states, calls, latency, running, queue)
