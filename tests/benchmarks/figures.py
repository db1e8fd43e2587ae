"""What a measure reports."""

import statistics
import time

import attrs

from tests.benchmarks.release import RELEASE

# Two processes of the same code differ by a few percent, so some figures are from several.
PROCESSES = 5


@attrs.frozen
class Figure:
    title: str
    unit: str
    values: dict

    def __str__(self):
        rows = [f"  {name:22}{value:10,.2f} {self.unit}" for name, value in self.values.items()]
        return "\n".join([self.title, *rows])

    def peers(self):
        others = ("mcpsup", RELEASE, "direct")
        return [value for name, value in self.values.items() if name not in others]

    def against_release(self, **bound):
        return Target(f"times {RELEASE}", self.values["mcpsup"] / self.values[RELEASE], **bound)


@attrs.frozen
class Target:
    title: str
    value: float
    at_least: float = float("-inf")
    at_most: float = float("inf")

    @property
    def holds(self):
        return self.at_least <= self.value <= self.at_most

    def __str__(self):
        bound = f"at least {self.at_least:g}" if self.at_least > 0 else f"at most {self.at_most:g}"
        return f"  {'ok  ' if self.holds else 'MISS'} {self.title}: {self.value:.2f} ({bound})"


def timed(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def interleaved(actions, *, rounds=20, calls=100, before=lambda name: None):
    """Median milliseconds for each. They take turns, so that a noisy machine affects all alike."""
    times = {name: [] for name in actions}
    for _ in range(1 + rounds):
        for name, action in actions.items():
            before(name)
            times[name] += [timed(action) for _ in range(calls)]
    return {name: statistics.median(each[calls:]) for name, each in times.items()}


def median_by_name(times):
    """`times` has a figure for each name and number of a process."""
    return {
        name: statistics.median(one for key, one in times.items() if key[0] == name)
        for name, _ in times
    }
