"""Real servers and a real mcpsup, in a scratch folder."""

import contextlib
import itertools
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import trio

MCPSUP = [sys.executable, "-m", "mcpsup"]
SERVER = str(Path(__file__).with_name("server.py"))
PATIENCE = 40 if sys.platform == "win32" else 20  # processes start slowly under Wine
META = "io.modelcontextprotocol/"
IS_WINDOWS = sys.platform == "win32"
IS_MACOS = sys.platform == "darwin" or "macos" in os.environ.get("MCPSUP_TESTS_AS", "")
# For `send`, which imitates them on Windows.
SIGKILL, SIGCONT, SIGSTOP = (
    (9, 18, 19) if IS_WINDOWS else (signal.SIGKILL, signal.SIGCONT, signal.SIGSTOP)
)
KILLED_BY = None if IS_WINDOWS else "SIGKILL"  # a failure's `signal`


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def send(pid, number):
    assert int(pid) > 1
    if IS_WINDOWS and number in (SIGSTOP, SIGCONT):
        process = psutil.Process(int(pid))
        (process.suspend if number == SIGSTOP else process.resume)()
    else:
        os.kill(int(pid), number)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


async def until(condition):
    with trio.fail_after(PATIENCE):
        while not (value := condition()):
            await trio.sleep(0.01)
    return value


async def freeze(pid):
    send(pid, SIGSTOP)
    await until(lambda: IS_WINDOWS or psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED)


async def kill(pid):
    send(pid, SIGKILL)
    await until(lambda: not alive(pid))


class Bench:
    """The `bench` fixture."""

    def __init__(self, folder):
        self.folder = folder
        self.log = folder / "stderr.log"
        self.env = dict(os.environ)
        self.stack = contextlib.ExitStack()

    def command(self, name="a", **script):
        script["journal"] = str(self.folder / f"{name}.journal")
        return [sys.executable, "-S", SERVER, json.dumps(script)]

    def entry(self, name="a", script=None, **settings):
        program, *args = self.command(name, **(script or {}))
        return {"command": program, "args": args, **settings}

    def config(self, script=None, **settings):
        """A config of one server, named "a"."""
        return {"mcpServers": {"a": self.entry("a", script, **settings)}}

    def write(self, config, file="mcp.json"):
        """A sidecar that is running with the same file will reload."""
        path = self.folder / file
        path.write_text(json.dumps(config))
        return str(path)

    def journal(self, name="a"):
        path = self.folder / f"{name}.journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def events(self, name="a"):
        return [entry["event"] for entry in self.journal(name) if "event" in entry]

    def calls(self, tool, name="a"):
        calls = [entry for entry in self.journal(name) if entry.get("method") == "tools/call"]
        return [call["params"].get("arguments") for call in calls if call["params"]["name"] == tool]

    def run(self, *arguments, input=""):
        return subprocess.run(
            [*MCPSUP, *arguments],
            cwd=self.folder,
            env=self.env,
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=2 * PATIENCE,
        )

    def spawn(self, command, **streams):
        streams.setdefault("stderr", self.stack.enter_context(self.log.open("ab")))
        process = subprocess.Popen(command, cwd=self.folder, env=self.env, **streams)
        self.stack.callback(_finish, process)
        return process

    def host(self, *arguments, modern=False, **streams):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        host = Host(self.spawn([*MCPSUP, *arguments], **pipes, **streams), modern)
        host.greeting = host.greet()
        return host

    def listen(self, config, *arguments, port=0, file="mcp.json"):
        """A sidecar on loopback, with its address as `url`."""

        def addresses():
            return re.findall(r"listening on (\S+)/mcp", self.log.read_text())

        self.log.touch()
        before = len(addresses())
        command = ["serve", "-c", self.write(config, file), "--listen", str(port), *arguments]
        if IS_MACOS:  # which cannot tell a client's account
            command.append("--allow-any-user")
        process = self.spawn([*MCPSUP, *command])
        process.url = wait_for(lambda: addresses()[before:])[0]
        process.port = int(process.url.rpartition(":")[2])
        return process

    def serve(self, config, *arguments, **options):
        return self.host("serve", "-c", self.write(config), *arguments, **options)


def _finish(process):
    if not IS_WINDOWS:
        process.send_signal(signal.SIGCONT)
    process.terminate()
    try:
        process.wait(PATIENCE)
    finally:
        process.kill()
        for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
            with contextlib.suppress(OSError):  # a broken pipe
                stream.close()


class Host:
    """A plain blocking MCP client of a process."""

    def __init__(self, process, modern):
        self.process, self.modern = process, modern
        self.others = []  # whatever arrived that was not the answer waited for
        self._ids = itertools.count(1)
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with contextlib.suppress(ValueError):
            for line in self.process.stdout:
                self._lines.put(line)
        self._lines.put(b"the output ended")

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def next(self):
        return json.loads(self._lines.get(timeout=PATIENCE))

    def start(self, method, /, **params):
        if self.modern:
            params["_meta"] = {
                META + "protocolVersion": "2026-07-28",
                META + "clientCapabilities": {},
            }
        id = next(self._ids)
        self.write(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()
        )
        return id

    def request(self, method, /, **params):
        id = self.start(method, **params)
        while (message := self.next()).get("id") != id:
            self.others.append(message)
        return message

    def greet(self):
        if self.modern:
            return self.request("server/discover")["result"]
        info = {"name": "test", "version": "1"}
        reply = self.request(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=info
        )
        self.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}')
        return reply["result"]

    def text(self, tool, /, **arguments):
        answer = self.request("tools/call", name=tool, arguments=arguments)
        assert "result" in answer and not answer["result"].get("isError"), answer
        return answer["result"]["content"][0]["text"]
