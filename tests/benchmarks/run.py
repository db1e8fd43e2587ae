"""Measure mcpsup beside its peers: python -m tests.benchmarks.run [MEASURE...]

The exit status says whether the targets hold. A run of all measures also draws the docs' chart.
"""

import compileall
import sys
import tempfile
from pathlib import Path

import mcpsup
from tests.benchmarks import chart, embedding, operating, proxying, scaling
from tests.benchmarks.figures import Figure, Target
from tests.benchmarks.routes import Routes, install, versions

CHART = Path(__file__).parents[2] / "docs/performance.svg"
WITH_PEERS = (
    proxying.stdio,
    proxying.http,
    proxying.throughput,
    proxying.footprint,
    operating.lazy,
)
ALONE = (
    *(scaling.recovery, scaling.many, scaling.tenfold, proxying.crowd),
    *(
        operating.standby,
        operating.connect,
        embedding.bridged,
        embedding.search,
        embedding.disclosure,
    ),
)
MEASURES = {one.__name__: one for one in (*WITH_PEERS, *ALONE)}


def main(names):
    if not set(names) <= set(MEASURES):
        sys.exit(f"The measures are: {', '.join(MEASURES)}")
    if any(MEASURES[name] in WITH_PEERS for name in names or MEASURES):
        install()
        print(versions())
    # As an installed package is, and the peers are.
    compileall.compile_dir(Path(mcpsup.__file__).parent, quiet=1)
    results = []
    for name in names or MEASURES:
        with tempfile.TemporaryDirectory() as folder, Routes(Path(folder)) as routes:
            for result in MEASURES[name](routes):
                print(result, flush=True)
                results.append(result)
    if not names:
        figures = [one for one in results if isinstance(one, Figure) and "fastmcp" in one.values]
        CHART.write_text(chart.draw(figures))
    return all(result.holds for result in results if isinstance(result, Target))


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
