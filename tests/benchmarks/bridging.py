"""mcpsup as a stdio bridge to a remote server, beside its peers."""

import statistics

import psutil

from tests.benchmarks.figures import Figure, Target, interleaved
from tests.benchmarks.release import RELEASE
from tests.benchmarks.routes import BRIDGES

ANSWERS = {"json": "JSON", "events": "event streams"}
FEW, MANY = 8, 256
CALLS = 4 * MANY


def remote(routes):
    base = routes.remote()
    for path, form in ANSWERS.items():
        clients = {name: routes.bridge(name, f"{base}/{path}") for name in BRIDGES}
        times = interleaved({name: client.echo for name, client in clients.items()})
        yield (figure := Figure(f"Small remote call, {form}", "ms", times))
        yield Target(
            "times faster than the best", min(figure.peers()) / times["mcpsup"], at_least=1
        )


def concurrency(routes):
    """The CPU time that each remote call costs mcpsup, among many calls and among few."""
    url = f"{routes.remote()}/events"
    for title, load in (("steady", _steady), ("in bursts", _bursts)):
        clients = {
            (name, width): routes.bridge(name, url)
            for name in ("mcpsup", RELEASE)
            for width in (FEW, MANY)
        }
        costs = {key: [] for key in clients}
        for _ in range(9):
            for (name, width), client in clients.items():
                before = _cpu(client)
                load(client, width)
                costs[name, width].append((_cpu(client) - before) * 1000 / CALLS)
        medians = {key: statistics.median(each[1:]) for key, each in costs.items()}
        rows = {f"{name}, {width}": cost for (name, width), cost in medians.items()}
        yield Figure(f"CPU for each remote call, {title}", "ms", rows)
        ratio = medians["mcpsup", MANY] / medians["mcpsup", FEW]
        yield Target(f"times the cost at {MANY} as at {FEW}", ratio, at_most=1.5)


def _steady(client, width):
    """The server answers the oldest call whenever it holds `width`, and a new one follows."""
    for number in range(1, CALLS + 1):
        answers = width if number == CALLS else 1
        client.start_echo("hello", together=width, answers=answers)
        if number >= width:
            _read(client, answers)


def _bursts(client, width):
    """The server answers all the calls at once when it holds `width`."""
    for _ in range(CALLS // width):
        for _ in range(width):
            client.start_echo("hello", together=width, answers=width)
        _read(client, width)


def _read(client, answers):
    for _ in range(answers):
        assert client.any_result()["content"][0]["text"] == "hello"


def _cpu(client):
    return sum(psutil.Process(client.process.pid).cpu_times()[:2])
