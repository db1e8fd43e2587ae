"""Measure mcpsup beside its peers: python -m tests.benchmarks.run [MEASURE...]

The exit status says whether the targets hold. A run of all measures also draws the docs' chart.
"""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks import (
    adapting,
    bridging,
    chart,
    editing,
    embedding,
    operating,
    proxying,
    release,
    replacing,
    sandboxing,
    scaling,
    tracing,
    watching,
)
from tests.benchmarks.figures import Figure, Target
from tests.benchmarks.routes import Routes, install, versions

CHART = Path(__file__).parents[2] / "docs/performance.svg"
WITH_PEERS = (
    proxying.stdio,
    proxying.http,
    proxying.throughput,
    proxying.footprint,
    operating.lazy,
    adapting.imports,
    bridging.remote,
    bridging.concurrency,
)
ALONE = (
    *(scaling.recovery, scaling.many, scaling.tenfold, proxying.crowd),
    *(
        operating.standby,
        editing.save,
        operating.connect,
        embedding.bridged,
        embedding.search,
        embedding.disclosure,
    ),
    *(replacing.replicas, replacing.upgrade, tracing.tracing, sandboxing.sandbox),
    watching.console,
    adapting.adapters,
)
MEASURES = {one.__name__: one for one in (*WITH_PEERS, *ALONE)}


def main(names):
    if not set(names) <= set(MEASURES):
        sys.exit(f"The measures are: {', '.join(MEASURES)}")
    with_peers = any(MEASURES[name] in WITH_PEERS for name in names or MEASURES)
    if with_peers:
        install()
        print(versions())
    with tempfile.TemporaryDirectory() as folder, Routes(Path(folder)) as routes:
        for name in ["mcpsup", release.RELEASE] if with_peers else ["mcpsup"]:
            release.prepare(name, routes.environment(release.PYTHONS[name]))
    results = []
    for name in names or MEASURES:
        with tempfile.TemporaryDirectory() as folder, Routes(Path(folder)) as routes:
            for result in MEASURES[name](routes):
                print(result, flush=True)
                results.append(result)
    if not names:
        figures = [one for one in results if isinstance(one, Figure) and _has_peers(one)]
        CHART.write_text(chart.draw(figures))
    return all(result.holds for result in results if isinstance(result, Target))


def _has_peers(figure):
    return not figure.values.keys().isdisjoint({"fastmcp", "mcp-remote"})


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
