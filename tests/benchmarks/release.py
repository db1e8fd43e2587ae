"""Earlier commits of mcpsup, each in an environment of its own, as baselines for this checkout."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

COMMIT = "f470835"
RELEASE = f"mcpsup {COMMIT}"
CHECKOUT = Path(__file__).resolve().parents[2]
BEFORE_TRACING = "mcpsup 194045c"
BEFORE_ADAPTERS = "mcpsup e7f0f13"
ENVIRONMENTS = {
    name: CHECKOUT / "tests/benchmarks/.peers" / name.replace(" ", "-")
    for name in (RELEASE, BEFORE_TRACING, BEFORE_ADAPTERS)
}
# With -P the working directory is not searched for the package. The checkout is found through
# PYTHONPATH, which `Routes` gives to no other program.
PYTHONS = {"mcpsup": [sys.executable, "-P"]} | {
    name: [str(folder / "bin/python"), "-P"] for name, folder in ENVIRONMENTS.items()
}


def install(name=RELEASE):
    """Its libraries get the versions that the checkout runs with, so that only mcpsup differs."""
    folder, commit = ENVIRONMENTS[name], name.split()[1]
    installed = importlib.metadata.distributions()
    pins = {f"{one.name}=={one.version}\n" for one in installed if one.name != "mcpsup"}
    wanted, constraints = "".join(sorted(pins)), folder / "constraints.txt"
    is_installed = (folder / "bin/mcpsup").exists()
    if is_installed and constraints.read_text() == wanted:
        return
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    constraints.write_text(wanted)
    git = ["git", "-C", CHECKOUT, "rev-parse", "--verify", f"{commit}^{{commit}}"]
    source = f"git+{CHECKOUT.as_uri()}@{subprocess.check_output(git, text=True).strip()}"
    pip = [folder / "bin/python", "-I", "-m", "pip", "install", "-q"]
    subprocess.run([*pip, "-c", constraints, source], check=True)


def prepare(name, environment):
    """Check which code `name` imports in that environment, and byte-compile all of it."""
    python, home = PYTHONS[name], ENVIRONMENTS.get(name, CHECKOUT / "mcpsup")
    ask = [*python, "-c", "import mcpsup; print(mcpsup.__path__[0])"]
    package = Path(subprocess.check_output(ask, env=environment, text=True).strip())
    if not package.resolve().is_relative_to(home.resolve()):
        sys.exit(f"{name} would run the code in {package}, which is not in {home}")
    subprocess.run([*python, "-m", "compileall", "-q", package], env=environment, check=True)
