"""Run the suite's scored scenarios and some others, and judge each by its checks.

One mcpsup with default settings serves the scenarios of both eras. Arguments select scenarios by
any part of their key in checks.json, such as `tasks-` or `server 2025`.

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
import threading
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
# The suite does not score these. The tenth for tasks, `tasks-status-notifications`, has no checks.
TASKS = """
    lifecycle capability-negotiation wire-fields request-state-removal mrtr-input request-headers
    dispatch-and-envelope required-task-error mrtr-composition
"""
UNSCORED = {
    ("server", "2025-11-25"): ["server-sse-polling"],
    ("server", "2026-07-28"): [f"tasks-{name}" for name in TASKS.split()],
}
WORDS = [word for word in sys.argv[1:] if word != "--record"]


def scored(side, revision):
    text = (SUITE / "requirements" / f"{revision}.yaml").read_text()
    section = re.search(rf"^{side}:\n((?:[ #].*\n|\n)*)", text, re.MULTILINE)[1]
    names = re.findall(r"^ +- (\S+)", section, re.MULTILINE)
    assert len(names) == SCORED[side, revision]
    return names


def is_chosen(key):
    return not WORDS or any(word in key for word in WORDS)


def groups():
    """The title, side, revision and chosen scenarios of each group that has any."""
    for side, revision in SCORED:
        kinds = {"scored": scored(side, revision), "unscored": UNSCORED.get((side, revision), [])}
        for kind, names in kinds.items():
            if names := [name for name in names if is_chosen(f"{side} {revision} {name}")]:
                yield f"{side} {revision}, {kind}", side, revision, names


@contextlib.contextmanager
def wrapped_fixture():
    """The URL of mcpsup in front of the fixture server. The rest of its log goes to stderr."""
    command = [sys.executable, "-m", "mcpsup", "wrap", "--listen", "0", "--"]
    command += [sys.executable, str(HERE / "fixture_server.py")]
    with tempfile.TemporaryDirectory() as home:
        env = {name: one for name, one in os.environ.items() if not name.startswith("MCPSUP_")}
        env["MCPSUP_HOME"] = home
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as sidecar:
            log = threading.Thread(target=sys.stderr.writelines, args=[sidecar.stderr])
            try:
                line = next(line for line in sidecar.stderr if "listening on" in line)
                log.start()
                yield line.split()[-1]
            finally:
                sidecar.terminate()
                if log.is_alive():
                    log.join()


def judge(side, revision, name, arguments):
    """How many checks succeeded, and what went wrong."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*NODE, SUITE / "dist" / "index.js", side, *arguments, "--scenario", name]
        command += ["--spec-version", revision, "--timeout", "80000", "-o", folder]
        if name.startswith("tasks-"):
            command.append("--force")  # an extension belongs to no revision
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


def main(url):
    client = shlex.join([sys.executable, str(HERE / "client.py")])
    subjects = {"server": ["--url", url], "client": ["--command", client]}
    record, path = "--record" in sys.argv, HERE / "checks.json"
    expected, summary, failed = json.loads(path.read_text()), [], 0
    for title, side, revision, names in groups():
        arguments, passed, checks = subjects[side], 0, 0
        # A shared legacy server's question is refused if two clients could have caused it.
        with ThreadPoolExecutor(1 + (side == "client")) as pool:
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
        summary.append(f"{title}: {passed} of {len(names)} scenarios, {checks} checks")
        failed += len(names) - passed
    if record:
        path.write_text(json.dumps(expected, indent=2) + "\n")
    print(*summary or ["No scenario has such a name."], sep="\n")
    return 1 if failed or not summary else 0


with wrapped_fixture() as url:
    sys.exit(main(url))
