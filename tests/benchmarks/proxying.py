"""mcpsup as a proxy, beside its peers."""

import resource

from tests.benchmarks.figures import Figure, Target, interleaved
from tests.benchmarks.routes import ON_HTTP, ON_STDIO, megabytes


def stdio(routes):
    clients = {name: routes.stdio(name) for name in ON_STDIO}
    times = interleaved({name: client.echo for name, client in clients.items()})
    yield Figure("Small call, stdio", "ms", times)
    yield Target("times faster than fastmcp", times["fastmcp"] / times["mcpsup"], at_least=4)
    yield Target("MB afterwards", megabytes(clients["mcpsup"].process), at_most=50)


def http(routes):
    clients = {name: routes.http(name) for name in ON_HTTP}
    for client in clients.values():
        client.close()  # some peers have dropped it as idle by now
        client.connect()
    times = interleaved({name: client.echo for name, client in clients.items()})
    yield (figure := Figure("Small call, HTTP", "ms", times))
    yield Target("times faster than the best", min(figure.peers()) / times["mcpsup"], at_least=1)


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
