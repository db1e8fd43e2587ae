"""What tracing costs a call: with nobody watching, and under `mcpsup trace`."""

import time

from tests.benchmarks import release
from tests.benchmarks.clients import StdioClient
from tests.benchmarks.figures import PROCESSES, Figure, Target, interleaved, median_by_name
from tests.benchmarks.release import BEFORE_TRACING, PYTHONS
from tests.benchmarks.routes import ENTRY, MCPSUP

TRACED = "under trace --json"
# With secrets to look for, as a real config has.
SECRETS = {"API_KEY": "sk-4eC39HqLyjWDarjtT1zdp7dc8Zx2Qm5B", "DB_PASSWORD": "correct horse 9"}


def tracing(routes):
    release.install(BEFORE_TRACING)
    release.prepare(BEFORE_TRACING, routes.environment(PYTHONS[BEFORE_TRACING]))
    names, clients, outputs = ("mcpsup", BEFORE_TRACING, TRACED), {}, []
    for number in range(PROCESSES):
        for name in names:
            config = routes.config({"a": {**ENTRY, "env": SECRETS}})
            python = PYTHONS.get(name, PYTHONS["mcpsup"])
            process = routes.spawn([*python, "-m", "mcpsup", "serve", "-c", config])
            clients[name, number] = client = StdioClient(process).open()
            if name == TRACED:
                outputs.append(_watch(routes, client, config, routes.folder / f"{number}.jsonl"))
    # The pause lets a trace finish its work, which would otherwise slow the next in line.
    actions = {key: client.echo for key, client in clients.items()}
    each = interleaved(actions, rounds=10, calls=300, before=lambda _: time.sleep(0.05))
    times = median_by_name(each)
    assert not any(b'"dropped"' in output.read_bytes() for output in outputs)
    yield Figure("Small call, stdio, and tracing", "ms", times)
    unwatched = times["mcpsup"] / times[BEFORE_TRACING]
    yield Target(f"with nobody watching, times {BEFORE_TRACING}", unwatched, at_most=1.03)
    yield Target("under trace, times untraced", times[TRACED] / times["mcpsup"], at_most=1.5)
    # A trace does its work in batches, which a median does not see.
    bursts = {key: _burst(client) for key, client in clients.items() if key[0] != BEFORE_TRACING}
    each = interleaved(bursts, rounds=5, calls=1, before=lambda _: time.sleep(0.05))
    traced, plain = (sum(each[name, n] for n in range(PROCESSES)) for name in (TRACED, "mcpsup"))
    yield Target("the same for 500 calls in a row", traced / plain, at_most=1.5)


def _watch(routes, client, config, output):
    with output.open("wb") as file:
        routes.spawn([*MCPSUP, "trace", "-c", config, "--json"], stdout=file)
    deadline = time.monotonic() + 30
    while not output.stat().st_size:
        assert time.monotonic() < deadline, "the trace shows nothing"
        client.echo()
        time.sleep(0.05)
    return output


def _burst(client):
    return lambda: [client.echo() for _ in range(500)]
