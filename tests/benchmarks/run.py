"""Measure a small call and idle memory: direct, through mcpsup and through fastmcp.

    .venv/bin/python tests/benchmarks/run.py

The peer is installed into a scratch environment. Rounds of calls are interleaved, so that a noisy
machine affects all alike. The exit status says whether the targets hold.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

FASTMCP = "fastmcp==4.2.*"
SERVER = [sys.executable, "-S", str(Path(__file__).with_name("echo_server.py"))]
ROUNDS, CALLS = 20, 100
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}


class Client:
    def __init__(self, process):
        self.process, self.id, self.times = process, 0, []
        info = {"name": "benchmark", "version": "1"}
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info)
        self.send(method="notifications/initialized")
        self.tool = self.request("tools/list")["tools"][0]["name"]

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, **params):
        self.id += 1
        self.send(id=self.id, method=method, params=params)
        while (reply := json.loads(self.process.stdout.readline())).get("id") != self.id:
            pass
        return reply["result"]

    def call(self):
        began = time.perf_counter()
        result = self.request("tools/call", name=self.tool, arguments={"text": "hello"})
        self.times.append(time.perf_counter() - began)
        assert result["content"][0]["text"] == "hello"

    def megabytes(self):
        """Resident memory of the proxy and its helpers, without the server."""
        top = psutil.Process(self.process.pid)
        family = [top, *top.children(recursive=True)]
        return sum(one.memory_info().rss for one in family if SERVER[-1] not in one.cmdline()) / 1e6


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "-q", requirement], check=True)
    return folder / "bin"


def main(folder, stack):
    config = folder / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {"a": {"command": SERVER[0], "args": SERVER[1:]}}}))
    commands = {
        "direct": SERVER,
        "mcpsup": [sys.executable, "-m", "mcpsup", "serve", "-c", config],
        "fastmcp": [install(folder / "peer", FASTMCP) / "fastmcp", "run", config, "--no-banner"],
    }
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    clients = {
        name: Client(
            stack.enter_context(subprocess.Popen(command, env=os.environ | QUIET, **streams))
        )
        for name, command in commands.items()
    }
    for _ in range(1 + ROUNDS):
        for client in clients.values():
            for _ in range(CALLS):
                client.call()
    medians = {name: statistics.median(one.times[CALLS:]) * 1000 for name, one in clients.items()}
    for name, client in clients.items():
        print(f"{name:8} {medians[name]:6.2f} ms {client.megabytes():6.1f} MB")
    ratio = medians["fastmcp"] / medians["mcpsup"]
    print(f"fastmcp takes {ratio:.1f} times as long as mcpsup")
    return ratio >= 4 and clients["mcpsup"].megabytes() < 50


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as processes:
        sys.exit(0 if main(Path(scratch), processes) else 1)
