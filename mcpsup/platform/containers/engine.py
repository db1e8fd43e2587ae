"""Ending the container of one launch, by running its engine's command line.

A container belongs to its engine, so no signal or Job Object of ours reaches it. It is found by a
label that only this launch has, and is then addressed by its id, never by its name.

`watcher.py` runs this file as a script, so it imports only the standard library.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Final, NamedTuple

_ID: Final = re.compile(r"^[0-9a-f]{12,64}(?=\r?$)", re.MULTILINE)
_STOPPED: Final = ("exited", "stopped", "dead")
_NEVER_RAN: Final = ("created", "configured", "initialized")
_POLL: Final = 0.1

# What the script can be told after its `Cleanup`, each once and in this order.
STARTED: Final = b"s"
TAKE_OVER: Final = b"t"

# The script's times, in seconds.
_GRACE: Final = 2.5  # after mcpsup's death. The guardian has killed the client by then.
_LATE: Final = 3  # for an engine to finish creating a container whose client has died
_ATTEMPT: Final = 60
_GIVE_UP: Final = 600
_LONGEST_PAUSE: Final = 15


class EngineError(Exception):
    """The engine's command has failed. The text may quote a secret."""


class EngineTimeout(EngineError):
    """The engine has not answered, or has not done what it was asked, by the deadline."""


class Engine(NamedTuple):
    """How to run `docker` so that it reaches the engine that a server's own command reaches."""

    command: list[str]
    script: int | None  # the place in `command` of a shell's script, which takes the arguments
    cwd: str
    env: dict[str, str]

    def run(self, deadline: float, *arguments: str) -> str:
        """Its output. The deadline is by `time.monotonic`."""
        command = list(self.command)
        if self.script is None:
            command += arguments
        else:
            command[self.script] += " " + shlex.join(arguments)
        try:
            process = start_apart(
                command,
                cwd=self.cwd if os.path.isdir(self.cwd) else None,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            raise EngineError(f"its command cannot be run: {error.strerror}") from None
        try:
            output, errors = process.communicate(timeout=max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            _abandon(process)
            raise EngineTimeout("the engine did not answer in time") from None
        if process.returncode:
            lines = errors.decode(errors="replace").strip().splitlines()
            raise EngineError(lines[-1] if lines else f"exit status {process.returncode}")
        return output.decode(errors="replace")

    def find(self, deadline: float, label: str, *options: str) -> list["Container"]:
        """The containers that were given a label, in any state."""
        while ids := self._list(deadline, label, "--all", *options):
            try:
                found = _containers(self.run(deadline, "container", "inspect", *ids))
                return self._without_copies(deadline, label, found)
            except EngineTimeout:
                raise
            except EngineError:
                if self._list(deadline, label, "--all", *options) == ids:  # none was removed
                    break
        # `inspect` shows a container's environment, so a rule of sudo or a proxy may forbid it.
        running = self._list(deadline, label) if ids else []
        return [Container(id, "", "running" if id in running else "exited", False) for id in ids]

    def _without_copies(
        self, deadline: float, label: str, found: list["Container"]
    ) -> list["Container"]:
        """`commit` copies a container's labels to an image, and so to anyone's containers of it."""
        listing = ("images", "--all", "--quiet", "--no-trunc", "--filter", f"label={label}")
        images = self.attempt(deadline, *listing) if any(one.image for one in found) else ""
        return [one for one in found if not (one.image and one.image in images)]

    def _list(self, deadline: float, label: str, *options: str) -> list[str]:
        listing = ("ps", *options, "--quiet", "--no-trunc", "--filter", f"label={label}")
        return _ID.findall(self.run(deadline, *listing))

    def attempt(self, deadline: float, *arguments: str) -> str:
        """Run a command that may fail, as when its container has just ended. Its output, if any."""
        with contextlib.suppress(EngineError):
            return self.run(deadline, *arguments)
        return ""


class Container(NamedTuple):
    id: str
    name: str
    status: str
    removes_itself: bool
    image: str = ""  # its id, if the engine gives that

    @property
    def is_stopped(self) -> bool:
        return self.status in _STOPPED

    @property
    def never_ran(self) -> bool:
        return self.status in _NEVER_RAN


def _containers(inspection: str) -> list[Container]:
    try:
        # A login shell may print something before it, and after it.
        start = re.search(r"^\[\s*\{", inspection, re.MULTILINE)
        found, _ = json.JSONDecoder().raw_decode(inspection, start.start() if start else 0)
        return [
            Container(
                one["Id"],
                one["Name"].removeprefix("/"),
                one["State"]["Status"].lower(),
                bool((one.get("HostConfig") or {}).get("AutoRemove")),
                "".join(_ID.findall(one.get("Image", "").removeprefix("sha256:"))),
            )
            for one in found
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise EngineError("its description of the container cannot be read") from None


class Cleanup(NamedTuple):
    """What one launch may leave in an engine."""

    engine: Engine
    label: str
    removes: bool  # the command has --rm
    cidfile: str | None  # one that was not there before the launch
    starting_until: float  # by `time.time`; until then the container may be yet to be created

    def run(self, seconds: float) -> bool:
        """Kill the container, and remove it unless it is to be kept. False if there was none."""
        deadline = time.monotonic() + seconds
        was_found = False
        while found := self.engine.find(deadline, self.label):
            left = [one for one in found if not (one.is_stopped and self._keeps(one))]
            if not left:
                return True
            if was_found:
                time.sleep(_POLL)
            was_found = True
            for one in left:
                self._end(deadline, one)
            if time.monotonic() >= deadline:
                raise EngineTimeout(f"container {left[0].id[:12]} was still {left[0].status}")
        if self.cidfile:
            remove_cidfile(self.cidfile)
        return was_found

    def _keeps(self, container: Container) -> bool:
        return not (self.removes or container.removes_itself or container.never_ran)

    def _end(self, deadline: float, container: Container) -> None:
        # Not `rm --force` alone: podman would first wait ten seconds for a SIGTERM to work.
        if not (container.is_stopped or container.never_ran):
            self.engine.attempt(deadline, "kill", container.id)
        if container.status == "paused":
            self.engine.attempt(deadline, "unpause", container.id)
        if not self._keeps(container):
            # As with --rm, only anonymous volumes go with it.
            self.engine.attempt(deadline, "rm", "--force", "--volumes", container.id)


def remove_cidfile(path: str, id: str = "[0-9a-f]{64}|") -> None:
    """Remove the file if it holds nothing but that id. No `run` starts while it is there."""
    with contextlib.suppress(OSError, ValueError):
        if re.fullmatch(id, Path(path).read_text("ascii").strip()):
            Path(path).unlink()


if sys.platform == "win32":

    def start_apart(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        """Start a process that neither a Ctrl-C nor the end of a host's job reaches."""
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with contextlib.suppress(PermissionError):  # a job may forbid it
            leaving = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
            return subprocess.Popen(command, creationflags=leaving, **options)
        return subprocess.Popen(command, creationflags=flags, **options)

    def _kill(process: "subprocess.Popen[bytes]") -> None:
        process.kill()

else:

    def start_apart(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        """Start a process that no signal to our group or terminal reaches."""
        return subprocess.Popen(command, start_new_session=True, **options)

    def _kill(process: "subprocess.Popen[bytes]") -> None:
        os.killpg(process.pid, signal.SIGKILL)


def _abandon(process: "subprocess.Popen[bytes]") -> None:
    """Kill it without waiting. Under sudo it cannot be killed, and a child may hold its pipes."""
    with contextlib.suppress(OSError):
        _kill(process)
    threading.Thread(target=process.communicate, daemon=True).start()


def main() -> None:
    """Read a `Cleanup` from stdin. Run it on `TAKE_OVER`, at the end of stdin, or on SIGTERM."""
    go, has_started = threading.Event(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=go.set).start())
    received = b""
    while b"\n" not in received:
        if not (chunk := os.read(0, 2**16)):
            return  # mcpsup has died before the launch
        received += chunk
    line, _, more = received.partition(b"\n")
    engine, *rest = json.loads(line)
    cleanup = Cleanup(Engine(*engine), *rest)

    def wait_for_mcpsup() -> None:
        news = more or os.read(0, 1)
        if news.startswith(STARTED):
            has_started.set()
            news = news.removeprefix(STARTED) or os.read(0, 1)
        if news != TAKE_OVER:
            time.sleep(_GRACE)
        go.set()

    threading.Thread(target=wait_for_mcpsup, daemon=True).start()
    go.wait()
    began, pause = time.monotonic(), 0.25
    late = _LATE if time.time() < cleanup.starting_until else 0
    while (spent := time.monotonic() - began) < _GIVE_UP:
        with contextlib.suppress(EngineError):
            if cleanup.run(_ATTEMPT) or has_started.is_set() or spent >= late:
                return
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
    sys.exit(1)


if __name__ == "__main__":
    main()
