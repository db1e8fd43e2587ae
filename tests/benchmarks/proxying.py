"""mcpsup as a proxy, beside its peers."""

import resource
import selectors
import statistics
import time
from functools import partial

from tests.benchmarks.figures import PROCESSES, Figure, Target, interleaved, median_by_name
from tests.benchmarks.release import RELEASE
from tests.benchmarks.routes import ON_HTTP, ON_STDIO, Routes, megabytes

MEGABYTE = "0123456789" * 100_000


def stdio(routes):
    clients = _clients(ON_STDIO, routes.stdio)
    times = _small(clients)
    yield (figure := Figure("Small call, stdio", "ms", times))
    yield Target("times faster than fastmcp", times["fastmcp"] / times["mcpsup"], at_least=5)
    yield figure.against_release(at_most=1.1)
    times = _large(clients)
    yield (figure := Figure("1 MB each way, stdio", "ms", times))
    yield Target("times faster than fastmcp", times["fastmcp"] / times["mcpsup"], at_least=1.3)
    yield figure.against_release(at_most=1.1)


def http(routes):
    clients = _clients(ON_HTTP, routes.http)
    for title, measure, factor, of_release in (
        ("Small call", _small, 1.5, 1),
        ("1 MB each way", _large, 1.3, 1.1),
    ):
        times = measure(clients)
        yield (figure := Figure(f"{title}, HTTP", "ms", times))
        yield Target(
            "times faster than the best", min(figure.peers()) / times["mcpsup"], at_least=factor
        )
        yield figure.against_release(at_most=of_release)


def _clients(names, start):
    """By name and number. A peer has one process."""
    counts = {name: PROCESSES if name in ("mcpsup", RELEASE) else 1 for name in names}
    return {(name, n): start(name) for n in range(PROCESSES) for name in names if n < counts[name]}


def _small(clients):
    actions = {key: client.echo for key, client in clients.items()}
    return median_by_name(interleaved(actions, before=_waker(clients)))


def _large(clients):
    actions = {}
    for (name, number), client in clients.items():
        client.reconnect()
        try:
            client.echo(MEGABYTE)
            actions[name, number] = partial(client.echo, MEGABYTE)
        except ConnectionError as error:
            assert name not in ("mcpsup", RELEASE)
            print(f"{name} refuses 1 MB: {error}")
    return median_by_name(interleaved(actions, rounds=10, calls=5, before=_waker(clients)))


def _waker(clients):
    return lambda key: clients[key].reconnect()


def throughput(routes):
    """32 clients, each with a session and one call in flight."""
    crowds = {}
    for name in ON_HTTP:
        crowds[name] = [first := routes.http(name), *(routes.another(first) for _ in range(31))]
    rates = {name: [] for name in crowds}
    for _ in range(6):
        for name, clients in crowds.items():
            rates[name].append(_rate(clients))
    medians = {name: statistics.median(each[1:]) for name, each in rates.items()}
    yield (figure := Figure("32 clients, HTTP", "calls/s", medians))
    yield Target("times the best", medians["mcpsup"] / max(figure.peers()), at_least=1.5)
    yield figure.against_release(at_least=1)


def _rate(clients):
    with selectors.DefaultSelector() as selector:
        for client in clients:
            client.reconnect()
            selector.register(client.socket, selectors.EVENT_READ, client)
        began, calls = time.perf_counter(), 0
        for client in clients:
            client.start_echo("hello")
        while selector.get_map():
            for key, _ in selector.select():
                assert key.data.result()["content"][0]["text"] == "hello"
                calls += 1
                if time.perf_counter() - began < 1:
                    key.data.start_echo("hello")
                else:
                    selector.unregister(key.fileobj)
        return calls / (time.perf_counter() - began)


def footprint(routes):
    """Each start has a state folder of its own, so nothing comes from a saved catalog."""
    for transport, names in (("stdio", ON_STDIO[1:]), ("HTTP", ON_HTTP)):
        starts, sizes = ({name: [] for name in names} for _ in range(2))
        for round in range(10):
            (folder := routes.folder / f"{transport}{round}").mkdir()
            for name in reversed(names) if round % 2 else names:  # so that none is always first
                with Routes(folder) as own:
                    began = time.perf_counter()
                    client = getattr(own, transport.lower())(name)
                    starts[name].append((time.perf_counter() - began) * 1000)
                    client.echo()
                    time.sleep(1)
                    sizes[name].append(megabytes(client.process))
        for title, unit, values in (
            ("Start to first listing", "ms", starts),
            ("Idle memory", "MB", sizes),
        ):
            medians = {name: statistics.median(each) for name, each in values.items()}
            yield (figure := Figure(f"{title}, {transport}", unit, medians))
            yield Target("of the best peer's", medians["mcpsup"] / min(figure.peers()), at_most=1)
            yield figure.against_release(at_most=1.1)


def crowd(routes):
    """Each client has a session, has made a call, and keeps a POST connection and a GET stream."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    first = routes.http("mcpsup")
    for _ in range(1000):
        client = routes.another(first)
        routes.enter_context(client.listen())
        client.echo()
    yield Target("MB with 1,000 open clients", megabytes(first.process), at_most=150)
