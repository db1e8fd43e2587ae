"""One run of a real host, in which the test chooses each call that the model makes."""

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import time
from pathlib import Path

import psutil
import tomlkit

from tests.interop.hosts.model import Call

PROGRAMS = Path(__file__).parent / "node_modules" / ".bin"
PATIENCE = 180  # for a host's start, on a machine that is busy with other work


class InstalledHost:
    """A host with a HOME of its own, which the bench's mcpsup commands have too."""

    def __init__(self, bench, model, command, env, files):
        home = bench.folder / "user"
        for name, content in files.items():
            (path := home / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text((tomlkit if path.suffix == ".toml" else json).dumps(content))
        bench.env = {name: os.environ[name] for name in ("PATH", "MCPSUP_HOME")}
        bench.env["HOME"] = str(home)
        self._command = [PROGRAMS / command[0], *command[1:]]
        self._options = {"env": bench.env | env, "cwd": bench.folder, "stdin": subprocess.DEVNULL}
        self._model = model

    @contextlib.contextmanager
    def turn(self):
        with subprocess.Popen(self._command, start_new_session=True, **self._options) as process:
            try:
                yield (turn := Turn(process, self._model))
                turn.end()
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)


class Turn:
    """Between calls, the host is waiting for the model."""

    def __init__(self, process, model):
        self._process, self._model = process, model
        self._prompt = self._next_prompt()
        assert self._prompt, f"the host exited with {process.returncode} before it asked the model"

    def _next_prompt(self):
        deadline = time.monotonic() + PATIENCE
        while self._process.poll() is None:
            assert time.monotonic() < deadline, "the host neither asked the model nor exited"
            with contextlib.suppress(queue.Empty):
                return self._model.prompts.get(timeout=0.05)
        return None

    def offered(self, server, tool):
        """Under whatever names the host and mcpsup give it."""
        return [one for one in self._prompt.tools if re.search(f"{server}.*{tool}$", str(one))]

    def find(self, server, tool):
        found = self.offered(server, tool)
        assert len(found) == 1, f"{server}'s {tool} in {[str(one) for one in self._prompt.tools]}"
        return found[0]

    def call(self, tool, **arguments):
        """What the host gives the model as the result, or None if it ends its run instead."""
        earlier = len(self._prompt.results)
        self._prompt.reply.put(Call(f"call_{earlier}", tool, arguments))
        self._prompt = self._next_prompt()
        return self._prompt and self._prompt.results[earlier]

    def descendant(self, pid):
        """That process, which must be one that this run of the host started."""
        started = psutil.Process(self._process.pid).children(recursive=True)
        (process,) = [one for one in started if one.pid == pid]
        return process

    def end(self):
        while self._prompt:
            self._prompt.reply.put(None)
            self._prompt = self._next_prompt()
