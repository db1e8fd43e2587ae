"""What the adapters for agent frameworks cost: in a call, and in importing mcpsup."""

import json
import subprocess

from tests.benchmarks import release
from tests.benchmarks.figures import Figure, Target, interleaved
from tests.benchmarks.release import BEFORE_ADAPTERS, CHECKOUT, PYTHONS, RELEASE

FRAMEWORKS = CHECKOUT / "tests/interop/frameworks"
IMPORTS = ("import mcpsup", "from mcpsup import open_supervisor", "import mcpsup.aio")


def adapters(routes):
    """In the frameworks' own venv. Each call is a write, so it has an idempotency key."""
    subprocess.run([FRAMEWORKS / "install"], check=True)
    command = [FRAMEWORKS / ".venv/bin/python", "-m", "tests.benchmarks.adapter_calls"]
    for name, times in json.loads(subprocess.check_output(command, cwd=CHECKOUT)).items():
        yield Figure(f"Small call, {name}", "ms", times)
        yield Target("ms that the adapter adds", times["adapter"] - times["without"], at_most=0.3)


def imports(routes):
    """A new interpreter's whole run. The bound leaves room for the noise between processes."""

    def importing(name, statement):
        command, environment = [*PYTHONS[name], "-c", statement], routes.environment(PYTHONS[name])
        return lambda: subprocess.run(command, env=environment, check=True)

    release.install(BEFORE_ADAPTERS)
    release.prepare(BEFORE_ADAPTERS, routes.environment(PYTHONS[BEFORE_ADAPTERS]))
    for statement in IMPORTS:
        names = "mcpsup", BEFORE_ADAPTERS, RELEASE
        times = interleaved({name: importing(name, statement) for name in names}, calls=1)
        yield Figure(statement, "ms", times)
        ratio = times["mcpsup"] / times[BEFORE_ADAPTERS]
        yield Target(f"times {BEFORE_ADAPTERS}", ratio, at_most=1.03)
