"""Kill and freeze real servers under a real `mcpsup serve`: python -m tests.soak.run --help"""

import argparse
import contextlib
import json
import random
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil

from mcpsup import load_config
from mcpsup.chaos.checker import check
from mcpsup.chaos.history import CallRecord, History
from tests.benchmarks.routes import Routes, family
from tests.simulation.clients import outcome_of
from tests.support.processes import alive

SERVER = str(Path(__file__).with_name("server.py"))
NAMES = "abcdefgh"
DEFAULTS = {
    "command": sys.executable,
    "protocol": "legacy",
    "timeout": 3,
    "stopTimeout": 0.2,
    "health": {"interval": 0.1, "timeout": 0.3},
    "restart": {"backoff": 0.01, "maxBackoff": 0.02, "maxRestarts": 10_000},
}


class Soak:
    """Each server has one call in flight at a time, so each fault can cost one call at most."""

    def __init__(self, routes, options):
        self.options, self.folder = options, routes.folder
        entries = {name: {"args": ["-S", SERVER, str(self.folder / name)]} for name in NAMES}
        path = self.folder / "mcp.json"
        path.write_text(json.dumps({"defaults": DEFAULTS, "mcpServers": entries}))
        self.history = History(configs=load_config(path).servers, slack=1)
        self.client = routes.stdio("mcpsup", str(path))
        self.sidecar = psutil.Process(self.client.process.pid)
        self.faults, self.levels, self.answering = Counter(), [], {}
        self.is_over = threading.Event()

    def start_call(self, name):
        number, now = len(self.history.calls), time.monotonic()
        tool = "write" if number % 4 else "read"
        self.history.calls.append(
            CallRecord(
                number=number, server=name, began=now, deadline=now + 3, is_write=tool == "write"
            )
        )
        params = {"name": f"{name}__{tool}", "arguments": {"number": number}}
        self.client.send({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})

    def keep_calling(self, calls, faults):
        """Until both counts are reached, and then until no call is open."""
        for name in NAMES:
            self.start_call(name)
        for _ in NAMES:
            while True:
                call = self.take_answer()
                if len(self.history.calls) >= calls and self.faults.total() >= faults:
                    break
                self.start_call(call.server)

    def take_answer(self):
        while "id" not in (answer := json.loads(self.client.process.stdout.readline())):
            pass
        call = self.history.calls[answer["id"]]
        call.end(outcome_of(answer), time.monotonic())
        if call.outcomes == ("ok",):
            call.answer_for, call.answer_by = map(
                int, answer["result"]["content"][0]["text"].split()
            )
            self.answering[call.server] = call.answer_by
        return call

    def keep_harming(self):
        """Only our sidecar's own children are signalled, and psutil refuses a reused pid."""
        chance, struck = random.Random(self.options.seed), {}
        while not self.is_over.wait(chance.uniform(0, 2 * self.options.gap)):
            name, number = chance.choice(NAMES), chance.choice([signal.SIGKILL, signal.SIGSTOP])
            if (pid := self.answering.get(name)) not in (None, struck.get(name)):
                with contextlib.suppress(psutil.Error):
                    if (server := psutil.Process(pid)).ppid() == self.sidecar.pid:
                        server.send_signal(number)
                        struck[name] = pid
                        self.faults[name, number.name] += 1

    def phase(self, share):
        self.is_over.clear()
        (harming := threading.Thread(target=self.keep_harming, daemon=True)).start()
        self.keep_calling(self.options.calls * share, self.options.faults * share)
        self.is_over.set()
        harming.join()
        time.sleep(4)  # for the last freeze to be found
        self.keep_calling(0, 0)
        members = family(self.client.process, SERVER)
        memory = sum(one.memory_info().rss for one in members) / 1e6
        self.levels.append((memory, self.sidecar.num_fds()))
        print(f"{len(self.history.calls):,} calls, {self.faults.total():,} faults:", end=" ")
        print(f"{memory:.1f} MB, {self.levels[-1][1]} descriptors", flush=True)

    def judge(self):
        history, pids = self.history, set()
        self.client.process.stdin.close()
        history.expect("leftovers", None, "the exit status", 0, self.client.process.wait(20))
        for path in sorted(self.folder.glob("?.*.*"), key=lambda path: path.suffix):
            pids.add(pid := int(path.name.split(".")[1]))
            for number in re.findall(rb'"number":(\d+)}', path.read_bytes()):
                history.effects[int(number)].append(pid)
        orphans = [pid for pid in pids if alive(pid) and SERVER in psutil.Process(pid).cmdline()]
        history.expect("leftovers", None, "orphans", [], orphans)
        for what, first, last in zip(
            ("memory", "descriptors"), self.levels[0], self.levels[-1], strict=True
        ):
            history.expect(
                "leftovers", None, f"{what} within 10%", True, abs(last / first - 1) <= 0.1
            )
        failed = [call for call in history.calls if not call.is_answered]
        for name in NAMES:
            faults = sum(number for (server, _), number in self.faults.items() if server == name)
            is_few = sum(call.server == name for call in failed) <= faults
            history.expect("effects", name, "at most one failure for each fault", True, is_few)
        unread = [call.number for call in failed if call.number not in history.effects]
        history.expect("effects", None, "failed calls that no server had read", [], unread)
        kinds = Counter((("read", "write")[call.is_write], *call.outcomes) for call in failed)
        print(
            "Failures:", ", ".join(f"{n:,} {' '.join(kind)}" for kind, n in kinds.items()) or "none"
        )
        return check(history)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=2000)
    parser.add_argument("--gap", type=float, default=0.15, help="mean seconds between faults")
    parser.add_argument("--seed", type=int, default=0)
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Routes(Path(folder)) as routes:
        soak = Soak(routes, parser.parse_args())
        for share in (0.1, 0.5, 1):  # the first is the warm-up
            soak.phase(share)
        violations = soak.judge()
    print(
        *violations[:20],
        f"{len(violations)} violations, in {time.monotonic() - began:.0f} s",
        sep="\n",
    )
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
