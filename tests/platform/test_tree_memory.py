"""Under `killMode: tree`, a server's memory includes the descendants that left its group."""

import json
import shlex
import sys

import psutil

from mcpsup.platform.posix.process_tree import ProcessScanner
from tests.support.processes import alive, wait_for

BROWSER = "import os, time; os.setsid(); kept = b'x' * 80_000_000; print(os.getpid(), flush=True)"


def with_browser(bench, name, **settings):
    browser = shlex.join([sys.executable, "-S", "-c", f"{BROWSER}; time.sleep(60)"])
    script = f'({browser} >> {name}.pids &); exec "$@"'  # an orphan, which only its marker tells
    command = {"command": "sh", "args": ["-c", script, "sh", *bench.command(name)]}
    return command | {"cwd": str(bench.folder), **settings}


def browsers(bench, name):
    return (bench.folder / f"{name}.pids").read_text().split()


def test_status_and_the_limit_count_a_browser_only_for_a_tree(bench):
    servers = {
        "group": with_browser(bench, "group", maxMemory="70MB"),
        "tree": with_browser(bench, "tree", killMode="tree"),
        "limited": with_browser(bench, "limited", killMode="tree", maxMemory="70MB"),
    }
    host = bench.serve({"mcpServers": servers})
    pids = {name: host.text(f"{name}__pid") for name in servers}
    first = {name: wait_for(lambda name=name: browsers(bench, name))[0] for name in servers}
    bench.stack.callback(psutil.Process(int(first["group"])).kill)
    wait_for(lambda: not alive(pids["limited"]) and not alive(first["limited"]))
    status = json.loads(bench.run("status", "-c", "mcp.json", "--json").stdout)["servers"]
    assert status["group"]["memory"] < 70e6 < status["tree"]["memory"] < 140e6
    assert alive(pids["group"])


async def test_many_trees_read_each_process_once(bench, monkeypatch, mock_clock):
    memory, read = ProcessScanner().memory, []
    monkeypatch.setattr(psutil.Process, "environ", lambda one: read.append(one.pid) or {})
    leaders = [bench.spawn(["sleep", "60"], start_new_session=True).pid for _ in range(10)]
    for pid in leaders:
        memory.add(pid, f"MARKER_{pid}", is_tree=True)
    assert all([await memory.measure(pid) for pid in leaders])
    assert read and len(read) == len(set(read))
