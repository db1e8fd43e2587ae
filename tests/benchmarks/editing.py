"""The edit loop."""

import statistics
import time

from msgspec.json import decode

from tests.benchmarks.clients import StdioClient
from tests.benchmarks.figures import Figure, Target, timed
from tests.benchmarks.routes import HERE, MCPSUP, SERVER


def save(routes):
    """From a save until the host, told of a change, has listed the new tool."""
    source, original = routes.folder / "src/server.py", (HERE / "echo_server.py").read_text()
    source.parent.mkdir()
    source.write_text(original)
    command = [*SERVER[:2], source]
    start = statistics.median(
        timed(lambda: StdioClient(routes.spawn(command)).open()) for _ in range(5)
    )
    glob = f"{routes.folder}/**/*.py"
    client = StdioClient(routes.spawn([*MCPSUP, "wrap", "--watch", glob, "--", *command])).open()

    def edit(name, is_atomic):
        written = source.with_suffix(".tmp") if is_atomic else source
        written.write_text(original.replace('"echo"', f'"{name}"'))
        written.replace(source)
        while "list_changed" not in decode(client.process.stdout.readline()).get("method", ""):
            pass
        assert client.request("tools/list")["tools"][0]["name"] == name

    times = []
    for number in range(10):
        time.sleep(0.5)
        times.append(timed(lambda: edit(f"echo{number}", number % 2)) - start)  # noqa: B023
    figures = {"median": statistics.median(times), "slowest": max(times)}
    yield Figure("From a save to the host's list, beyond the server's start", "ms", figures)
    yield Target("ms for the slowest save", max(times), at_most=500)
