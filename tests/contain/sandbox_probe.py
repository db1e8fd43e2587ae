"""A server that runs Python, so that a test can try its sandbox from inside. It imports no more."""

import json
import os
import signal
import socket  # noqa: F401 - for the tests' code
import subprocess  # noqa: F401
import sys
import time
from pathlib import Path

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "probe", "version": "1"},
}


def note(event):
    with Path("events").open("a") as file:
        file.write(event + "\n")


def on_sigterm(*_):
    time.sleep(0.1)  # as a real clean-up would take
    note("SIGTERM")
    os._exit(0)


def run(code):
    try:
        return {"content": [{"type": "text", "text": json.dumps(eval(code), default=str)}]}
    except OSError:
        return {"content": [{"type": "text", "text": '"denied"'}]}


if "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, on_sigterm)
for line in sys.stdin:
    message = json.loads(line)
    method, result = message.get("method"), {}
    if method == "initialize":
        result = HELLO
    elif method == "tools/list":
        result = {"tools": [{"name": "do", "inputSchema": {"type": "object"}}]}
    elif method == "tools/call":
        result = run(message["params"]["arguments"]["code"])
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
if "stubborn" in sys.argv:
    note("end of input")
    time.sleep(60)
