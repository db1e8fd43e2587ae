"""Run the suite's scored scenarios, and judge each by its checks. Words select scenarios by name.

The suite lets a client that does nothing pass some scenarios. So each must also have as many
successful checks as checks.json says, which `--record` writes.
"""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
SUITE = HERE / "node_modules" / "@modelcontextprotocol" / "conformance"
NODE = ["node", "--require", str(HERE.parent / "support" / "loopback.cjs")]
SCORED = {
    ("server", "2025-11-25"): 30,
    ("server", "2026-07-28"): 37,
    ("client", "2025-11-25"): 18,
    ("client", "2026-07-28"): 32,
}
WORDS = [word for word in sys.argv[1:] if word != "--record"]


def scenarios(side, revision):
    text = (SUITE / "requirements" / f"{revision}.yaml").read_text()
    section = re.search(rf"^{side}:\n((?:[ #].*\n|\n)*)", text, re.MULTILINE)[1]
    names = re.findall(r"^ +- (\S+)", section, re.MULTILINE)
    assert len(names) == SCORED[side, revision]
    return [name for name in names if not WORDS or any(word in name for word in WORDS)]


@contextlib.contextmanager
def subject(side, revision):
    """The suite's arguments for what is under test."""
    if side == "client":
        yield ["--command", shlex.join([sys.executable, str(HERE / "client.py")])]
        return
    era = "modern" if revision == "2026-07-28" else "legacy"
    command = [sys.executable, "-m", "mcpsup", "wrap", "--listen", "0", "--"]
    command += [sys.executable, str(HERE / "fixture_server.py"), era]
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "MCPSUP_HOME": home, "MCPSUP_TOKEN": ""}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as sidecar:
            try:
                line = next(line for line in sidecar.stderr if "listening on" in line)
                yield ["--url", line.split()[-1]]
            finally:
                sidecar.terminate()


def judge(side, revision, name, arguments):
    """How many checks succeeded, and what went wrong."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*NODE, SUITE / "dist" / "index.js", side, *arguments, "--scenario", name]
        command += ["--spec-version", revision, "--timeout", "80000", "-o", folder]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        checks = [
            one
            for file in Path(folder).rglob("checks.json")
            for one in json.loads(file.read_text())
        ]
        output = "".join(file.read_text() for file in Path(folder).rglob("std*.txt"))
    bad = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    problems = [f"{one['id']}: {one.get('errorMessage') or one['description']}" for one in bad]
    if done.returncode:
        problems.append(
            f"the suite exited with {done.returncode}\n{(output or done.stderr)[-1500:]}"
        )
    return len({(one["id"], one["name"]) for one in checks if one["status"] == "SUCCESS"}), problems


def main():
    record, path = "--record" in sys.argv, HERE / "checks.json"
    expected, summary, failed = json.loads(path.read_text()), [], 0
    for side, revision in SCORED:
        names, passed, checks = scenarios(side, revision), 0, 0
        # A shared legacy server's question is refused if two clients could have caused it.
        with (
            subject(side, revision) as arguments,
            ThreadPoolExecutor(1 + (side == "client")) as pool,
        ):
            verdicts = [pool.submit(judge, side, revision, name, arguments) for name in names]
            for name, verdict in zip(names, verdicts, strict=True):
                key, (succeeded, problems) = f"{side} {revision} {name}", verdict.result()
                least = max(1, succeeded if record else expected[key])
                if succeeded < least:
                    problems.append(f"only {succeeded} of {least} checks succeeded")
                print(
                    "FAIL" if problems else "ok  ",
                    key,
                    *problems,
                    sep="\n    " if problems else " ",
                    flush=True,
                )
                expected[key], passed, checks = least, passed + (not problems), checks + succeeded
        summary.append(f"{side} {revision}: {passed} of {len(names)} scenarios, {checks} checks")
        failed += len(names) - passed
    if record:
        path.write_text(json.dumps(expected, indent=2) + "\n")
    print(*summary, sep="\n")
    return failed


sys.exit(1 if main() else 0)
