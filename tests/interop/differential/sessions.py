"""The servers, and one run of a server's script on one route: directly, by `wrap` or by `serve`."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import attrs

from tests.interop.differential import scripts
from tests.interop.differential.client import PATIENCE, STEP, Client
from tests.support.processes import MCPSUP

HERE = Path(__file__).parent
NPM = HERE.with_name("node_modules") / ".bin"
PYPI = Path(sys.executable).parent
GRACE = 2
# Sessions start in turn, so that they do not make each other's server miss `startupWait`.
STARTING = threading.Lock()
# Copies the server's input to a file, which shows what even a published server has received.
TAP = ["sh", "-c", 'tee -a received.jsonl | "$@"', "sh"]


@attrs.frozen
class Server:
    command: list
    script: Callable
    speaks_modern: bool


SERVERS = {
    "everything": Server([NPM / "mcp-server-everything"], scripts.everything, False),
    "memory": Server([NPM / "mcp-server-memory"], scripts.memory, False),
    "filesystem": Server([NPM / "mcp-server-filesystem", "."], scripts.filesystem, False),
    # Not "time", since `-k time` matches every test that has a timeout.
    "clock": Server([PYPI / "mcp-server-time", "--local-timezone", "UTC"], scripts.time, True),
    "git": Server([PYPI / "mcp-server-git"], scripts.git, True),
    "apps": Server([NPM / "mcp-server-basic-vanillajs", "--stdio"], scripts.apps, False),
    "sdk": Server([sys.executable, HERE / "sdk_server.py"], scripts.sdk, True),
    "fastmcp": Server(
        [HERE / ".venv/bin/python", HERE / "fastmcp_server.py"], scripts.fastmcp, True
    ),
}


@attrs.frozen
class Session:
    server: str
    revision: str
    route: str
    folder: Path
    transcript: dict
    shows: dict


def run(name, revision, route, folder, is_portable):
    """Run the script in `folder`, which gets `transcript.json` and `stderr.log`."""
    root = folder / "root"
    root.mkdir(parents=True)
    (root / "note.txt").write_text("a note\n")
    subprocess.run(["git", "init", "-q", "-b", "main", root], check=True)
    command, env = _launch(name, route, folder)
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "stderr.log").open("wb"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with STARTING:
            process = subprocess.Popen(command, cwd=folder, env=env, process_group=0, **pipes)
            stack.callback(_end, process)
            client = Client(process, revision, root, is_portable)
            client.prefix = f"{name}__" if route == "serve" else ""
            script = scripts.Script(client, folder)
            script.greet()
        SERVERS[name].script(script)
    _add_received(client.transcript, folder / "received.jsonl")
    (folder / "transcript.json").write_text(json.dumps(client.transcript, indent=2))
    return Session(name, revision, route, folder, client.transcript, script.shows)


def _launch(name, route, folder):
    server = [*TAP, *map(str, SERVERS[name].command)]
    settings = {
        "MEMORY_FILE_PATH": str(folder / "memory.jsonl"),
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "FASTMCP_TELEMETRY_MODE": "off",
    }
    env = {key: value for key, value in os.environ.items() if not key.startswith("MCPSUP_")}
    env["MCPSUP_HOME"] = str(folder / "home")
    if route == "serve":
        entry = {"command": server[0], "args": server[1:], "env": settings, "cwd": str(folder)}
        (folder / "mcp.json").write_text(json.dumps({"mcpServers": {name: entry}}))
        return [*MCPSUP, "serve", "-c", "mcp.json"], env
    return [*MCPSUP, "wrap", "--", *server] if route == "wrap" else server, env | settings


def _end(process):
    """End it as a host does. server-everything outlives its input while it holds a task."""
    with contextlib.suppress(BrokenPipeError):
        process.stdin.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE)
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(PATIENCE)


def _add_received(transcript, path):
    """Give each step the messages that carry its name, and the handshake its `initialize`.

    What mcpsup sends about a task has no such name, and goes to the step that was named last.
    """
    last = "handshake"
    for record in transcript.values():
        record["received"] = []
    for line in path.read_bytes().splitlines():
        message = json.loads(line)
        method, params = message.get("method", ""), message.get("params", {})
        step = "handshake" if method == "initialize" else params.get("_meta", {}).get(STEP)
        last = step or last
        if method == "tasks/get":  # how often a task is polled depends on timing
            continue
        if step or method.startswith("tasks/"):
            transcript[last]["received"].append({"method": method, "params": params})
