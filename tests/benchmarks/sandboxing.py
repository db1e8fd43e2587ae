"""What a sandbox costs a call. It needs bubblewrap."""

from tests.benchmarks.figures import PROCESSES, Figure, Target, interleaved, median_by_name
from tests.benchmarks.routes import ENTRY

ENTRIES = {"mcpsup": ENTRY, "in a sandbox": {**ENTRY, "sandbox": True}}


def sandbox(routes):
    actions = {
        (name, number): routes.stdio("mcpsup", routes.config({"a": entry})).echo
        for number in range(PROCESSES)
        for name, entry in ENTRIES.items()
    }
    times = median_by_name(interleaved(actions, rounds=10, calls=300))
    yield Figure("Small call, stdio, and a sandbox", "ms", times)
    ratio = times["in a sandbox"] / times["mcpsup"]
    yield Target("in a sandbox, times without one", ratio, at_most=1.05)
