"""A real stdio server whose faults are chosen by a JSON script, its one argument.

It uses only the standard library, and shares no code with mcpsup.
"""

import json
import os
import signal
import subprocess
import sys
import time

script = json.loads(sys.argv[1])
MODERN = script.get("modern", False)
READ_ONLY = ("echo", "pid", "environment", "folder", "sized", "tear")


def record(**entry):
    with open(script["journal"], "a") as journal:  # noqa: PTH123
        if os.name == "nt":
            from append_lock import lock

            lock(journal)
        journal.write(json.dumps({"pid": os.getpid(), **entry}) + "\n")


def emit(data, pieces=None):
    for start in range(0, len(data), pieces or len(data)):
        sys.stdout.buffer.write(data[start : start + (pieces or len(data))])
        sys.stdout.buffer.flush()


def line_for(request, result):
    if MODERN:
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result}
    # The id goes last, as the TypeScript SDK has it.
    return json.dumps({"result": result, "jsonrpc": "2.0", "id": request["id"]}).encode()


def said(value):
    return {"content": [{"type": "text", "text": str(value)}]}


class Tools:
    def echo(self, text="", **others):
        return json.dumps(others) if others else text

    def pid(self):
        return os.getpid()

    def environment(self):
        return json.dumps(dict(os.environ))

    def folder(self):
        return os.getcwd()  # noqa: PTH109

    def write(self, key=None):
        return key

    def block(self, seconds):
        time.sleep(seconds)
        return "done"

    def exit(self, status=1):
        os._exit(status)

    def close_stdout(self):
        os.close(1)
        time.sleep(60)

    def spawn(self, detached=False, bare=False):
        env = {"PATH": os.environ["PATH"]} if bare else None
        # Not `sleep`, whose environment macOS hides.
        command = [sys.executable, "-S", "-c", "import time; time.sleep(60)"]
        if sys.platform == "win32":
            flags = subprocess.CREATE_BREAKAWAY_FROM_JOB * detached
            return subprocess.Popen(command, creationflags=flags, stdout=1).pid
        return subprocess.Popen(command, start_new_session=detached, env=env).pid

    def say(self, stdout="", stderr="", times=1):
        sys.stderr.write(stderr * times)
        sys.stderr.flush()
        if stdout:
            emit(stdout.encode() * times)
        return "said"

    def sized(self, size, pieces=None):
        """Answer with a line of exactly `size` bytes."""
        padding = "x" * (size - len(line_for(self.request, said(""))))
        emit(line_for(self.request, said(padding)) + b"\n", pieces)

    def tear(self, marker):
        """The first time, die halfway through the answer."""
        if not os.path.exists(marker):
            os.mkdir(marker)  # noqa: PTH102
            emit(b'{"jsonrpc": "2.0", "id": %d, "result": {"content": "half' % self.request["id"])
            os._exit(1)
        return "whole"

    def last_words(self):
        """Answer without a line break, and exit."""
        emit(line_for(self.request, said("goodbye")))
        os._exit(0)


def handle(request):
    method, params = request["method"], request.get("params", {})
    about = {
        "capabilities": {"tools": script.get("tools_capability", {})},
        "instructions": script.get("instructions", ""),
    }
    identity = {"name": "fixture", "version": "7"}
    if method == "server/discover" and script.get("exit_on_probe"):
        sys.exit("unknown method")
    if method == "server/discover" and MODERN:
        meta = {"io.modelcontextprotocol/serverInfo": identity}
        return {"supportedVersions": ["2026-07-28"], "_meta": meta, **about}
    if method == "initialize" and not MODERN:
        return {"protocolVersion": params["protocolVersion"], "serverInfo": identity, **about}
    if method == "tools/list":
        return {
            "tools": [
                describe(name)
                for name in [*vars(Tools), *script.get("tools", [])]
                if name[0] != "_"
            ]
        }
    if method == "tools/call":
        tools = Tools()
        tools.request = request
        value = getattr(tools, params["name"], lambda: params["name"])(
            **params.get("arguments", {})
        )
        return None if params["name"] == "sized" else said(value)
    raise LookupError(method)


def describe(name):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    hints = {"readOnlyHint": name in READ_ONLY}
    return {
        "name": name,
        "description": f"Does {name}.",
        "inputSchema": schema,
        "annotations": hints,
    }


def on_term(number, frame):
    record(event="term")
    if not script.get("ignore_term"):
        time.sleep(script.get("cleanup", 0))
        record(event="cleaned up")
        os._exit(0)


def main():
    signal.signal(signal.SIGTERM, on_term)
    record(event="start")
    if "banner" in script:
        emit(script["banner"].encode())
    if "fail" in script:
        print(script["fail"].format_map(os.environ), file=sys.stderr)
        sys.exit(3)
    time.sleep(script.get("delay", 0))
    ending = script.get("line_end", "\n").encode()
    for line in sys.stdin.buffer:
        request = json.loads(line)
        record(**request)
        if script.get("debug_echo"):
            emit(line)
        if request.get("method") == "notifications/cancelled" and script.get("exit_on_cancel"):
            os._exit(1)
        if "id" in request and "method" in request:
            try:
                if (result := handle(request)) is not None:
                    emit(line_for(request, result) + ending)
            except LookupError:
                error = {"code": -32601, "message": "Method not found"}
                emit(
                    json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}).encode()
                    + ending
                )
    record(event="end of input")
    give_up = time.monotonic() + 60
    while script.get("spin") and time.monotonic() < give_up:
        time.sleep(0.01)


main()
